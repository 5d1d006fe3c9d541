package kafkatarget_test

import (
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source/kafka"
)

func (b broker) writers(t *testing.T, topic string) (writer func(epoch int16) target.Writer, batch func(prefix string) []*target.Delivery) {
	group, err := kafkatarget.NewGroup(kafka.Connection{Brokers: b.Addrs}, topic, "readers")
	require.NoError(t, err)
	t.Cleanup(func() { group.Close() })
	id, err := group.NewWriterID(t.Context())
	require.NoError(t, err)
	return func(epoch int16) target.Writer { return group.Writer(id, epoch) }, func(prefix string) []*target.Delivery {
		batch := deliveries(sourcetest.Numbered(prefix, 2))
		for _, d := range batch {
			d.To, d.IdempotencyKey = &spillway.Partition{Topic: topic}, string(d.Value)
		}
		return batch
	}
}

func TestTheBrokerRefusesAWriterAfterItsSuccessor(t *testing.T) {
	t.Parallel()
	b := broker{testserver.Kafka(t)}
	topic := b.Topic(t, 1, nil)
	writer, batch := b.writers(t, topic)
	old := writer(1)
	for i, w := range []target.Writer{old, old, writer(2)} {
		offsets, errs := w.Append(t.Context(), batch("in turn"))
		require.NoError(t, errors.Join(errs...))
		require.Equal(t, []int64{int64(2 * i), int64(2*i + 1)}, offsets)
	}
	_, errs := old.Append(t.Context(), batch("late"))
	require.ErrorIs(t, errs[0], target.ErrFenced)
	assert.Len(t, b.read(t, topic), 6)
}

// The broker would take the second batch for a repeat of the first, since it has the same length.
func TestABatchWithoutAnAnswerIsSettledBeforeTheNext(t *testing.T) {
	t.Parallel()
	b := broker{testserver.Embedded(t)}
	topic := b.Topic(t, 1, nil)
	writer, batch := b.writers(t, topic)
	w, first, client := writer(1), batch("first"), b.Client(t)
	id := b.Cluster.TopicInfo(topic).TopicID
	var passing atomic.Bool
	b.Cluster.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		if passing.Swap(true) {
			return nil, nil, false
		}
		req := *r.(*kmsg.ProduceRequest)
		req.Topics[0].TopicID = id
		b.Cluster.SleepControl(func() {
			_, err := client.SeedBrokers()[0].Request(t.Context(), &req)
			assert.NoError(t, err)
		})
		return nil, io.EOF, true
	})
	_, errs := w.Append(t.Context(), first)
	brokertest.RequireClass(t, spillway.Unavailable, errs[0], topic)
	require.Len(t, b.read(t, topic), 2, "it has landed all the same")

	offsets, errs := w.Append(t.Context(), batch("second"))
	require.NoError(t, errors.Join(errs...))
	assert.Equal(t, []int64{2, 3}, offsets)
	offsets, errs = w.Append(t.Context(), batch("first")) // As when it has been read again.
	require.NoError(t, errors.Join(errs...))
	assert.Equal(t, []int64{0, 1}, offsets)
	assert.Len(t, b.read(t, topic), 4)
}
