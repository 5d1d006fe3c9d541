//go:build unix

package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
)

// scene is a topic and a group on real Kafka, with live producers and consumers that last as long as the test.
type scene struct {
	*shell
	kafka        *testserver.KafkaServer
	admin        *kadm.Client
	producer     *kgo.Client
	topic, group string
	width        int32
	sent         atomic.Int64
	running      sync.WaitGroup
}

// newScene starts the group at offset 0 of each partition.
func newScene(t *testing.T, k *testserver.KafkaServer, width int32, configs map[string]string) *scene {
	s := &scene{shell: newShell(t), kafka: k, admin: k.Admin(t), topic: k.Topic(t, int(width), configs), width: width}
	s.group = s.topic + "-service"
	s.producer = s.newProducer()
	t.Cleanup(s.running.Wait)
	s.commit(make([]int64, width)...)
	return s
}

func (s *scene) newProducer(opts ...kgo.Opt) *kgo.Client {
	return s.kafka.Client(s.t, append(opts, kgo.DefaultProduceTopic(s.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()))...)
}

// commit sets the offsets of the first partitions. A negative one is left out.
func (s *scene) commit(at ...int64) {
	var offsets kadm.Offsets
	for p, offset := range at {
		if offset >= 0 {
			offsets.AddOffset(s.topic, int32(p), offset, -1)
		}
	}
	must(s.t, s.admin.CommitAllOffsets(s.t.Context(), s.group, offsets))
}

// records returns n different records, spread evenly over the partitions, each as change leaves it.
func (s *scene) records(n int, change func(i int, r *kgo.Record)) []*kgo.Record {
	records := make([]*kgo.Record, n)
	for i := range records {
		number := s.sent.Add(1) - 1
		records[i] = &kgo.Record{Partition: int32(number % int64(s.width)), Key: fmt.Appendf(nil, "key-%d", number), Value: fmt.Appendf(nil, `{"order":%d}`, number)}
		if change != nil {
			change(i, records[i])
		}
	}
	return records
}

func (s *scene) produce(n int, change func(i int, r *kgo.Record)) {
	must(s.t, s.producer.ProduceSync(s.t.Context(), s.records(n, change)...).FirstErr())
}

// aged dates records so long ago.
func aged(age time.Duration) func(int, *kgo.Record) {
	at := time.Now().Add(-age)
	return func(_ int, r *kgo.Record) { r.Timestamp = at }
}

// stream produces so many records a second, by the clock, so that a loaded machine does not lower the rate.
func (s *scene) stream(rate float64) {
	start, ctx := time.Now(), s.t.Context()
	s.running.Go(func() {
		for sent := 0; pause(ctx, 100*time.Millisecond); {
			due := int(time.Since(start).Seconds()*rate) - sent
			s.producer.ProduceSync(ctx, s.records(due, nil)...) // It fails only as the test ends.
			sent += due
		}
	})
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func (s *scene) member(opts ...kgo.Opt) []kgo.Opt {
	return slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(s.kafka.Addrs...), kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.topic), kgo.Balancers(kgo.RangeBalancer()),
		kgo.HeartbeatInterval(500 * time.Millisecond), kgo.FetchMaxWait(500 * time.Millisecond), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	}, opts)
}

// consume starts a member that takes as long over a record as cost says. It commits every 5 s unless opts say otherwise.
func (s *scene) consume(cost func(*kgo.Record) time.Duration, opts ...kgo.Opt) {
	client, ctx := s.kafka.Client(s.t, s.member(append(opts, kgo.AutoCommitMarks())...)...), s.t.Context()
	s.running.Go(func() {
		for ctx.Err() == nil {
			for r := range client.PollRecords(ctx, 20).RecordsAll() {
				if d := cost(r); d == 0 || pause(ctx, d) {
					client.MarkCommitRecords(r)
				}
			}
		}
	})
}

func taking(d time.Duration) func(*kgo.Record) time.Duration {
	return func(*kgo.Record) time.Duration { return d }
}

// members starts n members that commit each second, and waits until they have shared out the partitions.
func (s *scene) members(n int, cost func(*kgo.Record) time.Duration) {
	for range n {
		s.consume(cost, kgo.AutoCommitInterval(time.Second))
	}
	s.awaitMembers(n)
}

func (s *scene) awaitMembers(n int) {
	eventually(s.t, "the group to settle", func() bool {
		time.Sleep(200 * time.Millisecond)
		groups, err := s.admin.DescribeGroups(s.t.Context(), s.group)
		g := groups[s.group]
		return err == nil && g.State == "Stable" && len(g.Members) == n && len(g.AssignedPartitions()[s.topic]) == int(s.width)
	})
}

// transaction writes n records in a transaction, which it leaves open.
func (s *scene) transaction(id string, n int) *kgo.Client {
	client := s.newProducer(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
	must(s.t, client.BeginTransaction())
	must(s.t, client.ProduceSync(s.t.Context(), s.records(n, nil)...).FirstErr())
	return client
}

func (s *scene) args(command string, more ...string) []string {
	return append([]string{command, "-b", s.kafka.Addr, "-g", s.group}, more...)
}

// sideBySide runs subtests all at once, whatever the limit on parallel tests: they mostly wait.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}
