package drain

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/test/seeded"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// settle gives records of the first partition an outcome, as a replay would. The held wait for the record before them.
func settle(t *testing.T, st *staging.Store, state spillway.State, from, to int64) {
	t.Helper()
	spill := onlySpill(t, st)
	w, err := spill.Join(t.Context(), store.Replayer)
	check(t, err)
	defer w.Leave()
	snap, err := spill.Snapshot(t.Context())
	check(t, err)
	_, err = w.Take(t.Context(), snap, snap.Partitions)
	check(t, err)
	var outcomes []store.Outcome
	for offset := from; offset < to; offset++ {
		ref := store.Ref{Part: snap.Partitions[0].ID, Offset: offset}
		failure := &store.Failure{Ref: ref, History: []store.Attempt{store.NewAttempt(time.Now(), spillway.Rejected, "no")}}
		outcomes = append(outcomes, store.Outcome{Ref: ref, State: state, Holder: from - 1, Failure: failure})
	}
	check(t, w.Settle(t.Context(), outcomes, 0))
}

func mustUndo(t *testing.T, src source.Source, st *staging.Store, opts UndoOptions, blocked string) UndoResult {
	t.Helper()
	got, err := Undo(t.Context(), src, st, opts)
	check(t, err)
	if got.Blocked != blocked {
		t.Fatalf("blocked by %q, want %q: %+v", got.Blocked, blocked, got)
	}
	return got
}

func TestUndoCountsRepeatsAndCleansUp(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, address string) {
		f, st := newFake(100, 10, 50), openStore(t, address)
		mustRun(t, f, st, Options{Group: "app"})
		settle(t, st, spillway.Delivered, 10, 20)
		settle(t, st, spillway.Dead, 20, 21)
		settle(t, st, spillway.Held, 21, 23)
		settle(t, st, spillway.Delivered, 30, 35)
		settle(t, st, spillway.Filtered, 35, 37)
		settle(t, st, spillway.Degraded, 37, 40)
		f.grow(1, 110)
		f.offsets[part(1)] = 107 // The application has run since.

		if sum := mustUndo(t, f, st, UndoOptions{}, BlockedRepeats).Total(); sum != (Rewind{Undelivered: 123, Twice: 12, Dropped: 2}) {
			t.Errorf("got %+v", sum)
		}
		mustUndo(t, f, st, UndoOptions{Force: true, DryRun: true}, "")
		if _, err := Undo(t.Context(), f, st, UndoOptions{Force: true, Confirm: func(UndoResult) error { return errCrash }}); !errors.Is(err, errCrash) {
			t.Fatal(err)
		}
		f.wantOffsets(t, 100, 107)

		got := mustUndo(t, f, st, UndoOptions{Force: true}, "")
		wantLedger(t, Result{Ledger: got.Ledger}, "", counts{spillway.Delivered: 15, spillway.Filtered: 2, spillway.Released: 123})
		f.wantOffsets(t, 20, 50)
		wantFaults(t, mustVerify(t, f, st))

		clear(f.offsets) // A later drain starts where the undo left the group, even if that has expired.
		wantLedger(t, mustRun(t, f, st, Options{}), "", counts{spillway.Delivered: 15, spillway.Filtered: 2, spillway.Pending: 133})
	})
}

func TestUndoRefuses(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		blocked     string
		changeGroup func(*testing.T, *fakeLog, *staging.Store)
	}{
		"members":   {BlockedLiveMembers, func(_ *testing.T, f *fakeLog, _ *staging.Store) { f.members = application }},
		"expired":   {BlockedGone, func(_ *testing.T, f *fakeLog, _ *staging.Store) { f.parts[0].Start = 11 }},
		"compacted": {BlockedGone, func(_ *testing.T, f *fakeLog, _ *staging.Store) { f.gaps = ranges.Set{{From: 50, To: 51}} }},
		"a replay": {BlockedRunning, func(t *testing.T, _ *fakeLog, st *staging.Store) {
			w, err := onlySpill(t, st).Join(t.Context(), store.Replayer)
			check(t, err)
			t.Cleanup(w.Leave)
		}},
		"an open claim": {BlockedOpenIntent, func(t *testing.T, f *fakeLog, st *staging.Store) {
			f.grow(0, 110)
			crash(t, f, st, stepIntended, Options{})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f, st := newFake(100, 10), newStore(t)
			mustRun(t, f, st, Options{Group: "app"})
			c.changeGroup(t, f, st)
			mustUndo(t, f, st, UndoOptions{Force: true, DryRun: true}, c.blocked)
			mustUndo(t, f, st, UndoOptions{Force: true}, c.blocked)
			wantPending(t, st, newFake(100).records(0, 10, 100))
			f.wantOffsets(t, 100)
		})
	}
	f, st := newFake(100, 10), newStore(t)
	mustRun(t, f, st, Options{Group: "app"})
	for blocked, meanwhile := range map[string]func(){
		BlockedGone: func() { f.parts[0].Start = 11 }, BlockedGroupMoved: func() { f.offsets[part(0)] = 99 },
	} {
		mustUndo(t, f, st, UndoOptions{Confirm: func(UndoResult) error { meanwhile(); return nil }}, blocked)
		f.parts[0].Start, f.offsets[part(0)] = 0, 100
	}
	_, err := Undo(t.Context(), &fakeQueue{}, st, UndoOptions{})
	wantError(t, err, true, "impossible", "queue")
}

func TestUndoCutShortIsFinishedOrDropped(t *testing.T) {
	t.Parallel()
	for _, at := range steps[:len(steps)-1] {
		for _, again := range []bool{true, false} {
			f, st := newFake(100, 10), newStore(t)
			mustRun(t, f, st, Options{Group: "app"})
			if _, err := Undo(t.Context(), f, st, UndoOptions{atStep: crashAt(at)}); !errors.Is(err, errCrash) {
				t.Fatalf("got %v, want a crash at %s", err, at)
			}
			wantPending(t, st, f.records(0, 10, 100))
			if again {
				wantLedger(t, Result{Ledger: mustUndo(t, f, st, UndoOptions{}, "").Ledger}, "", counts{spillway.Released: 90})
				f.wantOffsets(t, 10)
			} else {
				wantLedger(t, mustRun(t, f, st, Options{}), "", counts{spillway.Pending: 90})
				f.wantOffsets(t, 100)
			}
			if _, parts := contents(t, st, ""); parts[0].Intent != nil {
				t.Errorf("after %s the intent stays open", at)
			}
		}
	}
}

func TestNoMixOfDrainsAndUndosLeavesAGap(t *testing.T) {
	t.Parallel()
	st, spills := newStore(t), 0
	seeded.Check(t, func(t *rapid.T) {
		spills++
		w := &world{T: t, log: newFake(40, 5, 20), store: st, spill: fmt.Sprint("spill-", spills), undoes: true}
		w.consumed = [2]ranges.Set{{{To: 5}}, {{To: 20}}}
		mustRun(t, w.log, st, Options{Spill: w.spill, Group: "app"})
		for range 3 {
			_, err := Undo(w.Context(), w.log, st, UndoOptions{Spill: w.spill, Force: true, atStep: w.injectFault})
			if err != nil {
				t.Log(err) // Each failure is allowed. What it leaves behind is what counts.
			}
			w.verify()
			w.changeGroup()
			w.drain()
			w.verify()
		}
	})
}
