package drain

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/kafka"
)

// backlog is a topic on a Kafka, and a group of the same name. It looks at them with a client of its own.
type backlog struct {
	*testing.T
	server *testserver.KafkaServer
	admin  *kadm.Client
	src    *kafka.Source
	name   string
}

func newBacklog(t *testing.T, server *testserver.KafkaServer, partitions int, configs map[string]string) *backlog {
	return &backlog{t, server, server.Admin(t), openKafka(t, server.Addr), server.Topic(t, partitions, configs)}
}

func openKafka(t *testing.T, address string) *kafka.Source {
	src, err := kafka.Open(t.Context(), kafka.Config{Connection: kafka.Connection{Brokers: []string{address}}, FetchMaxBytes: 64 << 10})
	check(t, err)
	t.Cleanup(func() { src.Close() })
	return src
}

func (b *backlog) producer(opts ...kgo.Opt) *kgo.Client {
	return b.server.Client(b.T, append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic(b.name), kgo.ProducerLinger(5*time.Millisecond))...)
}

func orders(partition int32, n int) (records []*kgo.Record) {
	for i := range n {
		records = append(records, &kgo.Record{Partition: partition, Key: fmt.Appendf(nil, "A%d", i%50), Value: fmt.Appendf(nil, `{"order":%d}`, i)})
	}
	return records
}

// produce returns the records as a drain should stage them.
func (b *backlog) produce(client *kgo.Client, records ...*kgo.Record) (want []spillway.Record) {
	b.Helper()
	check(b, client.ProduceSync(b.Context(), records...).FirstErr())
	for _, r := range records {
		record := spillway.Record{
			Topic: b.name, Partition: r.Partition, Offset: r.Offset, Timestamp: time.UnixMilli(r.Timestamp.UnixMilli()), Key: r.Key, Value: r.Value,
		}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, spillway.Header(h))
		}
		want = append(want, record)
	}
	return want
}

// commit moves the group in partitions 0, 1 and so on.
func (b *backlog) commit(at ...int64) {
	b.Helper()
	var offsets kadm.Offsets
	for p, offset := range at {
		offsets.AddOffset(b.name, int32(p), offset, -1)
	}
	storetest.Eventually(b.T, "the group takes a commit", func() bool { return b.admin.CommitAllOffsets(b.Context(), b.name, offsets) == nil })
}

func (b *backlog) wantOffsets(want ...int64) {
	b.Helper()
	offsets, err := b.admin.FetchOffsets(b.Context(), b.name)
	check(b, err)
	var got []int64
	for _, o := range offsets.Sorted() {
		got = append(got, o.At)
	}
	if !slices.Equal(got, want) {
		b.Fatalf("the group stands at %v, want %v", got, want)
	}
}

func (b *backlog) awaitEnd(partition int32, end int64) {
	b.Helper()
	storetest.Eventually(b.T, "the partition's stable end moves", func() bool {
		parts, err := b.src.Partitions(b.Context(), []string{b.name})
		return err == nil && parts[partition].End >= end
	})
}
