package sourcetest

import (
	"context"
	"slices"
	"strconv"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

// QueueHarness is what the conformance suite of queues needs of a broker.
type QueueHarness struct {
	// Open returns a new connection, which may be closed twice.
	Open func(t *testing.T) source.Queue
	// Queue creates a queue that holds messages with these values, and returns its name.
	Queue func(t *testing.T, values []string) string
	// Shuffles means that messages which were not acknowledged come again in any order.
	Shuffles bool
	// Unordered means that the queue has no order at all.
	Unordered bool
	// SmallBatches means that no batch has more than a few messages, so that a large backlog shows nothing more.
	SmallBatches bool
}

// OneGroup is a group's backlog as a plain queue, for [RunQueue].
type OneGroup struct {
	source.Grouped
	Group string
}

// Receive takes from the group's backlog.
func (q OneGroup) Receive(ctx context.Context, topic string, limit int) ([]spillway.Record, func(context.Context) error, error) {
	taken, err := q.Take(ctx, q.Group, topic, limit)
	return taken.Records, taken.Acknowledge, err
}

// many is the size of the large backlog. A broker may treat a batch of thousands otherwise than one of dozens.
const many = 5000

// RunQueue checks an adapter against what [source.Queue] promises.
func RunQueue(t *testing.T, h QueueHarness) {
	values := lo.Times(60, func(i int) string { return strconv.Itoa(i / 2) }) // Equal messages are still two messages.
	take := func(t *testing.T, q source.Queue, name string, n int) (got []string) {
		t.Helper()
		for len(got) < n {
			Await(t, "the messages", func() bool {
				limit := n - len(got)
				records, acknowledge, err := q.Receive(t.Context(), name, limit)
				require.NoError(t, err)
				require.LessOrEqual(t, len(records), limit)
				for _, r := range records {
					got = append(got, string(r.Value))
				}
				if len(records) > 0 {
					require.NoError(t, acknowledge(t.Context()))
				}
				return len(records) > 0
			})
		}
		return got
	}
	awaitCount := func(t *testing.T, q source.Queue, name string, want int) {
		t.Helper()
		Await(t, "a count of "+strconv.Itoa(want), func() bool {
			n, err := q.Waiting(t.Context(), name)
			require.NoError(t, err)
			return n == int64(want)
		})
	}
	t.Run("only acknowledged messages are gone, and the rest keep their order", func(t *testing.T) {
		name, first, second := h.Queue(t, values), h.Open(t), h.Open(t)
		awaitCount(t, first, name, len(values))
		head := take(t, first, name, 10)
		require.True(t, h.Unordered || slices.Equal(values[:10], head), "the first are %v", head)
		records, acknowledge, err := first.Receive(t.Context(), name, 20)
		require.NoError(t, err)
		require.NotEmpty(t, records)
		require.NoError(t, first.Close())
		require.Error(t, acknowledge(t.Context()))
		awaitCount(t, second, name, len(values)-10)
		if rest := take(t, second, name, len(values)-10); h.Shuffles || h.Unordered {
			require.ElementsMatch(t, values, append(head, rest...))
		} else {
			require.Equal(t, values[10:], rest)
		}
		require.NoError(t, second.Close())
		records, _, err = h.Open(t).Receive(t.Context(), name, 10)
		require.NoError(t, err)
		require.Empty(t, records)
	})
	t.Run("every acknowledgement of a large batch holds", func(t *testing.T) {
		many := lo.Ternary(h.SmallBatches, many/10, many)
		part := many * 3 / 5
		backlog := lo.Times(many, strconv.Itoa)
		name, first, second := h.Queue(t, backlog), h.Open(t), h.Open(t)
		awaitCount(t, first, name, many)
		got := take(t, first, name, part)
		require.NoError(t, first.Close()) // At once: an acknowledgement that has returned must not need the connection.
		awaitCount(t, second, name, many-part)
		got = append(got, take(t, second, name, many-part)...)
		require.NoError(t, second.Close())
		if h.Unordered {
			slices.Sort(got)
			slices.Sort(backlog)
		}
		require.True(t, slices.Equal(backlog, got), "not each message came once, and in order")
		third := h.Open(t)
		awaitCount(t, third, name, 0)
		records, _, err := third.Receive(t.Context(), name, many)
		require.NoError(t, err)
		require.Zero(t, len(records))
	})
	t.Run("an unknown queue is not created", func(t *testing.T) {
		q := h.Open(t)
		_, _, err := q.Receive(t.Context(), "nowhere", 1)
		require.ErrorAs(t, err, new(*source.UnknownTopicError))
		_, err = q.Waiting(t.Context(), "nowhere")
		require.ErrorAs(t, err, new(*source.UnknownTopicError))
	})
}
