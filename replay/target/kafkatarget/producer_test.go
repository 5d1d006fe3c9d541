package kafkatarget_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source/kafka"
)

func (b broker) configured(t *testing.T, topic string, settings map[string]string) *kafkatarget.Target {
	conn, err := kafkatarget.Configure(kafka.Connection{Brokers: b.Addrs, SettingsFile: "hub.properties"}, settings)
	require.NoError(t, err)
	return newTarget(t, conn, topic)
}

// Kafka unpacks each batch to check it, and keeps it as it came.
func (b broker) testCompression(t *testing.T) {
	for name, codec := range map[string]uint8{"none": 0, "GZIP": 1, "snappy ": 2, "": 3, "zstd": 4} {
		topic, records := b.Topic(t, 1, nil), sourcetest.Numbered("a", 3)
		records[1].Value = noise(100 << 10)
		deliver(t, b.configured(t, topic, map[string]string{"compression.type": name}), deliveries(records))
		sourcetest.Same(t, b.read(t, topic), records)
		assert.Equal(t, codec, b.Client(t, kgo.ConsumeTopics(topic)).PollFetches(t.Context()).Records()[0].Attrs.CompressionType(), name)
	}
}

// strict is an embedded broker that gives each request's size to refuse. It answers with the error, or hangs up on errHangUp.
func strict(t *testing.T, refuse func(size int) error) broker {
	b := broker{testserver.Embedded(t)}
	b.Cluster.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		b.Cluster.KeepControl()
		err := refuse(len(kmsg.NewRequestFormatter(kmsg.FormatterClientID("spillway")).AppendRequest(nil, r, 0)))
		code, ok := errors.AsType[*kerr.Error](err)
		if !ok {
			return nil, err, err != nil
		}
		asked := r.(*kmsg.ProduceRequest).Topics[0]
		resp := r.ResponseKind().(*kmsg.ProduceResponse)
		resp.Topics = []kmsg.ProduceResponseTopic{{Topic: asked.Topic}}
		for _, p := range asked.Partitions {
			resp.Topics[0].Partitions = append(resp.Topics[0].Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: code.Code})
		}
		return resp, nil, true
	})
	return b
}

var errHangUp = errors.New("hang up")

func over(limit int, err error) func(int) error {
	return func(size int) error {
		if size > limit {
			return err
		}
		return nil
	}
}

func keyed(n, size int) []*target.Delivery {
	records := sourcetest.Numbered("a", n)
	for i := range records {
		records[i].Key, records[i].Value = fmt.Append(nil, i), noise(size+i)
	}
	return deliveries(records)
}

func TestRefusedCompressionBlamesNoRecord(t *testing.T) {
	for _, code := range []error{kerr.UnsupportedForMessageFormat, kerr.UnsupportedCompressionType} {
		b := strict(t, over(0, code))
		err := b.configured(t, b.Topic(t, 1, nil), nil).Deliver(t.Context(), new(target.Delivery))
		brokertest.RequireClass(t, spillway.Misconfigured, err, "compressed with lz4")
		assert.ErrorContains(t, err, "Set compression.type=none in hub.properties")
	}
}

func TestBrokerThatHangsUpOnLargeRequests(t *testing.T) {
	t.Parallel()
	b := strict(t, over(1_046_528, errHangUp))
	topic, batch := b.Topic(t, 8, nil), keyed(100, 30_000)
	to := b.configured(t, topic, nil)
	const advice = "set max.request.size=1000000, or the broker's own limit, in hub.properties"
	sourcetest.Await(t, "a warning", func() bool {
		for _, err := range to.DeliverBatch(t.Context(), batch) {
			brokertest.RequireClass(t, spillway.Unavailable, err, advice)
		}
		return strings.Contains(strings.Join(to.Warnings(), ""), advice)
	})
	deliver(t, b.configured(t, topic, map[string]string{"max.request.size": "1000000"}), batch)
	assert.Len(t, b.read(t, topic), len(batch))
}

func TestNoRequestExceedsTheSetting(t *testing.T) {
	var largest atomic.Int64
	b := strict(t, func(size int) error { largest.Store(max(largest.Load(), int64(size))); return nil })
	topic := b.Topic(t, 40, nil)
	batch := append(keyed(600, 1), keyed(300, 4700)...) // Their sizes cross the limit byte by byte.
	refused := 0
	for _, err := range b.configured(t, topic, map[string]string{"message.max.bytes": "5000", "compression.codec": "none"}).DeliverBatch(t.Context(), batch) {
		if err != nil {
			refused++
			brokertest.RequireClass(t, spillway.Rejected, err, "too large for max.request.size, which is 5000")
		}
	}
	assert.Len(t, b.read(t, topic), len(batch)-refused)
	assert.Less(t, refused, 300)
	assert.InDelta(t, 4975, largest.Load(), 25)
}

func TestRecordIsNotBlamedForTheSizeOfItsRequest(t *testing.T) {
	b := strict(t, over(1_000_000, kerr.MessageTooLarge))
	topic, batch := b.Topic(t, 8, nil), keyed(10, 400_000)
	to := b.configured(t, topic, nil)
	deliver(t, to, batch)
	assert.Len(t, b.read(t, topic), len(batch))
	assert.Contains(t, strings.Join(to.Warnings(), ""), "set max.request.size=1000000")
}

func TestBadProducerSettings(t *testing.T) {
	for _, c := range [][3]string{
		{"compression.type", "brotli", "must be none, gzip"}, {"max.request.size", "1MB", "a number of bytes"},
		{"max.request.size", "0", "a number of bytes"}, {"max.request.size", "100", "no room"},
	} {
		_, err := kafkatarget.Configure(kafka.Connection{}, map[string]string{c[0]: c[1]})
		assert.ErrorContains(t, err, c[2])
	}
}
