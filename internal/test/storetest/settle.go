package storetest

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

func settle(t testing.TB, w *store.Worker, outcomes ...store.Outcome) {
	t.Helper()
	check(t, w.Settle(t.Context(), outcomes, 0))
}

func letters(t testing.TB, sp *store.Spill, q store.LetterQuery) []*store.Letter {
	t.Helper()
	q.Range, q.Limit = store.All, 1000
	found, err := sp.Letters(t.Context(), q)
	check(t, err)
	return found
}

func deadLetterHistory(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", Orders(0, 0, 3)...)
	p, w := Partitions(t, sp)[0], Replayer(t, sp)
	const failures = 25
	for i := range failures {
		update(t, sp, func(tx *store.Tx) error {
			_, err := tx.Move([]store.Ref{at(p, 1)}, spillway.Pending, spillway.Dead)
			return err
		})
		failure := DeadOutcome(at(p, 1), fmt.Sprintf("try %d: \x00\xff\x1b[2J", i))
		settle(t, w, failure)
		settle(t, w, failure) // As after a commit whose answer was lost.
	}
	settle(t, w, store.Outcome{Ref: at(p, 0), State: spillway.Delivered}, store.Outcome{Ref: at(p, 1), State: spillway.Delivered})
	WantLedger(t, sp, Counts{spillway.Delivered: 1, spillway.Dead: 1, spillway.Pending: 1})
	found := letters(t, sp, store.LetterQuery{Part: p.ID, State: store.LetterDead, Unpublished: true})
	want(t, "letters", len(found), 1)
	l := found[0]
	want(t, "attempts", l.Attempts, failures)
	want(t, "the error", l.Error, `try 24: \x00\xff\x1b[2J`)
	want(t, "history", len(l.History), 20)
	want(t, "the last of the history", l.History[19], store.Attempt{At: l.Last, Class: spillway.Rejected, Error: l.Error})
	want(t, "the correction", l.Corrected, nil)

	check(t, w.MarkPublished(t.Context(), p.ID, []int64{1}))
	want(t, "unpublished letters", len(letters(t, sp, store.LetterQuery{Part: p.ID, Unpublished: true})), 0)
	for _, corrected := range [][]byte{{}, {0, 0xff}, nil} {
		l.Redrive, l.Corrected = 7, corrected
		update(t, sp, func(tx *store.Tx) error { return tx.SaveLetters([]*store.Letter{l}) })
		redriven, err := sp.Redriven(t.Context(), p.ID, []int64{0, 1, 2})
		check(t, err)
		want(t, "redriven letters", redriven, map[int64]*store.Letter{1: l})
	}
}

// The budget is the spill's, so two processes that make dead letters at once share it.
func deadBudget(t *testing.T, open Opener) {
	const each, budget = 20, 15
	sp := Pending(t, open.Open(t), "spill", slices.Concat(Orders(0, 0, each+1), Orders(1, 0, each+1))...)
	var settlers []func()
	for i := range 2 {
		own, w := process(t, open, store.Replayer)
		snap := snapshot(t, own)
		p := snap.Partitions[i]
		_, err := w.Take(t.Context(), snap, []*store.Partition{p})
		check(t, err)
		outcomes := []store.Outcome{{Ref: at(p, each), State: spillway.Delivered}}
		for offset := range int64(each) {
			outcomes = append(outcomes, DeadOutcome(at(p, offset), "404"))
		}
		settlers = append(settlers, func() {
			assert.NoError(t, w.Settle(t.Context(), outcomes, budget))
		})
	}
	together(settlers...)
	WantLedger(t, sp, Counts{spillway.Dead: budget, spillway.Delivered: 2, spillway.Pending: 2*each - budget})
	want(t, "letters", count(t, sp.Store(), "spillway_dead_letters"), budget)
	for _, p := range Partitions(t, sp) {
		want(t, "the revision rose where records were spared", p.Revision > 0, true)
	}
}

// process returns a worker with connections of its own.
func process(t testing.TB, open Opener, role store.Role) (*store.Spill, *store.Worker) {
	t.Helper()
	sp, err := store.Of(open.Open(t)).Spill(t.Context(), "")
	check(t, err)
	return sp, join(t, sp, role)
}

func together(fns ...func()) {
	var wg sync.WaitGroup
	for _, fn := range fns {
		wg.Go(fn)
	}
	wg.Wait()
}

func holdAndFree(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", Orders(0, 0, 3000)...)
	p, w := Partitions(t, sp)[0], Replayer(t, sp)
	outcomes := []store.Outcome{DeadOutcome(at(p, 0), "bad"), DeadOutcome(at(p, 1), "bad")}
	for offset := int64(2); offset < 2502; offset++ {
		outcomes = append(outcomes, store.Outcome{Ref: at(p, offset), State: spillway.Held, Holder: offset % 2})
	}
	settle(t, w, outcomes...)
	want(t, "the revision", Partitions(t, sp)[0].Revision, 0)
	// Nothing would ever free a record whose holder is not dead.
	settle(t, w, store.Outcome{Ref: at(p, 2999), State: spillway.Held, Holder: 2998})
	WantLedger(t, sp, Counts{spillway.Dead: 2, spillway.Held: 2500, spillway.Pending: 498})
	want(t, "the revision", Partitions(t, sp)[0].Revision, 1)

	for _, expected := range []int64{1250, 0} {
		update(t, sp, func(tx *store.Tx) error {
			freed, err := tx.Free([]store.Ref{at(p, 1)})
			want(t, "freed", freed, expected)
			return err
		})
	}
	states, err := sp.States(t.Context(), store.Refs(p.ID, []int64{2, 3, 3000}))
	check(t, err)
	want(t, "states", states, []spillway.State{spillway.Held, spillway.Pending, ""})
	want(t, "the revision rose", Partitions(t, sp)[0].Revision > 1, true)
	update(t, sp, func(tx *store.Tx) error {
		freed, err := tx.FreeAll(tx.Partition(p.ID))
		want(t, "freed", freed, 1250)
		return err
	})
	WantLedger(t, sp, Counts{spillway.Dead: 2, spillway.Pending: 2998})
	want(t, "rows of held records", count(t, sp.Store(), "spillway_held"), 0)
}

func uniqueKeys(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", slices.Concat(Orders(0, 0, 10), Orders(1, 0, 10))...)
	parts, w := Partitions(t, sp), Replayer(t, sp)
	request := func(partition int, offset int64, value byte, payload uint64) *store.Unique {
		return &store.Unique{Ref: at(parts[partition], offset), Digest: [16]byte{1: value}, KeyID: 1<<63 + uint64(offset), Payload: 1<<63 + payload}
	}
	answers := func(requests ...*store.Unique) (all []store.Answer) {
		check(t, w.Reserve(t.Context(), requests))
		for _, b := range requests {
			all = append(all, b.Answer)
		}
		return all
	}
	first, second, same, differs, other := request(0, 0, 'a', 1), request(1, 0, 'a', 2), request(0, 1, 'a', 2), request(0, 2, 'a', 3), request(0, 3, 'b', 1)
	want(t, "the first requests", answers(first, second, other), []store.Answer{store.Reserved, store.Wait, store.Reserved})
	want(t, "the same requests after a crash", answers(second, first), []store.Answer{store.Wait, store.Reserved})

	settle(t, w, DeadOutcome(first.Ref, "bad"))
	want(t, "after the first became a dead letter", answers(second, same), []store.Answer{store.Reserved, store.Wait})
	settle(t, w, store.Outcome{Ref: second.Ref, State: spillway.Delivered, Unique: second})
	want(t, "after a delivery", answers(same, differs), []store.Answer{store.Taken, store.Taken})
	settle(t, w, store.Outcome{Ref: same.Ref, State: spillway.Duplicate, Unique: same}, store.Outcome{Ref: differs.Ref, State: spillway.Duplicate, Unique: differs})
	total, conflicts, err := sp.Conflicts(t.Context(), 10)
	check(t, err)
	want(t, "conflicts", fmt.Sprint(total, conflicts), "1 [{orders:0:2 orders:1:0}]")

	late, early := request(0, 9, 'c', 1), request(0, 8, 'c', 1)
	early.KeyID = late.KeyID
	want(t, "a request", answers(late), []store.Answer{store.Reserved})
	want(t, "a redriven record ahead of it with its key", answers(early, late), []store.Answer{store.Reserved, store.Wait})
	WantLedger(t, sp, Counts{spillway.Dead: 1, spillway.Delivered: 1, spillway.Duplicate: 2, spillway.Pending: 16})
}
