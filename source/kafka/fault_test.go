package kafka

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
)

func (b broker) testCrash(t *testing.T) {
	s, partition := b.open(t, Config{}), b.partition(t, nil)
	produced := sourcetest.Numbered("a", 10)
	client := b.producer(t)
	produce(t, client, partition, produced...)
	client.Close()
	p := sourcetest.Extent(t, s, partition)
	sourcetest.Expect(t, s, p, spillway.Range{To: 5}, produced[:5])

	b.Kill(t, 0)
	patience := s.retryFor
	s.retryFor = 0
	rest, end := spillway.Range{From: 5, To: 10}, map[spillway.Partition]int64{partition: 10}
	_, errPartitions := s.Partitions(t.Context(), []string{p.Topic})
	_, errGroup := s.Group(t.Context(), p.Topic)
	for _, err := range []error{errPartitions, errGroup, s.Fetch(t.Context(), p, rest, discard), s.Commit(t.Context(), p.Topic, end)} {
		assert.ErrorIs(t, err, source.ErrUnavailable)
	}

	b.Start(t, 0)
	s.retryFor = patience
	sourcetest.Expect(t, s, p, rest, produced[5:])
	require.NoError(t, s.Commit(t.Context(), p.Topic, end))
}

func TestLeaderAndCoordinatorMove(t *testing.T) {
	b := broker{testserver.Embedded(t, kfake.NumBrokers(3))}
	s, partition := b.open(t, Config{}), b.partition(t, nil)
	produced := sourcetest.Numbered("a", 6)
	produce(t, b.producer(t), partition, produced...)
	p := sourcetest.Extent(t, s, partition)
	for i := range int64(6) {
		leader := b.Cluster.LeaderFor(p.Topic, 0)
		if i == 4 {
			require.NoError(t, b.Cluster.RemoveNode(leader))
		} else if i < 4 {
			require.NoError(t, b.Cluster.MoveTopicPartition(p.Topic, 0, (leader+1)%3))
		}
		b.Cluster.RehashCoordinators()
		sourcetest.Expect(t, s, p, spillway.Range{From: i, To: i + 1}, produced[i:i+1])
		want := map[spillway.Partition]int64{partition: i + 1}
		require.NoError(t, s.Commit(t.Context(), "app", want))
		require.Equal(t, want, group(t, s, "app").Offsets)
	}
}

// answerFetch makes the embedded broker answer the next fetch without records.
func answerFetch(b broker, change func(kmsg.FetchRequestTopicPartition, *kmsg.FetchResponseTopicPartition)) {
	b.Cluster.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		topic := r.(*kmsg.FetchRequest).Topics[0]
		answer := kmsg.NewFetchResponseTopicPartition()
		answer.HighWatermark, answer.LastStableOffset = 10, 10
		change(topic.Partitions[0], &answer)
		resp := r.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{answer}}}
		return resp, nil, true
	})
}

func TestAnswersWithoutRecords(t *testing.T) {
	b := broker{testserver.Embedded(t)}
	s, partition := b.open(t, Config{}), b.partition(t, nil)
	produced := sourcetest.Numbered("a", 10)
	produce(t, b.producer(t), partition, produced...)
	p := sourcetest.Extent(t, s, partition)

	// Neither slow storage nor a new leader's lagging watermark is a gap, or a truncation.
	answerFetch(b, func(kmsg.FetchRequestTopicPartition, *kmsg.FetchResponseTopicPartition) {})
	answerFetch(b, func(_ kmsg.FetchRequestTopicPartition, a *kmsg.FetchResponseTopicPartition) { a.HighWatermark = 2 })
	sourcetest.Expect(t, s, p, spillway.Range{To: 5}, produced[:5])

	// The log was cut back to offset 3, and has grown again.
	answerFetch(b, func(asked kmsg.FetchRequestTopicPartition, a *kmsg.FetchResponseTopicPartition) {
		a.DivergingEpoch.Epoch, a.DivergingEpoch.EndOffset = asked.LastFetchedEpoch, 3
	})
	wantFinal(t, s.Fetch(t.Context(), p, spillway.Range{From: 5, To: 10}, discard), "truncated to offset 3")
}

func TestBrokerWithoutTopicIDs(t *testing.T) {
	h := broker{testserver.Embedded(t, kfake.MaxVersions(kversion.V2_7_0()))}.harness()
	h.Recreate = nil
	sourcetest.Run(t, h)
}

type plainLogin struct{}

func (plainLogin) Name() string { return "PLAIN" }

func (plainLogin) Start(context.Context, string) ([]byte, func([]byte) ([]byte, bool, error), error) {
	return []byte("\x00user\x00pass"), func([]byte) ([]byte, bool, error) { return nil, true, nil }, nil
}

// A broker answers so when a connection renews its login twice in a second.
func TestLoginRenewedTooSoon(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "pass"))
	require.NoError(t, err)
	defer cluster.Close()
	s, err := Open(t.Context(), Config{Connection: Connection{Brokers: cluster.ListenAddrs(), SASL: plainLogin{}}})
	require.NoError(t, err)
	defer s.Close()
	var refused atomic.Bool
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		resp := r.ResponseKind().(*kmsg.SASLHandshakeResponse)
		resp.ErrorCode = kerr.IllegalSaslState.Code
		refused.Store(true)
		return resp, nil, true
	})
	if parts, err := s.Partitions(t.Context(), []string{"orders"}); len(parts) != 1 || !refused.Load() {
		t.Errorf("got %v, %v; refused once: %t", parts, err, refused.Load())
	}
}
