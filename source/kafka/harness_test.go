package kafka

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func TestEmbeddedBroker(t *testing.T) { sourcetest.Run(t, broker{testserver.Embedded(t)}.harness()) }

// One broker serves all of these, since it takes longer to start than they take to run.
func TestRealKafka(t *testing.T) {
	t.Parallel()
	b := broker{testserver.NewKafka(t, testserver.KafkaOptions{Properties: map[string]string{
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"allow.everyone.if.no.acl.found": "true",
		"log.cleaner.backoff.ms":         "200",
	}})}
	t.Run("conformance", func(t *testing.T) { sourcetest.Run(t, b.harness()) })
	t.Run("codecs", b.testCodecs)
	t.Run("small fetch limit", b.testSmallFetchLimit)
	t.Run("pieces", b.testPieces)
	t.Run("one producer's transactions", b.testOneProducersTransactions)
	t.Run("compaction", b.testCompaction)
	t.Run("timestamps", b.testTimestamps)
	t.Run("shorter log", b.testShorterLog)
	t.Run("bad names", b.testBadNames)
	t.Run("members", b.testMembers)
	t.Run("streams group", b.testStreamsGroup)
	t.Run("groups that are not consumer groups", b.testOtherGroups)
	t.Run("offsets in a transaction", b.testOffsetsInTransaction)
	t.Run("rights", b.testRights)
	t.Run("local start", b.testLocalStart)
	t.Run("quota", b.testQuota)
	t.Run("crash", b.testCrash)
}

type broker struct{ *testserver.KafkaServer }

func (b broker) harness() sourcetest.Harness {
	return sourcetest.Harness{
		Open:  func(t *testing.T) source.Log { return b.open(t, Config{}) },
		Topic: func(t *testing.T, partitions int) string { return b.Topic(t, partitions, testserver.AnyRecords()) },
		Produce: func(t *testing.T, p spillway.Partition, records ...spillway.Record) {
			produce(t, b.producer(t), p, records...)
		},
		LargestValue: 10 << 20,
		AnyBytes:     true,
		Timestamps:   true,
		Expire: func(t *testing.T, p spillway.Partition, before int64) {
			var offsets kadm.Offsets
			offsets.AddOffset(p.Topic, p.Number, before, -1)
			deleted, err := b.Admin(t).DeleteRecords(t.Context(), offsets)
			require.NoError(t, errors.Join(err, deleted.Error()))
		},
		Recreate: func(t *testing.T, topic string) {
			_, err := b.Admin(t).DeleteTopic(t.Context(), topic)
			require.NoError(t, err)
			b.CreateTopic(t, topic, 1, nil)
		},
		Begin: func(t *testing.T, p spillway.Partition, records ...spillway.Record) func(bool) {
			client := b.transactor(t)
			require.NoError(t, client.BeginTransaction())
			produce(t, client, p, records...)
			return func(commit bool) {
				require.NoError(t, client.EndTransaction(t.Context(), kgo.TransactionEndTry(commit)))
			}
		},
		Join: func(t *testing.T, group, topic string) func() {
			return b.Client(t, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit()).Close
		},
	}
}

func (b broker) open(t *testing.T, config Config) *Source {
	t.Helper()
	config.Brokers = b.Addrs
	s, err := Open(t.Context(), config)
	return brokertest.Closing(t, s, err)
}

// producer makes as few batches as it can of what one call of produce is given.
func (b broker) producer(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	return b.Client(t, append([]kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing(),
		kgo.ProducerBatchMaxBytes(16 << 20), kgo.MaxBufferedRecords(1 << 20),
	}, opts...)...)
}

var transactors atomic.Int64

func (b broker) transactor(t *testing.T) *kgo.Client {
	return b.producer(t, kgo.TransactionalID(fmt.Sprint("transactor-", transactors.Add(1))))
}

func produce(t *testing.T, client *kgo.Client, p spillway.Partition, records ...spillway.Record) {
	t.Helper()
	first := kgo.AbortingFirstErrPromise(client)
	for _, r := range records {
		record := &kgo.Record{Topic: p.Topic, Partition: p.Number, Key: r.Key, Value: r.Value, Timestamp: r.Timestamp}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader(h))
		}
		client.Produce(t.Context(), record, first.Promise())
	}
	require.NoError(t, client.Flush(t.Context()))
	require.NoError(t, first.Err())
}

func (b broker) partition(t *testing.T, configs map[string]string) spillway.Partition {
	all := testserver.AnyRecords()
	maps.Copy(all, configs)
	return spillway.Partition{Topic: b.Topic(t, 1, all)}
}

// afterTransactions returns the partition once no transaction is open in it.
func afterTransactions(t *testing.T, s *Source, partition spillway.Partition) (p source.Partition) {
	t.Helper()
	sourcetest.Await(t, "transactions to end", func() bool {
		p = sourcetest.Extent(t, s, partition)
		return p.End == p.Written
	})
	return p
}

func discard(source.Batch) error { return nil }

// wantFinal fails the test unless err has the words, and invites no retry.
func wantFinal(t *testing.T, err error, words string) {
	t.Helper()
	assert.ErrorContains(t, err, words)
	assert.NotErrorIs(t, err, source.ErrUnavailable)
}
