package drain

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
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
		q.waiting = q.waiting[n:]
		if q.onAck != nil {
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
		"--if-expired": {IfExpired: ExpiredClaim}, "--if-truncated": {IfTruncated: "claim"},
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

// sharedQueue has a consumer, which holds some messages until it leaves.
type sharedQueue struct {
	fakeQueue
	held []spillway.Record
	// looks is how many more counts see the consumer. It stays if that is negative.
	looks int
}

func (q *sharedQueue) Backlog(context.Context, string, []string) (map[spillway.Partition]source.Backlog, error) {
	if q.looks == 0 {
		q.waiting, q.held = slices.Concat(q.held, q.waiting), nil
	}
	q.looks--
	return map[spillway.Partition]source.Backlog{{Topic: "jobs"}: {Consumers: new(min(1, len(q.held)))}}, nil
}

func TestQueueIsTakenOnlyOnceTheApplicationHasLeft(t *testing.T) {
	q, st := &sharedQueue{looks: -1}, newStore(t)
	q.send(20)
	q.held, q.waiting = q.waiting[:5], q.waiting[5:]
	wantLedger(t, mustRun(t, q, st, Options{Topics: []string{"jobs"}, Wait: time.Millisecond}), BlockedLiveMembers, counts{})
	stop := func(context.Context) error { q.looks = 1; return nil } // It returns before the consumer has left.
	wantLedger(t, mustRun(t, q, st, Options{Stop: stop}), "", counts{spillway.Pending: 20})
	records, _ := contents(t, st, "jobs", spillway.Pending)
	for i, r := range records {
		if r.NativeID != strconv.Itoa(i) {
			t.Fatalf("record %d is %+v", i, r)
		}
	}
}

// refusingQueue takes only the acknowledgements that hears allows, by their number.
type refusingQueue struct {
	fakeQueue
	asked   int
	accepts func(n int) bool
}

func (q *refusingQueue) Receive(ctx context.Context, topic string, limit int) ([]spillway.Record, func(context.Context) error, error) {
	records, acknowledge, err := q.fakeQueue.Receive(ctx, topic, limit)
	return records, func(ctx context.Context) error {
		q.asked++
		if !q.accepts(q.asked) {
			return errCrash
		}
		return acknowledge(ctx)
	}, err
}

func TestFollowOutlivesOneLostAcknowledgementButNotTwoInARow(t *testing.T) {
	q := &refusingQueue{accepts: func(n int) bool { return n == 1 || n == 3 }}
	q.send(10)
	got, err := Run(t.Context(), q, newStore(t), Options{Topics: []string{"jobs"}, Follow: true, WriteBatch: 1})
	if !errors.Is(err, errCrash) || got.Added != 5 || got.Claimed != 2 {
		t.Errorf("added %d and claimed %d: %v", got.Added, got.Claimed, err)
	}
}

func TestAPartitionThatIsNotListed(t *testing.T) {
	listed := []source.Partition{{Partition: spillway.Partition{Topic: "jobs"}}, {Partition: spillway.Partition{Topic: "jobs", Number: 2000}}}
	_, err := choose(listed, []int32{1000})
	wantError(t, err, true, "no partition 1000")
	r := &logRun{run: &run{opts: Options{Topics: []string{"jobs"}}}}
	err = r.checkExtents([]*store.Partition{{Partition: spillway.Partition{Topic: "jobs", Number: 1000}}}, listed)
	wantError(t, err, false, "jobs:1000", "If its broker is down")
}
