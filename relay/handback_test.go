package relay_test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
)

// backlog returns a broker at which so many orders wait for group order-service.
func backlog(t *testing.T, n int64) *kafka.Source {
	src, _ := backlogIn(t, n)
	return src
}

func backlogIn(t *testing.T, n int64) (*kafka.Source, *orders.Topic) {
	k := testserver.Embedded(t)
	topic := orders.Topic{Connection: kafka.Connection{Brokers: k.Addrs}, Name: k.Topic(t, 2, nil), Orders: orders.NewGenerator(orders.Spec{})}
	require.NoError(t, topic.Consume(t.Context(), 0, "order-service", orders.NewInventory()))
	require.NoError(t, topic.Produce(t.Context(), n, nil))
	src, err := kafka.Open(t.Context(), kafka.Config{Connection: topic.Connection})
	require.NoError(t, err)
	t.Cleanup(func() { src.Close() })
	return src, &topic
}

// failingOver is a broker that fails so many reads of a group.
type failingOver struct {
	*kafka.Source
	failures atomic.Int32
}

func (f *failingOver) Group(ctx context.Context, name string) (source.Group, error) {
	if f.failures.Add(-1) >= 0 {
		return source.Group{}, source.ErrUnavailable
	}
	return f.Source.Group(ctx, name)
}

func TestAHandBackRidesOutAFailoverBetweenRounds(t *testing.T) {
	t.Parallel()
	src := &failingOver{Source: backlog(t, 1)}
	slow := target.Func(func(context.Context, *target.Delivery) error {
		time.Sleep(5100 * time.Millisecond) // A shorter round would be the last.
		src.failures.Store(2)
		return nil
	})
	result, err := relay.Run(t.Context(), src, storetest.SQLite(t).Open(t), slow, relay.Options{Drain: drain.Options{Group: "order-service"}, HandBack: true})
	if err != nil || !result.HandedBack || result.Drain.Claimed != 1 || src.failures.Load() >= 0 {
		t.Fatalf("%v, with %d failures to go: %+v", err, src.failures.Load(), result)
	}
}

func TestAHandBackDeliversFreshRecordsBeforeItsBacklog(t *testing.T) {
	t.Parallel()
	src, topic := backlogIn(t, 3000)
	var calls, freshAt atomic.Int64
	to := target.Func(func(_ context.Context, d *target.Delivery) error {
		if n := calls.Add(1); bytes.Contains(d.Value, []byte("ORD-00003000")) {
			freshAt.Store(n)
		} else if n == 20 {
			assert.NoError(t, topic.Produce(t.Context(), 1, nil))
		} else if freshAt.Load() == 0 { // At this pace the backlog would take a minute.
			time.Sleep(20 * time.Millisecond)
		}
		return nil
	})
	result, err := relay.Run(t.Context(), src, storetest.SQLite(t).Open(t), to, relay.Options{
		Drain: drain.Options{Group: "order-service"}, HandBack: true,
		Replay: replay.Options{Workers: 1, Priorities: replay.Priorities{FreshFirst: new(true)}},
	})
	if err != nil || !result.HandedBack || calls.Load() != 3001 || freshAt.Load() == 0 || freshAt.Load() > 2500 {
		t.Fatalf("%v, with the fresh record as call %d of %d: %+v", err, freshAt.Load(), calls.Load(), result)
	}
}
