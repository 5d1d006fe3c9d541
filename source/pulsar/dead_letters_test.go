package pulsar_test

import (
	"slices"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/sourcetest"
)

// The client makes the dead-letter topic, with no subscription.
func (b *broker) deadLetters(t *testing.T) {
	const topic, dead, total = "failing", "failing-app-DLQ", 30
	b.topic(t, topic, 2)
	consumer, err := b.client.Subscribe(client.ConsumerOptions{
		Topic: topic, SubscriptionName: group, Type: client.Shared, NackRedeliveryDelay: time.Millisecond, NackPrecisionBit: new(int64(0)),
		DLQ: &client.DLQPolicy{MaxDeliveries: 1, DeadLetterTopic: dead},
	})
	require.NoError(t, err)
	defer consumer.Close()
	var messages []*client.ProducerMessage
	for _, value := range numbers(total) {
		messages = append(messages, &client.ProducerMessage{Key: "k" + value[2:], Payload: []byte(value), Properties: map[string]string{"n": value}})
	}
	b.produce(t, topic, 1, messages...)
	describe := func(m client.Message) string {
		return m.Topic() + " " + m.Key() + " " + string(m.Payload()) + " " + m.Properties()["n"] + m.Properties()["REAL_TOPIC"]
	}
	var want []string
	for _, m := range receive(t, consumer, total) {
		want = append(want, describe(m))
		consumer.Nack(m)
	}
	sourcetest.Await(t, "the dead letters", func() bool { return b.stats(t, topic+"/partitioned-stats").MsgBacklog == 0 })

	sh, importing := b.shell(t), "dlq import -b pulsar://"+b.Addr+" -t "+dead
	require.Contains(t, sh.run(2, importing), "creates the group spillway")
	require.Equal(t, "[]", b.Admin(t, "GET", topics+dead+"/subscriptions", ""))
	require.Contains(t, sh.run(0, importing+" --yes"), "Imported 30 new dead letters")
	require.Contains(t, sh.run(0, "dlq import --yes --spill "+dead), "Imported 0 new dead letters")
	require.Equal(t, []string{"30 dead-lettered from topic failing: it was delivered too often, and Pulsar records no error"}, sh.Causes())
	require.Contains(t, sh.run(0, "dlq list"), "--to origin")

	sh.run(0, "dlq redrive --all --to origin")
	var got []string
	for _, m := range receive(t, consumer, total) {
		got = append(got, describe(m))
	}
	require.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
}
