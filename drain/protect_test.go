package drain

import (
	"context"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func protect(t *testing.T, src source.Source, st *staging.Store, opts ProtectOptions) Protection {
	t.Helper()
	if opts.Group == "" {
		opts.Group = "app"
	}
	got, err := Protect(t.Context(), src, st, opts)
	require.NoError(t, err)
	return got
}

func spillOf(t *testing.T, st *staging.Store) *store.Spill {
	t.Helper()
	spill, err := store.Of(st).Spill(t.Context(), "app")
	require.NoError(t, err)
	return spill
}

func (f *fakeLog) add(n int, by int64) {
	f.parts[n].End += by
	f.parts[n].Written += by
}

// jumped returns a log whose group has been reset from 10 to 120 after a pass had copied up to 100, and the start had moved to 40.
func jumped(t *testing.T) (*fakeLog, *staging.Store) {
	f, st := newFake(100, 10), newStore(t)
	f.members = application
	f.onCommit = func(apply func() error) error {
		require.Empty(t, f.members, "a commit beside the application")
		return apply()
	}
	require.EqualValues(t, 90, protect(t, f, st, ProtectOptions{}).Copies)
	f.add(0, 30)
	f.parts[0].Start, f.offsets[part(0)] = 40, 120
	return f, st
}

func TestProtectKeepsAWholeJumpAndCopiesTheRestOfIt(t *testing.T) {
	t.Parallel()
	f, st := jumped(t)
	got := protect(t, f, st, ProtectOptions{CaughtUp: true})
	require.Equal(t, []int64{110, 110, 0, 0}, []int64{got.Copies, got.Missed, got.Lost, got.MaybeLost})
	require.Equal(t, []string{"drain", "--missed", "claim"}, got.Deliver[0].Words)
	groups, err := Protecting(t.Context(), st)
	require.NoError(t, err)
	require.Equal(t, []string{"app"}, groups)

	// The application goes on for longer than the retention, unwatched. That is no second jump.
	f.add(0, 1000)
	f.parts[0].Start, f.offsets[part(0)] = 900, 1130
	got = protect(t, f, st, ProtectOptions{CaughtUp: true})
	require.Equal(t, []int64{110, 0}, []int64{got.Missed, got.Lost + got.MaybeLost})

	purged, err := Purge(t.Context(), st, PurgeOptions{})
	require.NoError(t, err)
	require.Equal(t, BlockedOnlyCopy, purged.Blocked)
	for _, stop := range []func(context.Context) error{nil, func(context.Context) error { return errCrash }} {
		wantLedger(t, mustRun(t, f, st, Options{Stop: stop}), BlockedExpired, counts{spillway.Unclaimed: 110})
	}
	wantLedger(t, mustRun(t, f, st, Options{Missed: ExpiredClaim}), "", counts{spillway.Pending: 110})
	wantPending(t, st, f.records(0, 10, 120))
	f.wantOffsets(t, 1130)
	require.False(t, protect(t, f, st, ProtectOptions{CaughtUp: true}).Remains)
}

// jumpsWhenAsked resets its group at the last moment before that is read.
type jumpsWhenAsked struct{ *fakeLog }

func (j jumpsWhenAsked) Group(ctx context.Context, name string) (source.Group, error) {
	j.parts[0].Start, j.offsets[part(0)] = 40, 100
	return j.fakeLog.Group(ctx, name)
}

func TestProtectReadsTheLogsStartAfterTheGroup(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	protect(t, f, st, ProtectOptions{})
	require.EqualValues(t, 90, protect(t, jumpsWhenAsked{f}, st, ProtectOptions{}).Missed)
}

func TestADrainFindsTheJumpThatAWatchDidNotLiveToSee(t *testing.T) {
	t.Parallel()
	f, st := jumped(t)
	wantLedger(t, mustRun(t, f, st, Options{Missed: ExpiredClaim}), "", counts{spillway.Pending: 110})

	f, st = jumped(t)
	f.members = nil
	got := mustRun(t, f, st, Options{IfExpired: ExpiredClaim})
	wantLedger(t, got, "", counts{spillway.Pending: 120})
	require.Empty(t, got.Lost)
	wantPending(t, st, f.records(0, 10, 130))

	f, st = jumped(t)
	got = mustRun(t, f, st, Options{Missed: ExpiredRelease})
	wantLedger(t, got, "", counts{})
	require.EqualValues(t, 110, got.Released)

	_, err := Run(t.Context(), f, st, Options{Missed: ExpiredClaim, Follow: true})
	wantError(t, err, true, "--missed")
	_, err = Run(t.Context(), f, newStore(t), Options{Group: "app", Missed: ExpiredClaim})
	wantError(t, err, true, "no watch has protected")
}

func TestProtectTellsSafeRecordsFromLostOnes(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	f.parts[0].Start = 25
	protect(t, f, st, ProtectOptions{})
	f.parts[0].Start = 60
	got := protect(t, f, st, ProtectOptions{})
	require.Equal(t, []int64{75, 35, 40, 15}, []int64{got.Copies, got.Missed, got.Spare, got.Lost})
	require.Equal(t, []string{"drain", "-g", "app", "-t", "orders", "--if-expired", "claim"}, got.Deliver[0].Words)

	// The expired ones are claimed beside the application, which then jumps over those that had not expired.
	require.EqualValues(t, 35, mustRun(t, f, st, Options{Missed: ExpiredClaim}).Claimed)
	f.offsets[part(0)] = 100
	wantLedger(t, mustRun(t, f, st, Options{}), BlockedExpired, counts{spillway.Pending: 35, spillway.Unclaimed: 40})

	// While nobody looks, more comes and expires, and the group moves on.
	f.add(0, 100)
	f.parts[0].Start = 100
	protect(t, f, st, ProtectOptions{MaxStore: 1})
	f.parts[0].Start, f.offsets[part(0)] = 150, 200
	got = protect(t, f, st, ProtectOptions{CaughtUp: true})
	require.Equal(t, []int64{90, 15, 50}, []int64{got.Missed, got.Lost, got.MaybeLost})
}

func TestProtectDoesNotTakeAResetAfterLostOffsetsForConsumption(t *testing.T) {
	t.Parallel()
	for name, between := range map[string]func(*fakeLog){
		"deleted":      func(f *fakeLog) { delete(f.offsets, part(0)) },
		"past the end": func(f *fakeLog) { f.offsets[part(0)] = 5000 },
	} {
		f, st := newFake(100, 10), newStore(t)
		protect(t, f, st, ProtectOptions{})
		between(f)
		require.True(t, protect(t, f, st, ProtectOptions{CaughtUp: true}).Remains, name)
		f.offsets[part(0)] = 100
		require.EqualValues(t, 90, protect(t, f, st, ProtectOptions{CaughtUp: true}).Missed, name)
	}

	began := time.Now()
	for unseen, kept := range map[time.Duration]int64{time.Minute: 0, 2 * time.Hour: 90} {
		p := &store.Partition{Checkpoint: store.Checkpoint{Origin: new(int64(10)), Protection: &store.Protection{Tracking: true, Active: began}}}
		judge(p, sighting{offset: 100, group: source.Group{OffsetRetention: time.Hour}, at: began.Add(unseen)})
		require.Equal(t, kept, p.Missed().Len(), "after %s without a look", unseen)
	}
}

func TestALastMarkerKeepsNoProtectionGoing(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	f.gaps = ranges.Of(spillway.Range{From: 99, To: 100})
	protect(t, f, st, ProtectOptions{})
	f.offsets[part(0)] = 99
	got := protect(t, f, st, ProtectOptions{CaughtUp: true})
	require.True(t, got.Deleted == 89 && !got.Remains, "%+v", got)

	// One has long expired when another partition comes into danger.
	f = newFake(100, 10, 99)
	f.parts[1].Start = 100
	got = protect(t, f, newStore(t), ProtectOptions{})
	require.True(t, got.Copies == 90 && got.Lost == 0 && !got.Behind, "%+v", got)
}

func TestAProtectedStoreDoesNotGrow(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, address string) {
		f, st := newFake(0, 0, 0), openStore(t, address)
		f.trip = 2000
		for range 3 {
			f.add(0, 1500)
			f.add(1, 10)
			require.EqualValues(t, 1510, protect(t, f, st, ProtectOptions{MaxStore: 1 << 20}).Added)
			f.offsets[part(0)] += 700
			require.EqualValues(t, 700, protect(t, f, st, ProtectOptions{}).Deleted)
			f.offsets[part(0)], f.offsets[part(1)] = f.parts[0].End, f.parts[1].End
			require.False(t, protect(t, f, st, ProtectOptions{CaughtUp: true}).Remains)
			f.add(0, 5000) // Healthy traffic, which also expires.
			f.parts[0].Start, f.offsets[part(0)] = f.parts[0].End-10, f.parts[0].End
		}
		for query, want := range map[string]int64{
			"count(*) FROM spillway_staged": 0, "count(*) FROM spillway_blocks": 0, "count(*) FROM spillway_workers": 0, "count(*) FROM spillway_samples": 0,
			"count(*) FROM spillway_events": 1, "count(*) FROM spillway_partitions WHERE staged + bytes + unclaimed <> 0 OR length(checkpoint) > 250": 0,
		} {
			got, err := database.Get(t.Context(), store.Of(st).DB().Read, func(c *database.Conn) ([]int64, error) { return c.Numbers("SELECT " + query) })
			require.NoError(t, err)
			require.Equal(t, want, got[0], query)
		}

		f.offsets[part(1)] = 10 // What was deleted is read again after a rewind.
		mustRun(t, f, st, Options{Group: "app"})
		wantPending(t, st, f.records(1, 10, 30))
	})
}

// anyGroup gives each group the offsets of app.
type anyGroup struct{ *fakeLog }

func (g anyGroup) Group(ctx context.Context, _ string) (source.Group, error) {
	return g.fakeLog.Group(ctx, "app")
}

func TestMaxStoreBoundsAllSpillsAndIsSharedAmongPartitions(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, address string) {
		f, st := newFake(1000, 0, 0, 0, 0), openStore(t, address)
		f.trip, f.padding = 1000, 95
		got := protect(t, f, st, ProtectOptions{MaxStore: 50_000})
		require.Equal(t, UncoveredFull, got.Uncovered)
		require.EqualValues(t, 4000, got.Copies+got.Uncopied)
		_, parts := contents(t, st, "app")
		for _, p := range parts {
			require.Len(t, p.Read, 1)
			require.True(t, p.Read[0].From == 0 && p.Staged > 100, "%s has %v", p.Partition, p.Read)
		}

		var passes sync.WaitGroup
		for _, group := range []string{"b", "c", "d"} {
			passes.Go(func() {
				if got, err := Protect(t.Context(), anyGroup{f}, st, ProtectOptions{Group: group, MaxStore: 100_000}); err != nil || got.Uncovered != UncoveredFull {
					t.Errorf("got %+v, %v", got, err)
				}
			})
		}
		passes.Wait()
		used, err := spillOf(t, st).ProtectedBytes(t.Context())
		require.NoError(t, err)
		require.True(t, used > 99_000 && used <= 100_000, "the spills hold %d bytes", used)

		f.parts[0].Start = 1000
		after := protect(t, f, st, ProtectOptions{MaxStore: 10})
		require.Equal(t, []int64{got.Copies, parts[0].Staged, 1000 - parts[0].Staged}, []int64{after.Copies, after.Missed, after.Lost})
	})
}

func TestPassesBesideAFullStoreLeaveNoObjects(t *testing.T) {
	t.Parallel()
	f, st, dir := newFake(100, 0), newStore(t), t.TempDir()
	f.padding = 95
	objects := func() []string {
		require.Equal(t, UncoveredFull, protect(t, f, st, ProtectOptions{MaxStore: 1050, PackTo: dir}).Uncovered)
		names, err := filepath.Glob(filepath.Join(dir, "*", "*"))
		require.NoError(t, err)
		return names
	}
	require.Equal(t, objects(), objects())
}

func TestProtectGivesWayToOtherCommands(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	var first sync.Once
	var drainer *store.Worker
	f.onFetch = func(ctx context.Context, _ spillway.Range) (err error) {
		first.Do(func() { drainer, err = spillOf(t, st).Join(ctx, store.Drainer) })
		return err
	}
	for range 2 {
		got := protect(t, f, st, ProtectOptions{})
		require.True(t, got.Uncovered == UncoveredYielded && got.Copies == 0 && got.Remains, "%+v", got)
	}
	drainer.Leave()

	// A whole drain and a whole purge each run while a pass is waiting for the broker.
	plain := newFake(100, 10)
	plain.offsets, first = f.offsets, sync.Once{}
	f.onFetch = func(context.Context, spillway.Range) error {
		first.Do(func() { wantLedger(t, mustRun(t, plain, st, Options{}), "", counts{spillway.Pending: 90}) })
		return nil
	}
	got := protect(t, f, st, ProtectOptions{})
	require.True(t, got.Pending == 90 && got.Copies+got.Missed == 0 && !got.Remains, "%+v", got)

	f, st = newFake(100, 10), newStore(t)
	protect(t, f, st, ProtectOptions{})
	purged, err := Purge(t.Context(), st, PurgeOptions{Confirm: func(PurgeResult) error {
		f.add(0, 50)
		protect(t, f, st, ProtectOptions{})
		return nil
	}})
	require.NoError(t, err)
	require.True(t, purged.Purged)

	protect(t, f, st, ProtectOptions{})
	_, err = Purge(t.Context(), st, PurgeOptions{Confirm: func(PurgeResult) error {
		f.parts[0].Start = 20
		protect(t, f, st, ProtectOptions{})
		return nil
	}})
	wantError(t, err, false, "expired at the broker while the purge waited")
}

func TestPurgeRefusesCopiesThatNobodyHasLookedAfter(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	protect(t, f, st, ProtectOptions{})
	_, parts := contents(t, st, "app")
	require.NoError(t, spillOf(t, st).Update(t.Context(), store.Lock{Parts: store.IDs(parts)}, func(tx *store.Tx) error {
		tx.Partitions[0].Protection.Looked = time.Now().Add(-time.Hour)
		return nil
	}))
	got, err := Purge(t.Context(), st, PurgeOptions{})
	require.NoError(t, err)
	require.True(t, got.Blocked == BlockedOnlyCopy && got.Unchecked == 90, "%+v", got)
	require.Zero(t, mustRun(t, f, st, Options{Missed: ExpiredClaim}).Claimed)
	got, err = Purge(t.Context(), st, PurgeOptions{})
	require.NoError(t, err)
	require.True(t, got.Purged)
}

func TestPurgeRefusesCopiesThatTheGroupIsAboutToJumpOver(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	f.parts[0].Start = 25
	kept := protect(t, f, st, ProtectOptions{})
	require.Zero(t, kept.Missed)
	require.Equal(t, []string{"drain", "-g", "app", "-t", "orders", "--if-expired", "claim"}, kept.Deliver[0].Words)
	got, err := Purge(t.Context(), st, PurgeOptions{})
	require.NoError(t, err)
	require.True(t, got.Blocked == BlockedOnlyCopy && got.Unchecked == 75, "%+v", got)
}

func TestVerifyPassesWhileCopiesAreDeleted(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10), newStore(t)
	protect(t, f, st, ProtectOptions{})
	later := newFake(100, 80)
	f.onFetch = func(_ context.Context, want spillway.Range) error {
		if want.From == 40 {
			require.EqualValues(t, 70, protect(t, later, st, ProtectOptions{}).Deleted)
		}
		return nil
	}
	got, err := Verify(t.Context(), f, st, VerifyOptions{})
	require.NoError(t, err)
	require.True(t, got.FaultCount == 0 && got.Matched == 50, "%+v", got)
}

// elsewhere is a log at another address.
type elsewhere struct{ *fakeLog }

func (elsewhere) Address() string { return "other:9092" }

func TestProtectSaysWhatItCannotCover(t *testing.T) {
	t.Parallel()
	f, st := newFake(100, 10, noOffset), newStore(t)
	require.Equal(t, UncoveredQueue, protect(t, struct{ source.Source }{f}, st, ProtectOptions{}).Uncovered)
	require.Equal(t, Protection{}, protect(t, f, st, ProtectOptions{CaughtUp: true}))
	mustRun(t, f, st, Options{Spill: "app", Topics: []string{"orders"}, From: position(t, "earliest")})
	got := protect(t, f, st, ProtectOptions{})
	require.True(t, got.Uncovered == UncoveredOtherSpill && !got.Remains, "%+v", got)

	st = newStore(t)
	f.parts[0].TopicID, f.parts[1].TopicID = "first", "first"
	got = protect(t, f, st, ProtectOptions{})
	require.True(t, got.Uncovered == UncoveredNoOffset && got.Copies == 90, "%+v", got)
	require.Equal(t, UncoveredNoOffset, protect(t, elsewhere{f}, st, ProtectOptions{}).Uncovered, "another address of the same cluster")

	other := newFake(100, 100)
	other.parts[0].TopicID, other.edition = "second", "new"
	require.Equal(t, UncoveredOtherSpill, protect(t, elsewhere{other}, st, ProtectOptions{}).Uncovered)
	_, err := Run(t.Context(), elsewhere{other}, st, Options{Missed: ExpiredClaim})
	wantError(t, err, true, "another cluster")

	// The topic is made again, and the group's commit there says nothing about the old records.
	got = protect(t, other, st, ProtectOptions{})
	require.True(t, got.Uncovered == UncoveredReplaced && got.Missed == 90, "%+v", got)
	mustRun(t, other, st, Options{Missed: ExpiredRelease})
	other.offsets[part(0)] = 95
	got = protect(t, other, st, ProtectOptions{})
	require.True(t, got.Uncovered == "" && got.Copies == 5 && got.Missed == 0, "%+v", got)

	// It is truncated, and grows past the old end.
	other.edition, other.offsets[part(0)] = "third", 120
	other.add(0, 20)
	require.EqualValues(t, 5, protect(t, other, st, ProtectOptions{}).Missed)
	require.EqualValues(t, 5, mustRun(t, other, st, Options{Missed: ExpiredClaim}).Claimed)
}

func TestAWatchDoesNotWidenADrainToTheGroupsOtherTopics(t *testing.T) {
	t.Parallel()
	server, st := testserver.Embedded(t), newStore(t)
	a, b := newBacklog(t, server, 1, nil), newBacklog(t, server, 1, nil)
	a.produce(a.producer(), orders(0, 10)...)
	b.produce(b.producer(), orders(0, 20)...)
	a.commit(0)
	require.NoError(t, a.src.Commit(t.Context(), a.name, map[spillway.Partition]int64{{Topic: b.name}: 0}))
	require.EqualValues(t, 30, protect(t, a.src, st, ProtectOptions{Group: a.name}).Copies)
	_, err := Run(t.Context(), a.src, st, Options{Group: a.name})
	wantError(t, err, true, "name each one")
	for _, topics := range [][]string{{a.name}, nil} {
		got := mustRun(t, a.src, st, Options{Group: a.name, Topics: topics})
		wantLedger(t, got, "", counts{spillway.Pending: 10, spillway.Unclaimed: 20})
		require.Zero(t, got.Awaiting())
	}
	spill, err := store.Of(st).Spill(t.Context(), a.name)
	require.NoError(t, err)
	snap, err := spill.Snapshot(t.Context())
	require.NoError(t, err)
	require.Zero(t, snap.Untaken(), "a hand-back would wait for these")
}

func TestAWatchSettlesWhatADrainCouldNotClaim(t *testing.T) {
	t.Parallel()
	for start, want := range map[int64][]int64{40: {0, 0}, 125: {10, 10}} {
		f, st := jumped(t)
		wantLedger(t, mustRun(t, f, st, Options{IfExpired: ExpiredClaim}), BlockedLiveMembers, counts{spillway.Pending: 110, spillway.Unclaimed: 10})
		groups, err := Protecting(t.Context(), st)
		require.NoError(t, err)
		require.Equal(t, []string{"app"}, groups)
		require.True(t, protect(t, f, st, ProtectOptions{CaughtUp: true}).Remains)

		f.parts[0].Start, f.offsets[part(0)] = start, 130
		got := protect(t, f, st, ProtectOptions{CaughtUp: true})
		require.Equal(t, want, []int64{got.Copies, got.Missed}, "the log starts at %d", start)
		require.Equal(t, got.Missed > 0, got.Remains)
	}
}

func TestTheJumpIsToldOfAfterAllThatExpiredIsClaimed(t *testing.T) {
	t.Parallel()
	for start, spare := range map[int64]int64{40: 60, 100: 0} {
		f, st := newFake(100, 10), newStore(t)
		protect(t, f, st, ProtectOptions{})
		f.parts[0].Start = start
		mustRun(t, f, st, Options{Missed: ExpiredClaim})
		got := protect(t, f, st, ProtectOptions{CaughtUp: true})
		require.True(t, got.Behind && got.Missed == 0 && got.Spare == spare, "%+v", got)
		require.Contains(t, got.Deliver[0].Why, "still to come")
		require.Equal(t, []string{"drain", "--missed", "claim"}, got.Deliver[1].Words)
	}
}
