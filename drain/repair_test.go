package drain

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func mustRepair(t *testing.T, src source.Source, st *staging.Store, setAside bool) VerifyResult {
	t.Helper()
	got, err := Verify(t.Context(), src, st, VerifyOptions{Repair: true, SetAside: setAside})
	check(t, err)
	return got
}

// packedInFolder drains 3,072 records in three runs, so that each pack has an object of its own, and returns their paths.
func packedInFolder(t *testing.T) (f *fakeLog, st *staging.Store, objects []string) {
	t.Helper()
	f, st, folder := newFake(0, 0), newStore(t), t.TempDir()
	f.trip = 1024
	for range 3 {
		f.parts[0].End, f.parts[0].Written = f.parts[0].End+1024, f.parts[0].End+1024
		mustRun(t, f, st, Options{Group: "app", PackTo: folder})
	}
	for _, row := range storetest.Packs(t, store.Of(st)) {
		objects = append(objects, filepath.Join(folder, "spillway-"+onlySpill(t, st).UUID, row.Object))
	}
	require.Len(t, objects, 3)
	f.trip = 700
	return f, st, objects
}

func TestRepairRestoresEachKindOfDamage(t *testing.T) {
	t.Parallel()
	const second, third = "unreadable :0:1024-2047", "unreadable :0:2048-3071"
	for name, c := range map[string]struct {
		damage func(st *staging.Store, objects []string) error
		faults []string
	}{
		"flipped": {func(_ *staging.Store, objects []string) error {
			data := storetest.Must(os.ReadFile(objects[1]))
			data[len(data)/2] ^= 1
			return os.WriteFile(objects[1], data, 0o600)
		}, []string{second}},
		"truncated": {func(_ *staging.Store, objects []string) error { return os.Truncate(objects[2], 100) }, []string{third}},
		"deleted":   {func(_ *staging.Store, objects []string) error { return os.Remove(objects[1]) }, []string{second}},
		"swapped": {func(_ *staging.Store, objects []string) error {
			a, b := storetest.Must(os.ReadFile(objects[1])), storetest.Must(os.ReadFile(objects[2]))
			check(t, os.WriteFile(objects[1], b, 0o600))
			return os.WriteFile(objects[2], a, 0o600)
		}, []string{second, third}},
		"rows deleted": {func(st *staging.Store, _ []string) error {
			storetest.Exec(t, store.Of(st), "DELETE FROM spillway_packs WHERE first_offset > 0")
			return nil
		}, []string{second, third}},
	} {
		f, st, objects := packedInFolder(t)
		settle(t, st, spillway.Dead, 2047, 2048)
		settle(t, st, spillway.Delivered, 0, 10)
		check(t, c.damage(st, objects))
		n := int64(1024 * len(c.faults))
		before := mustVerify(t, f, st)
		wantFaults(t, before, c.faults...)
		require.Equal(t, Unreadable{Records: n, Undelivered: n, AtBroker: n}, before.Unreadable, name)
		require.Equal(t, 3072-n, before.Matched, name)
		wantFaults(t, mustVerify(t, nil, st), c.faults...)

		got := mustRepair(t, f, st, true)
		wantFaults(t, got)
		require.Equal(t, Repair{Restored: n}, *got.Repair, name)
		require.Equal(t, before.Ledger, got.Ledger, name)
		require.EqualValues(t, 3072, got.Matched, name)
		event := storetest.Must(onlySpill(t, st).LastEvent(t.Context(), "repair", ""))
		require.JSONEq(t, string(storetest.Must(json.Marshal(repairEvent{ID: "orders:0", Restored: n}))), string(event.Detail), name)
	}
}

func TestRepairRestoresWhatIsLeftAndSetsTheRestAside(t *testing.T) {
	t.Parallel()
	f, st, objects := packedInFolder(t)
	settle(t, st, spillway.Delivered, 1024, 1030)
	backup := storetest.Must(os.ReadFile(objects[1]))
	check(t, os.Remove(objects[1]))
	f.parts[0].Start, f.gaps = 1100, ranges.Set{{From: 1500, To: 1502}}
	wantFaults(t, mustVerify(t, f, st), "unreadable :0:1024-2047")

	got := mustRepair(t, f, st, false)
	wantFaults(t, got, "unreadable :0:1024-1501")
	lost := Unreadable{Records: 78, Undelivered: 72, NotAtBroker: map[string]int64{"expired": 76, "compacted": 2}}
	require.Equal(t, Repair{Restored: 946}, *got.Repair)
	require.Equal(t, lost, *got.Faults[0].Unreadable)

	got = mustRepair(t, f, st, true)
	lost.SetAside = 78
	require.Equal(t, Repair{DeadLetters: 72}, *got.Repair)
	require.Equal(t, lost, got.Unreadable)
	require.EqualValues(t, 72, got.States[spillway.Dead])
	require.Equal(t, Repair{}, *mustRepair(t, f, st, true).Repair)
	mustUndo(t, f, st, UndoOptions{}, BlockedGone)

	check(t, os.WriteFile(objects[1], backup, 0o600))
	wantFaults(t, mustVerify(t, f, st))
	dead, _ := contents(t, st, "", spillway.Dead)
	require.Len(t, dead, 72)
}

func TestSetAsideFreesWhatAnUnreadableLetterHolds(t *testing.T) {
	t.Parallel()
	_, st, objects := packedInFolder(t)
	sp := onlySpill(t, st)
	ref := func(offset int64) store.Ref {
		return store.Ref{Part: storetest.Partitions(t, sp)[0].ID, Offset: offset}
	}
	check(t, storetest.Replayer(t, sp).Settle(t.Context(), []store.Outcome{
		storetest.DeadOutcome(ref(5), "bad"), {Ref: ref(6), State: spillway.Held, Holder: 5}, {Ref: ref(2000), State: spillway.Held, Holder: 5},
	}, 0))
	check(t, os.Remove(objects[0]))
	got := mustRepair(t, nil, st, true)
	wantFaults(t, got, "unreadable :0:0-1023")
	require.Equal(t, [3]int64{1024, 0, 2048}, [3]int64{got.States[spillway.Dead], got.States[spillway.Held], got.States[spillway.Pending]})
}

func TestRepairTakesNothingFromAnotherLog(t *testing.T) {
	t.Parallel()
	for name, statement := range map[string]string{
		"a damaged pack": "UPDATE spillway_packs SET data = x'00'", "no pack": "DELETE FROM spillway_packs", "no rows": "DELETE FROM spillway_staged",
	} {
		f, st := newFake(1000, 0), newStore(t)
		mustRun(t, f, st, Options{Group: "app", Pack: name != "no rows"})
		storetest.Exec(t, store.Of(st), statement)
		f.edition = "new"
		got := mustRepair(t, f, st, false)
		require.Equal(t, Unreadable{Records: 1000, Undelivered: 1000, NotAtBroker: map[string]int64{"unproven": 1000}}, got.Unreadable, name)
		f.edition = ""
		wantFaults(t, mustRepair(t, f, st, false))
		wantPending(t, st, f.records(0, 0, 1000))
	}
}

func TestRepairOfRowsLeavesWhatCanBeRead(t *testing.T) {
	t.Parallel()
	f, st := newFake(3000, 0), newStore(t)
	f.trip = 700
	mustRun(t, f, st, Options{Group: "app"})
	storetest.Exec(t, store.Of(st), "DELETE FROM spillway_staged WHERE record_offset IN (5, 2500)")
	storetest.Exec(t, store.Of(st), "UPDATE spillway_staged SET headers = '[' WHERE record_offset = 50")
	storetest.Exec(t, store.Of(st), "UPDATE spillway_staged SET record_time = 1 WHERE record_offset = 60")
	got := mustRepair(t, f, st, false)
	wantFaults(t, got, "altered :0:60")
	require.Equal(t, Repair{Restored: 3}, *got.Repair)
}

func TestTwoRepairsAndPruningAtOnce(t *testing.T) {
	t.Parallel()
	f, st := newFake(40_000, 0), newStore(t)
	f.trip, f.padding = 3000, 100
	mustRun(t, f, st, Options{Group: "app", Pack: true})
	storetest.Exec(t, store.Of(st), "UPDATE spillway_packs SET data = x'00'")
	settle(t, st, spillway.Delivered, 0, 4096)
	restored, err := concurrent.Map(t.Context(), 3, []int{0, 1, 2}, func(ctx context.Context, i, _ int) (int64, error) {
		if i == 2 {
			_, err := onlySpill(t, st).Prune(ctx, 0)
			return 0, err
		}
		got, err := Verify(ctx, f, st, VerifyOptions{SetAside: true})
		return lo.FromPtr(got.Repair).Restored, err
	})
	check(t, err)
	require.LessOrEqual(t, lo.Sum(restored), int64(40_000))
	wantFaults(t, mustVerify(t, f, st))
	wantPending(t, st, f.records(0, 4096, 40_000))
}

func TestDamagedLastPackStopsNoDrainAndNoUndo(t *testing.T) {
	t.Parallel()
	f, st, objects := packedInFolder(t)
	check(t, os.Remove(objects[2]))
	mustUndo(t, f, st, UndoOptions{DryRun: true}, "")
	f.parts[0].End, f.parts[0].Written = 3100, 3100
	var told []string
	got := mustRun(t, f, openStore(t, st.Location()), Options{Notify: func(message string) { told = append(told, message) }})
	wantLedger(t, got, "", counts{spillway.Pending: 3100})
	require.Equal(t, 1, strings.Count(strings.Join(told, "\n"), "pack orders:0:2048-3071 is damaged"), told)

	storetest.Exec(t, store.Of(st), "UPDATE spillway_packs SET checksum = 7, latest = 3080 WHERE first_offset = 3072")
	_, err := Run(t.Context(), f, st, Options{})
	wantError(t, err, false, "is not the one that was staged")
}

func TestDamagedPackStopsNoDrainOfAQueue(t *testing.T) {
	t.Parallel()
	q, st := &fakeQueue{}, newStore(t)
	q.send(100)
	mustRun(t, q, st, Options{Topics: []string{"jobs"}, Pack: true})
	storetest.Exec(t, store.Of(st), "UPDATE spillway_packs SET checksum = 7")
	var told string
	d := deduplicator{run: &run{spill: onlySpill(t, st), opts: Options{Notify: func(message string) { told = message }}}, maxBatch: 50}
	check(t, d.loadOthers(t.Context(), storetest.Partitions(t, d.run.spill)[0], 100))
	require.Contains(t, told, "may be staged twice, since pack jobs:0:")

	got := mustRepair(t, q, st, true)
	require.Equal(t, Unreadable{Records: 100, Undelivered: 100, SetAside: 100, NotAtBroker: map[string]int64{"no_log": 100}}, got.Unreadable)
}

func TestSkipRefusesARecordThatTheStoreCannotRead(t *testing.T) {
	t.Parallel()
	b, opts := poisoned(t)
	st := newStore(t)
	mustRun(t, b.src, st, Options{Group: b.name, CopyOnly: true, Pack: true})
	storetest.Exec(t, store.Of(st), "UPDATE spillway_packs SET checksum = 7")
	_, err := Skip(t.Context(), b.src, st, opts)
	wantError(t, err, false, "did not skip", "is damaged", "verify --repair")
	wantFaults(t, mustRepair(t, b.src, st, false))
	require.True(t, b.skip(st, opts).Skipped)
}
