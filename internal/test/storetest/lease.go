package storetest

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// Eventually waits for a condition, long enough for a loaded machine.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "gave up waiting until %s", what)
	}
}

func leasesBalance(t *testing.T, open Opener) {
	var records []spillway.Record
	for p := range int32(5) {
		records = append(records, Orders(p, 0, 1)...)
	}
	sp := Pending(t, open.Open(t), "spill", records...)
	balance := func(w *store.Worker, wantTaken, wantSurplus int) []*store.Partition {
		t.Helper()
		snap := snapshot(t, sp)
		taken, surplus, err := w.Balance(t.Context(), snap, snap.Partitions)
		check(t, err)
		want(t, "partitions taken and in surplus", []int{len(taken), len(surplus)}, []int{wantTaken, wantSurplus})
		return surplus
	}
	_, first := process(t, open, store.Replayer)
	balance(first, 5, 0)
	_, drainer := process(t, open, store.Drainer)
	balance(drainer, 5, 0)
	_, second := process(t, open, store.Replayer)
	balance(second, 0, 0)
	check(t, second.Release(t.Context(), store.IDs(Partitions(t, sp)))) // It holds none of them.
	check(t, first.Release(t.Context(), store.IDs(balance(first, 0, 2))))
	balance(second, 2, 0)
	balance(first, 0, 0)

	first.Leave()
	want(t, "valid after leaving", first.Valid(time.Now()), false)
	stale := snapshot(t, sp)
	balance(second, 3, 0)
	want(t, "live replays", len(snapshot(t, sp).Live(store.Replayer)), 1)

	// A worker that also saw those three free comes too late.
	_, third := process(t, open, store.Replayer)
	stale.Workers = snapshot(t, sp).Workers
	taken, err := third.Take(t.Context(), stale, stale.Partitions)
	check(t, err)
	want(t, "partitions taken twice", len(taken), 0)

	third.Report(map[string]int{"sent": 7})
	third.Leave()
	last, err := sp.LastWorker(t.Context(), store.Replayer)
	check(t, err)
	want(t, "the last worker", []any{last.ID, last.Live, string(last.Report)}, []any{third.ID, false, `{"sent":7}`})
}

func fencing(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", Orders(0, 0, 5)...)
	p, old := Partitions(t, sp)[0], Replayer(t, sp)
	_, successor := process(t, open, store.Replayer)
	Eventually(t, "the silent worker is replaced", func() bool { // Its heartbeat may come between.
		Exec(t, sp.Store(), "UPDATE spillway_workers SET seen_at = seen_at - 60000 WHERE id = ?", old.ID)
		snap := snapshot(t, sp)
		taken, err := successor.Take(t.Context(), snap, snap.Partitions)
		check(t, err)
		return len(taken) == 1
	})

	ctx := t.Context()
	wantError(t, old.Settle(ctx, []store.Outcome{{Ref: at(p, 0), State: spillway.Delivered}, DeadOutcome(at(p, 1), "bad")}, 0), store.ErrLeaseLost, "orders:0")
	wantError(t, old.Reserve(ctx, []*store.Unique{{Ref: at(p, 0)}}), store.ErrLeaseLost)
	wantError(t, old.MarkPublished(ctx, p.ID, []int64{0}), store.ErrLeaseLost)
	wantError(t, sp.Update(ctx, store.Lock{Worker: old, Parts: []int64{p.ID}}, func(tx *store.Tx) error {
		_, err := tx.Stage([]store.Batch{batch(p, 5, 10)}, spillway.Pending)
		return err
	}), store.ErrLeaseLost)
	check(t, old.Release(ctx, []int64{p.ID}))
	snap := snapshot(t, sp)
	_, err := old.Take(ctx, snap, snap.Partitions)
	wantError(t, err, store.ErrLeaseLost)
	WantLedger(t, sp, Counts{spillway.Pending: 5})

	Eventually(t, "the replaced worker knows it", func() bool { return old.Err() != nil })
	wantError(t, old.Err(), store.ErrLeaseLost)
	want(t, "valid after being replaced", old.Valid(time.Now()), false)
	settle(t, successor, store.Outcome{Ref: at(p, 0), State: spillway.Delivered})
	WantLedger(t, sp, Counts{spillway.Pending: 4, spillway.Delivered: 1})
}

// Processes that change the same settings, counters and block lose none of each other's changes.
func lockedSettings(t *testing.T, open Opener) {
	const processes, turns = 3, 10
	sp := Pending(t, open.Open(t), "spill", Orders(0, 0, processes*turns)...)
	p := Partitions(t, sp)[0]
	var writers []func()
	for i := range int64(processes) {
		own, _ := process(t, open, store.Replayer)
		writers = append(writers, func() {
			for turn := range int64(turns) {
				if err := own.Update(t.Context(), store.Lock{Spill: true}, func(tx *store.Tx) error {
					tx.Settings.Workers++
					_, err := tx.Audit("tune", tx.Settings.Workers)
					return err
				}); err != nil {
					t.Error(err)
				}
				if err := own.Update(t.Context(), store.Lock{Parts: []int64{p.ID}}, func(tx *store.Tx) error {
					_, err := tx.Move([]store.Ref{at(p, i*turns+turn)}, spillway.Delivered, spillway.Pending)
					return err
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	together(writers...)
	want(t, "the setting", snapshot(t, sp).Settings.Workers, processes*turns)
	WantLedger(t, sp, Counts{spillway.Delivered: processes * turns})
	events, err := sp.Events(t.Context(), 0, 1000)
	check(t, err)
	want(t, "events", len(events), processes*turns)
	want(t, "events that are not tune", slices.ContainsFunc(events, func(e store.Event) bool { return e.Action != "tune" }), false)
}
