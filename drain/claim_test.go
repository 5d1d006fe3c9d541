package drain

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func crash(t *testing.T, f *fakeLog, st *staging.Store, at step, opts Options) {
	t.Helper()
	opts.Group, opts.atStep = "app", crashAt(at)
	if _, err := Run(t.Context(), f, st, opts); !errors.Is(err, errCrash) {
		t.Fatalf("got %v, want a crash at %s", err, at)
	}
}

func TestClaimSurvivesAnApplicationThatMovesOn(t *testing.T) {
	f, st := newFake(100, 10), newStore(t)
	crash(t, f, st, stepCommitted, Options{})
	f.parts[0].End, f.parts[0].Written, f.offsets[part(0)], f.members = 150, 150, 120, application
	got := mustRun(t, f, st, Options{})
	wantLedger(t, got, BlockedLiveMembers, counts{spillway.Pending: 90, spillway.Unclaimed: 30})
	wantPending(t, st, f.records(0, 10, 100))
	if !slices.Equal(got.Moves, []Move{{part(0), 10, 100}}) {
		t.Errorf("moves: %v", got.Moves)
	}
}

func TestGroupInsideAnOpenIntentReleasesNothing(t *testing.T) {
	f, st := newFake(100, 10), newStore(t)
	crash(t, f, st, stepIntended, Options{})
	f.offsets[part(0)], f.members = 50, application
	wantLedger(t, mustRun(t, f, st, Options{}), BlockedLiveMembers, counts{spillway.Unclaimed: 90})
	f.members = nil
	wantLedger(t, mustRun(t, f, st, Options{}), "", counts{spillway.Pending: 90})
	f.wantOffsets(t, 100)
}

func TestRefusalWithdrawsOnlyItsOwnIntent(t *testing.T) {
	for name, c := range map[string]struct {
		earlier bool
		want    counts
	}{
		"alone":                 {false, counts{spillway.Released: 40, spillway.Pending: 50}},
		"after one that's open": {true, counts{spillway.Pending: 90}},
	} {
		t.Run(name, func(t *testing.T) {
			f, st := newFake(100, 10), newStore(t)
			if c.earlier {
				crash(t, f, st, stepIntended, Options{})
			}
			got := mustRun(t, f, st, Options{Group: "app", atStep: once(stepIntended, func() error {
				f.members = application
				return nil
			})})
			wantLedger(t, got, BlockedLiveMembers, counts{spillway.Unclaimed: 90})
			f.offsets[part(0)], f.members = 50, nil
			wantLedger(t, mustRun(t, f, st, Options{}), "", c.want)
		})
	}
}

func TestReadBackDecidesWhateverTheCommitSaid(t *testing.T) {
	for _, said := range []error{source.ErrGroupActive, source.ErrUnavailable, errCrash} {
		f := newFake(100, 10)
		f.onCommit = func(apply func() error) error { return errors.Join(apply(), said) }
		wantLedger(t, mustRun(t, f, newStore(t), Options{Group: "app"}), "", counts{spillway.Pending: 90})
	}
	f := newFake(100, 10)
	f.onCommit = func(func() error) error { return nil }
	wantLedger(t, mustRun(t, f, newStore(t), Options{Group: "app"}), BlockedGroupMoved, counts{spillway.Unclaimed: 90})
}

func TestRewoundGroupHasItsGapStagedFirst(t *testing.T) {
	f, st := newFake(100, 40), newStore(t)
	mustRun(t, f, st, Options{Group: "app", CopyOnly: true})
	f.wantOffsets(t, 40)
	f.offsets[part(0)], f.members = 60, application
	wantLedger(t, mustRun(t, f, st, Options{}), BlockedLiveMembers, counts{spillway.Released: 20, spillway.Unclaimed: 40})
	mustRun(t, f, st, Options{Wait: time.Minute, Notify: func(string) { f.offsets[part(0)], f.members = 5, nil }})
	wantPending(t, st, f.records(0, 5, 100))
}

func TestGroupPastTheStagedEndStays(t *testing.T) {
	f := newFake(100, 10)
	f.onFetch = func(context.Context, spillway.Range) error {
		f.change(func() { f.parts[0].End, f.parts[0].Written, f.offsets[part(0)] = 150, 150, 130 })
		return nil
	}
	wantLedger(t, mustRun(t, f, newStore(t), Options{Group: "app"}), "", counts{spillway.Released: 90})
	f.wantOffsets(t, 130)
}

func TestExpiredGroupReleasesNothingAndIsRestored(t *testing.T) {
	f, st := newFake(100, 10), newStore(t)
	mustRun(t, f, st, Options{Group: "app", CopyOnly: true})
	for range 2 {
		clear(f.offsets)
		got := mustRun(t, f, st, Options{})
		wantLedger(t, got, "", counts{spillway.Pending: 90})
		f.wantOffsets(t, 100)
		if !slices.Equal(got.Moves, []Move{{part(0), -1, 100}}) {
			t.Errorf("moves: %v", got.Moves)
		}
	}
}

func TestLimitsClaimOnlyWhatTheyStage(t *testing.T) {
	for name, c := range map[string]struct {
		opts    Options
		blocked string
		ledger  counts
		offsets []int64
	}{
		"one record":          {Options{Partitions: []int32{1}, MaxRecords: 1}, "", counts{spillway.Pending: 1}, []int64{10, 51, 97}},
		"shared records":      {Options{MaxRecords: 23}, "", counts{spillway.Pending: 23}, []int64{20, 60, 100}},
		"more than there are": {Options{MaxRecords: 1000}, "", counts{spillway.Pending: 113}, []int64{100, 100, 100}},
		"until":               {Options{Until: position(t, "15")}, "", counts{spillway.Pending: 5}, []int64{15, 20, 97}},
		"from before":         {Options{From: position(t, "3")}, "", counts{spillway.Pending: 113}, []int64{100, 100, 100}},
		"from after":          {Options{From: position(t, "90")}, BlockedUnstagedGap, counts{spillway.Pending: 3, spillway.Unclaimed: 20}, []int64{10, 20, 100}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(100, 10, 20, 97)
			f.gaps, c.opts.Group = f.gaps.Add(spillway.Range{From: 20, To: 50}), "app"
			wantLedger(t, mustRun(t, f, newStore(t), c.opts), c.blocked, c.ledger)
			f.wantOffsets(t, c.offsets...)
		})
	}
}

func TestRerunAfterACrashSkipsNoSecondRecord(t *testing.T) {
	for _, at := range steps[:len(steps)-1] {
		f, st := newFake(100, 10), newStore(t)
		crash(t, f, st, at, Options{MaxRecords: 1})
		wantLedger(t, mustRun(t, f, st, Options{MaxRecords: 1}), "", counts{spillway.Pending: 1})
		f.wantOffsets(t, 11)
	}
}

func TestInterruptLetsAClaimFinish(t *testing.T) {
	f := newFake(100, 10)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got, _ := Run(ctx, f, newStore(t), Options{Group: "app", atStep: once(stepIntended, func() error {
		cancel()
		return nil
	})})
	wantLedger(t, got, "", counts{spillway.Pending: 90})
}

func TestWaitRunsOut(t *testing.T) {
	f := newFake(100, 10)
	f.members = application
	wantLedger(t, mustRun(t, f, newStore(t), Options{Group: "app", Wait: 10 * time.Millisecond}), BlockedLiveMembers, counts{spillway.Unclaimed: 90})
	f.wantOffsets(t, 10)
}

func TestReplacedLogIsRefused(t *testing.T) {
	for name, replace := range map[string]func(*fakeLog){
		"its ID":               func(f *fakeLog) { f.parts[0].TopicID = "second" },
		"fewer partitions":     func(f *fakeLog) { f.parts = f.parts[:1] },
		"shorter":              func(f *fakeLog) { f.parts[1].End, f.parts[1].Written = 50, 50 },
		"shorter, then longer": func(f *fakeLog) { f.edition = "second" },
	} {
		t.Run(name, func(t *testing.T) {
			f, st := newFake(100, 10, 10), newStore(t)
			f.parts[0].TopicID, f.members = "first", application
			cause := "name other records now"
			if name == "fewer partitions" { // Its broker may only be down.
				cause = "does not list partition orders:1"
			}
			// First while the drain waits to claim, and then between two runs.
			_, err := Run(t.Context(), f, st, Options{Group: "app", Wait: time.Minute, Notify: func(string) {
				f.members = nil
				replace(f)
			}})
			wantError(t, err, false, cause, "--spill")
			_, err = Run(t.Context(), f, st, Options{CopyOnly: true})
			wantError(t, err, false, cause, "--spill")
			if f.offsets[part(0)] != 10 {
				t.Errorf("the group was moved to %v", f.offsets)
			}
		})
	}
}
