package drain

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

// countedQueue says what a broker can say of a queue.
type countedQueue struct {
	fakeQueue
	backlog   source.Backlog
	retention time.Duration
	expires   bool
	broken    bool
	secretive bool
}

func (q *countedQueue) Backlog(context.Context, string, []string) (map[spillway.Partition]source.Backlog, error) {
	if q.broken {
		return nil, errors.New("no right to count")
	}
	return map[spillway.Partition]source.Backlog{{Topic: "jobs"}: q.backlog}, nil
}

func (q *countedQueue) Retention(context.Context, []string) (map[string]source.Retention, error) {
	if q.secretive {
		return nil, errors.New("no management API")
	}
	return map[string]source.Retention{"jobs": {Time: q.retention, Bytes: -1}}, nil
}

func (q *countedQueue) Expires(*spillway.Record) bool { return q.expires }

// onAcknowledgement calls fn after the nth.
func (q *countedQueue) onAcknowledgement(n int, fn func()) {
	q.onAck = func() {
		n--
		if n == 0 {
			fn()
		}
	}
}

func (q *countedQueue) drop() { q.waiting = q.waiting[2000:] }

func TestQueueCountsAreCompared(t *testing.T) {
	for name, test := range map[string]struct {
		before, during func(*countedQueue)
		verdict, words string
	}{
		"nothing else happens": {nil, func(*countedQueue) {}, CountsAgree, ""},
		"messages vanish":      {nil, (*countedQueue).drop, CountsMissing, "5,000 messages in jobs before the drain and 0 after it, and the drain took 3,000: 2,000 left it without being staged"},
		"a consumer is live":   {func(q *countedQueue) { q.backlog.Consumers = new(1) }, (*countedQueue).drop, CountsFewer, "Others were consuming"},
		"a consumer comes":     {nil, func(q *countedQueue) { q.backlog.Consumers = new(1); q.drop() }, CountsFewer, "Others were consuming"},
		"the queue has a TTL":  {func(q *countedQueue) { q.retention = time.Hour }, (*countedQueue).drop, CountsFewer, "may have expired"},
		"messages have a TTL":  {func(q *countedQueue) { q.expires = true }, (*countedQueue).drop, CountsFewer, "may have expired"},
		"the TTL is far off": {
			func(q *countedQueue) { q.retention, q.backlog.Oldest = time.Hour, time.Now() }, (*countedQueue).drop, CountsMissing, "no time to live explains it",
		},
		"the TTL is not told":  {func(q *countedQueue) { q.secretive = true }, (*countedQueue).drop, CountsMissing, "If the queue has a time to live, which could not be read, they may have expired"},
		"counts are estimates": {func(q *countedQueue) { q.backlog.Estimated = true }, (*countedQueue).drop, CountsApproximate, "difference of 2,000 proves neither"},
		"more is left":         {nil, func(q *countedQueue) { q.send(2820) }, CountsMore, "2,820 more than before. Either those arrived"},
		"producers are counted": {
			func(q *countedQueue) { q.backlog.Produced = new(int64(7)) }, func(q *countedQueue) { q.send(2820); q.backlog.Produced = new(int64(2827)) }, CountsAgree, "",
		},
		"the last count fails": {nil, func(q *countedQueue) { q.broken = true }, CountsUnknown, "was not counted (no right to count)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := &countedQueue{retention: -1}
			q.send(5000)
			if test.before != nil {
				test.before(q)
			}
			q.onAcknowledgement(2, func() { test.during(q) })
			got := mustRun(t, q, newStore(t), Options{Topics: []string{"jobs"}})
			require.Len(t, got.Counts, 1)
			c := got.Counts[0]
			require.Equal(t, test.verdict, c.Verdict, c.Detail)
			require.Contains(t, c.Detail, test.words)
			require.Equal(t, []int64{5000, got.Added}, []int64{*c.Before, c.Taken})
			if test.verdict == CountsUnknown {
				require.Nil(t, c.After)
			} else {
				require.EqualValues(t, len(q.waiting), *c.After)
			}
			require.Equal(t, test.verdict == CountsMissing, len(got.Gaps) > 0, "only a loss is a gap")
			require.Empty(t, got.Blocked)
		})
	}
}

func TestFollowTellsOfMissingMessagesBeforeNewOnesHideThem(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	q := &countedQueue{retention: -1}
	q.send(5000)
	q.onAcknowledgement(2, q.drop)
	got, err := Run(ctx, q, newStore(t), Options{Topics: []string{"jobs"}, Follow: true, Notify: func(said string) {
		if strings.Contains(said, "without being staged") {
			q.send(3000)
			q.onAcknowledgement(1, cancel)
		}
	}})
	require.ErrorIs(t, err, context.Canceled)
	require.Len(t, got.Gaps, 1)
	require.Equal(t, CountsMissing, got.Counts[0].Verdict)
}

func TestWhatTheApplicationTakesBeforeItStopsIsNotMissing(t *testing.T) {
	q := &countedQueue{retention: -1, backlog: source.Backlog{Consumers: new(1)}}
	q.send(5000)
	got := mustRun(t, q, newStore(t), Options{Topics: []string{"jobs"}, Stop: func(context.Context) error {
		q.backlog.Consumers = new(0)
		q.drop()
		return nil
	}})
	require.Equal(t, []Count{{Topic: "jobs", Before: new(int64(3000)), After: new(int64(0)), Taken: 3000, Verdict: CountsAgree}}, got.Counts)
}
