package pulsar_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/clitest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/pulsar"
)

const (
	group  = "app"
	topics = "persistent/public/default/"
)

type broker struct {
	*testserver.PulsarServer
	client client.Client
}

func TestPulsar(t *testing.T) {
	b := &broker{PulsarServer: testserver.Pulsar(t, "acknowledgmentAtBatchIndexLevelEnabled=true")}
	var err error
	b.client, err = client.NewClient(client.ClientOptions{
		URL: "pulsar://" + b.Addr, Authentication: client.NewAuthenticationToken(b.Token(testserver.PulsarAdmin)),
		Logger: log.DefaultNopLogger(), OperationTimeout: 2 * time.Minute,
	})
	require.NoError(t, err)
	t.Cleanup(b.client.Close)
	t.Run("conformance", b.conformance)
	t.Run("types", b.types)
	t.Run("order", b.order)
	t.Run("holes", b.holes)
	t.Run("comeback", b.comeback)
	t.Run("moved", b.moved)
	t.Run("unloaded", b.unloaded)
	t.Run("shapes", b.shapes)
	t.Run("encrypted", b.encrypted)
	t.Run("delayed", b.delayed)
	t.Run("overdue", b.overdue)
	t.Run("relay", b.relay)
	t.Run("diagnose", b.diagnose)
	t.Run("refusals", b.refusals)
	t.Run("unsubscribed", b.unsubscribed)
	t.Run("readers", b.readers)
	t.Run("expiring", b.expiring)
	t.Run("deduplicated", b.deduplicated)
	t.Run("redeliveries", b.redeliveries)
	t.Run("evolved", b.evolved)
	t.Run("unversioned", b.unversioned)
	t.Run("keys", b.keys)
	t.Run("aliases", b.aliases)
	t.Run("dead letters", b.deadLetters)
	t.Run("security", b.security)
	t.Run("incident", b.incident)
}

func (b *broker) connection() pulsar.Connection {
	return pulsar.Connection{Servers: []string{b.Addr}, Admin: "http://" + b.Web, Token: b.Token(testserver.PulsarAdmin)}
}

func (b *broker) open(t *testing.T) *pulsar.Source {
	src, err := pulsar.Open(t.Context(), b.connection())
	return brokertest.Closing(t, src, err)
}

// topic creates one with the subscription.
func (b *broker) topic(t *testing.T, name string, partitions int) {
	if partitions > 0 {
		b.Admin(t, "PUT", topics+name+"/partitions", fmt.Sprint(partitions))
	} else {
		b.Admin(t, "PUT", topics+name, "")
	}
	b.Admin(t, "PUT", topics+name+"/subscription/"+group, "")
}

// produce sends the messages in batches of a size, or one by one.
func (b *broker) produce(t *testing.T, topic string, batch uint, messages ...*client.ProducerMessage) {
	b.produceWith(t, client.ProducerOptions{
		Topic: topic, DisableBatching: batch == 1, EnableChunking: batch == 1, BatchingMaxMessages: batch, BatchingMaxPublishDelay: time.Hour,
	}, messages...)
}

func (b *broker) produceWith(t *testing.T, o client.ProducerOptions, messages ...*client.ProducerMessage) {
	o.SendTimeout, o.MaxPendingMessages = 2*time.Minute, 20_000
	producer, err := b.client.CreateProducer(o)
	require.NoError(t, err)
	defer producer.Close()
	var sent sync.WaitGroup
	sent.Add(len(messages))
	for _, m := range messages {
		producer.SendAsync(t.Context(), m, func(_ client.MessageID, _ *client.ProducerMessage, err error) {
			assert.NoError(t, err)
			sent.Done()
		})
	}
	require.NoError(t, producer.FlushWithCtx(t.Context()))
	sent.Wait()
}

// numbers returns n values that sort as they count.
func numbers(n int) (values []string) {
	for i := range n {
		values = append(values, fmt.Sprintf("%03d", i))
	}
	return values
}

func ofOneKey(values ...string) (messages []*client.ProducerMessage) {
	for _, value := range values {
		messages = append(messages, &client.ProducerMessage{Key: "hot", Payload: []byte(value)})
	}
	return messages
}

func (b *broker) subscribe(t *testing.T, topic string, kind client.SubscriptionType) client.Consumer {
	consumer, err := b.client.Subscribe(client.ConsumerOptions{
		Topic: topic, SubscriptionName: group, Name: "worker", Type: kind, AckWithResponse: true, EnableBatchIndexAcknowledgment: true,
	})
	require.NoError(t, err)
	t.Cleanup(consumer.Close)
	return consumer
}

func receive(t *testing.T, consumer client.Consumer, n int) (messages []client.Message) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for range n {
		m, err := consumer.Receive(ctx)
		require.NoError(t, err)
		messages = append(messages, m)
	}
	return messages
}

type subscription struct {
	Type       string
	MsgBacklog int
	Consumers  []struct{ BlockedConsumerOnUnackedMsgs bool }
}

// stats is the broker's own word, from the path stats or partitioned-stats.
func (b *broker) stats(t *testing.T, path string) subscription {
	var stats struct{ Subscriptions map[string]subscription }
	require.NoError(t, json.Unmarshal([]byte(b.Admin(t, "GET", topics+path+"?getPreciseBacklog=true", "")), &stats))
	require.Contains(t, stats.Subscriptions, group)
	return stats.Subscriptions[group]
}

// stop returns once the broker knows that the consumer has left.
func (b *broker) stop(t *testing.T, consumer client.Consumer, statsPath string) {
	consumer.Close()
	sourcetest.Await(t, "the consumer to leave", func() bool { return len(b.stats(t, statsPath).Consumers) == 0 })
}

func of(topic string) drain.Options { return drain.Options{Group: group, Topics: []string{topic}} }

// shell takes each command as one line.
type shell struct{ *clitest.Shell }

func (b *broker) shell(t *testing.T) shell {
	const startOfAnyToken = "eyJ"
	return shell{clitest.New(t, startOfAnyToken, "SPILLWAY_PULSAR_ADMIN=http://"+b.Web, "SPILLWAY_PULSAR_TOKEN="+b.Token(testserver.PulsarAdmin))}
}

func (s shell) command(line string) *exec.Cmd { return s.Command(strings.Fields(line)...) }

func (s shell) run(code int, line string) string { return s.Unwrapped(code, strings.Fields(line)...) }
