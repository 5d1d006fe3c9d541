package drain

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestRecordsSkippedByAnOffsetResetAreNotReleased(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	producer := b.producer()
	want := b.produce(producer, orders(0, 100)...)
	b.commit(10)
	st := newStore(t)
	mustRun(t, b.src, st, Options{Group: b.name, CopyOnly: true})

	var cut kadm.Offsets
	cut.AddOffset(b.name, 0, 40, -1)
	_, err := b.admin.DeleteRecords(t.Context(), cut)
	check(t, err)
	app := b.server.JavaConsumer(t, testserver.JavaOptions{Group: b.name, Topic: b.name})
	app.Await(t, "what the broker has left", func() bool { return len(app.Handled()) == 60 })
	app.Stop(t)
	b.wantOffsets(100)
	want = append(want, b.produce(producer, &kgo.Record{Value: []byte("later")})...)

	told := &messages{}
	wantLedger(t, mustRun(t, b.src, st, Options{Notify: told.add}), BlockedExpired, counts{spillway.Unclaimed: 90, spillway.Pending: 1})
	wantLedger(t, mustRun(t, b.src, st, Options{}), BlockedExpired, counts{spillway.Unclaimed: 90, spillway.Pending: 1})
	if got := mustRun(t, b.src, st, Options{IfExpired: ExpiredClaim}); got.Claimed != 90 || got.Blocked != "" || told.count("may have skipped") != 1 {
		t.Errorf("got %+v, after %q", got, told.lines)
	}
	wantPending(t, st, want[10:])
}

func TestOnlyAnExpiryAmongThePassedRecordsIsADoubt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		start, offset      int64
		ifExpired, blocked string
		want               counts
	}{
		{10, 50, "", "", counts{spillway.Released: 40, spillway.Pending: 50}},
		{10, 50, ExpiredClaim, "", counts{spillway.Released: 40, spillway.Pending: 50}},
		{30, 10, "", "", counts{spillway.Pending: 90}},
		{11, 50, "", BlockedExpired, counts{spillway.Unclaimed: 40, spillway.Pending: 50}},
		{11, 50, ExpiredRelease, "", counts{spillway.Released: 40, spillway.Pending: 50}},
	} {
		f, st := newFake(100, 10), newStore(t)
		mustRun(t, f, st, Options{Group: "app", CopyOnly: true})
		f.parts[0].Start, f.offsets[part(0)] = c.start, c.offset
		wantLedger(t, mustRun(t, f, st, Options{IfExpired: c.ifExpired}), c.blocked, c.want)
	}
	f, st := newFake(100, 10), newStore(t)
	f.parts[0].Start = 30
	mustRun(t, f, st, Options{Group: "app", CopyOnly: true})
	f.offsets[part(0)] = 100 // Its next record was lost before the copy, and it has jumped to the end.
	for range 2 {
		wantLedger(t, mustRun(t, f, st, Options{}), BlockedExpired, counts{spillway.Unclaimed: 70})
	}

	_, err := Run(t.Context(), newFake(100, 10), newStore(t), Options{Group: "app", IfExpired: "yes"})
	wantError(t, err, true, "claim or release")
}

func TestJavaConsumerThatAssignsByHandStopsAClaimAndAnUndo(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, testserver.Kafka(t), 1, nil)
	producer, st := b.producer(), newStore(t)
	b.produce(producer, orders(0, 100)...)
	b.commit(10)
	mustRun(t, b.src, st, Options{Group: b.name})

	b.produce(producer, orders(0, 50_000)...)
	app := b.server.JavaConsumer(t, testserver.JavaOptions{Group: b.name, Topic: b.name, Assign: true, PerRecord: 10 * time.Millisecond})
	app.Await(t, "a commit", func() bool { return len(app.Handled()) > 40 })
	if got := mustRun(t, b.src, st, Options{Until: position(t, "50000"), quiet: time.Hour}); got.Blocked != BlockedGroupMoved || got.Claimed > 0 {
		t.Fatalf("got %+v", got)
	}
	got, err := Undo(t.Context(), b.src, st, UndoOptions{Force: true, quiet: time.Hour})
	if got.Undone || got.Blocked != BlockedGroupMoved && (err == nil || !strings.Contains(err.Error(), "not finished")) {
		t.Fatalf("got %+v, %v", got, err)
	}
	app.Stop(t)
	mustUndo(t, b.src, st, UndoOptions{Force: true}, "")
	b.wantOffsets(10)
}

func TestUndoThatIsOverwrittenReleasesNothing(t *testing.T) {
	t.Parallel()
	h, st := &byHand{fakeLog: newFake(100, 10)}, newStore(t)
	mustRun(t, h.fakeLog, st, Options{Group: "app"})
	h.position.Store(100) // It is idle, and commits the same offset again and again.
	_, err := Undo(t.Context(), h, st, UndoOptions{quiet: time.Hour, atStep: once(stepReadBack, func() error {
		h.running.Store(true)
		return nil
	})})
	wantError(t, err, false, "still Spillway's", "by hand")
	wantPending(t, st, h.records(0, 10, 100))
}
