package drain

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func mustVerify(t *testing.T, src source.Source, st *staging.Store) VerifyResult {
	t.Helper()
	got, err := Verify(t.Context(), src, st, VerifyOptions{})
	check(t, err)
	return got
}

func wantFaults(t *testing.T, got VerifyResult, want ...string) {
	t.Helper()
	var names []string
	for _, f := range got.Faults {
		names = append(names, f.Kind+" "+strings.TrimPrefix(f.ID, "orders"))
	}
	if !slices.Equal(slices.Compact(names), want) || got.FaultCount != int64(len(got.Faults)) {
		t.Fatalf("got %+v, want %q", got.Faults, want)
	}
}

func TestVerifyNamesEachKindOfDamage(t *testing.T) {
	t.Parallel()
	ledger := "ledger " + strings.TrimPrefix(part(0).String(), "orders")
	for statement, want := range map[string][]string{
		"DELETE FROM spillway_staged WHERE record_offset IN (5, 50, 2999)":                 {"missing :0:50", "missing :0:2999", "missing :0:5"},
		"UPDATE spillway_staged SET record_key = x'' WHERE record_offset = 50":             {"altered :0:50"},
		"UPDATE spillway_staged SET record_time = 1 WHERE record_offset = 50":              {"altered :0:50"},
		"UPDATE spillway_staged SET headers = '[' WHERE record_offset = 50":                {"altered :0:50"},
		"UPDATE spillway_staged SET record_value = x'00' WHERE record_offset = 5":          {ledger},
		"INSERT INTO spillway_staged VALUES (1, 99999, 0, NULL, NULL, NULL, NULL)":         {"extra :0:99999"},
		"UPDATE spillway_blocks SET states = substr(states, 1, 1023) WHERE block = 1":      {"missing :0:2047", ledger},
		"UPDATE spillway_blocks SET kinds = 0 WHERE block = 1":                             {ledger},
		"UPDATE spillway_partitions SET pending = pending - 1, delivered = delivered + 1 ": {ledger},
		"DELETE FROM spillway_dead_letters":                                                {ledger},
		"DELETE FROM spillway_held":                                                        {ledger},
	} {
		f, st := newFake(3000, 0), newStore(t)
		f.trip = 700
		mustRun(t, f, st, Options{Group: "app"})
		settle(t, st, spillway.Dead, 20, 21)
		settle(t, st, spillway.Held, 21, 23)
		f.parts[0].Start = 10
		storetest.Exec(t, store.Of(st), statement)
		wantFaults(t, mustVerify(t, f, st), want...)
	}
}

func TestVerifyAndUndoSayWhatTheyCannotSee(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, address string) {
		f, st := newFake(10_000, 0), openStore(t, address)
		f.trip = 9000
		mustRun(t, f, st, Options{Group: "app"})
		settle(t, st, spillway.Delivered, 0, 500)
		settle(t, st, spillway.Delivered, 9216, 10_000)
		_, parts := contents(t, st, "")
		check(t, onlySpill(t, st).Update(t.Context(), store.Lock{Parts: store.IDs(parts)}, func(tx *store.Tx) error {
			tx.Partitions[0].Pruned = store.Pruned{Offsets: ranges.Set{{From: 9216, To: 10_000}}, States: counts{spillway.Delivered: 784}, Bytes: 784 * int64(len("0/9216"))}
			return nil
		}))
		storetest.Exec(t, store.Of(st), "DELETE FROM spillway_staged WHERE record_offset >= 9216")
		storetest.Exec(t, store.Of(st), "DELETE FROM spillway_blocks WHERE block = 9")
		f.parts[0].Start, f.gaps = 100, ranges.Set{{From: 200, To: 203}}

		got := mustVerify(t, f, st)
		wantFaults(t, got)
		if got.Matched != 9113 || !slices.Equal(got.Unchecked, []Unchecked{{part(0), "expired", 100}, {part(0), "compacted", 3}, {part(0), "pruned", 784}}) {
			t.Errorf("got %+v", got)
		}
		if twice := mustUndo(t, f, st, UndoOptions{}, BlockedRepeats).Total().Twice; twice != 784 {
			t.Errorf("%d would be seen twice", twice)
		}
		mustRun(t, f, st, Options{}) // Its tail is pruned.
		f.grow(0, 50)
		for reason, src := range map[string]source.Source{"replaced": f, "no_log": &fakeQueue{}} {
			got := mustVerify(t, src, st)
			wantFaults(t, got)
			if got.Matched != 0 || !slices.Contains(got.Unchecked, Unchecked{part(0), reason, 9216}) {
				t.Errorf("got %+v", got)
			}
		}
	})
}

func TestPurgeWaitsUntilAllIsSettled(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	purge := func(blocked string) PurgeResult {
		t.Helper()
		got, err := Purge(t.Context(), st, PurgeOptions{})
		check(t, err)
		if got.Blocked != blocked || got.Purged != (blocked == "") {
			t.Fatalf("got %+v, want blocked %q", got, blocked)
		}
		return got
	}
	crash(t, f, st, stepCommitted, Options{})
	purge(BlockedOpenIntent)
	mustRun(t, f, st, Options{})
	purge(BlockedUnsettled)
	settle(t, st, spillway.Delivered, 12, 100)
	settle(t, st, spillway.Filtered, 10, 12)
	var w *store.Worker
	got, err := Purge(t.Context(), st, PurgeOptions{Confirm: func(PurgeResult) (err error) {
		w, err = onlySpill(t, st).Join(t.Context(), store.Drainer)
		return err
	}})
	check(t, err)
	if got.Blocked != BlockedRunning {
		t.Fatalf("with a drain that began during the question: %+v", got)
	}
	w.Leave()
	if got := purge(""); got.Deleted != 90 || !slices.Equal(got.Filtered, []string{"orders:0:10", "orders:0:11"}) {
		t.Errorf("got %+v", got)
	}
}

func TestInterruptedPurgeLeavesNoSpillAndIsFinished(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, address string) {
		f, st := newFake(25_000, 0, 24_000), openStore(t, address)
		f.trip, f.padding = 5000, 200
		mustRun(t, f, st, Options{Group: "app", CopyOnly: true})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		got, err := Purge(ctx, st, PurgeOptions{Progress: func(Progress) { cancel() }})
		if !errors.Is(err, context.Canceled) || !got.Purged || got.Deleted != 20_000 {
			t.Fatalf("got %+v, %v", got, err)
		}
		full := got.BytesBefore

		// A new spill of the name starts from nothing, and finishing the old purge spares it.
		f.offsets[part(0)] = 24_990
		wantLedger(t, mustRun(t, f, st, Options{Group: "app", CopyOnly: true}), "", counts{spillway.Unclaimed: 1010})
		got, err = Purge(t.Context(), st, PurgeOptions{})
		check(t, err)
		if got.Spill != "" || got.Deleted != 6000 {
			t.Fatalf("got %+v", got)
		}
		if v := mustVerify(t, f, st); v.Matched != 1010 || v.FaultCount > 0 {
			t.Fatalf("got %+v", v)
		}
		got, err = Purge(t.Context(), st, PurgeOptions{})
		check(t, err)
		if info, err := os.Stat(address); err == nil {
			got.BytesAfter = info.Size()
		}
		purged, err := store.Of(st).Purged(t.Context())
		for _, spill := range purged {
			if samples, err := spill.Samples(t.Context(), time.Time{}); err != nil || len(samples) > 0 {
				t.Errorf("%d samples are left (%v)", len(samples), err)
			}
		}
		check(t, err)
		if got.BytesAfter > full/3 || len(purged) != 2 {
			t.Errorf("the store went from %d to %d bytes, with %d trails", full, got.BytesAfter, len(purged))
		}
	})
}

func TestPreviewMatchesTheDrainAndWritesNothing(t *testing.T) {
	t.Parallel()
	f, file := newFake(100, 10, 20, 100), storeFile(t)
	f.gaps, f.parts[0].Start, f.members = ranges.Set{{From: 30, To: 40}}, 15, application
	st := openStore(t, file)
	plan, err := Preview(t.Context(), f, st, Options{Group: "app"})
	check(t, err)
	want := []PartitionPlan{{Move{part(0), 10, 100}, 75, 300, 5, false}, {Move{part(1), 20, 100}, 70, 280, 0, false}, {Move: Move{part(2), 100, 100}}}
	if _, err := os.Stat(file); err == nil || !slices.Equal(plan.Partitions, want) || plan.Blocked != BlockedLiveMembers || plan.Estimated {
		t.Fatalf("got %+v, and the store's file: %v", plan, err)
	}
	if added := mustRun(t, f, st, Options{Group: "app"}).Added; added != plan.Records {
		t.Errorf("planned %d, staged %d", plan.Records, added)
	}
	if plan, err = Preview(t.Context(), f, st, Options{}); err != nil || plan.Records != 0 {
		t.Errorf("once all is staged: %+v, %v", plan, err)
	}

	f = newFake(1_000_000_000, 0)
	f.padding = 100_000
	plan, err = Preview(t.Context(), f, newStore(t), Options{Group: "app"})
	if err != nil || !plan.Estimated || plan.Records != 1_000_000_000 || plan.Bytes/plan.Records/100 != 1000 {
		t.Errorf("of a huge backlog: %+v, %v", plan, err)
	}
}
