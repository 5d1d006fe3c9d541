package drain

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/spillway/spillway"
)

// fakeQueue is the queue jobs. It hands out again whatever was not acknowledged.
type fakeQueue struct {
	waiting []spillway.Record
	sent    int
	onAck   func()
}

func (q *fakeQueue) send(n int) {
	for range n {
		q.waiting = append(q.waiting, spillway.Record{NativeID: strconv.Itoa(q.sent), Timestamp: time.UnixMilli(1)})
		q.sent++
	}
}

func (q *fakeQueue) Address() string                          { return "fake://queue" }
func (q *fakeQueue) Close() error                             { return nil }
func (q *fakeQueue) Topics(context.Context) ([]string, error) { return []string{"jobs"}, nil }

func (q *fakeQueue) Waiting(context.Context, string) (int64, error) {
	return int64(len(q.waiting)), nil
}

func (q *fakeQueue) Receive(_ context.Context, _ string, limit int) ([]spillway.Record, func(context.Context) error, error) {
	n := min(limit, len(q.waiting))
	return slices.Clone(q.waiting[:n]), func(context.Context) error {
		if q.waiting = q.waiting[n:]; q.onAck != nil {
			q.onAck()
		}
		return nil
	}, nil
}

func TestQueueIsAcknowledgedOnlyOnceStaged(t *testing.T) {
	q, st := &fakeQueue{}, newStore(t)
	q.send(100)
	if _, err := Run(t.Context(), q, st, Options{Topics: []string{"jobs"}, atStep: crashAt(stepStaged)}); !errors.Is(err, errCrash) || len(q.waiting) != 100 {
		t.Fatalf("got %v, with %d waiting", err, len(q.waiting))
	}
	wantLedger(t, mustRun(t, q, st, Options{MaxRecords: 10}), "", counts{spillway.Pending: 11})
	got := mustRun(t, q, st, Options{})
	wantLedger(t, got, "", counts{spillway.Pending: 101})
	if got.Added != 90 || got.Claimed != 90 || len(q.waiting) > 0 {
		t.Errorf("result %+v, with %d waiting", got, len(q.waiting))
	}
	records, _ := contents(t, st, "jobs", spillway.Pending)
	for i, r := range records {
		if r.Offset != int64(i) || r.NativeID != strconv.Itoa(max(0, i-1)) { // The crash repeats the first.
			t.Fatalf("record %d is %+v", i, r)
		}
	}
}

func TestQueueThatKeepsFillingStillEnds(t *testing.T) {
	q := &fakeQueue{}
	q.send(50)
	q.onAck = func() { q.send(100) }
	if got := mustRun(t, q, newStore(t), Options{Topics: []string{"jobs"}}); got.Added < 50 || got.Added+int64(len(q.waiting)) != int64(q.sent) {
		t.Errorf("added %d of %d, and left %d", got.Added, q.sent, len(q.waiting))
	}
}

func TestQueueRefusesWhatItCannotHonour(t *testing.T) {
	for word, opts := range map[string]Options{
		"--group": {Group: "app"}, "--from": {From: position(t, "0")}, "--until": {Until: position(t, "9")},
		"--partition": {Partitions: []int32{0}}, "--copy-only": {CopyOnly: true}, "--wait": {Wait: time.Second},
		"--topic jobs?": {Topics: []string{"job"}},
	} {
		st := newStore(t)
		opts.Topics = append(opts.Topics, "jobs")
		_, err := Run(t.Context(), &fakeQueue{}, st, opts)
		wantError(t, err, true, word)
		if spills, err := st.Spills(t.Context()); err != nil || len(spills) > 0 {
			t.Errorf("%s left %v (%v)", word, spills, err)
		}
	}
}
