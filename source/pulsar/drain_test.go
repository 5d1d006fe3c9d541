package pulsar_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/relaytest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/source"
)

func (b *broker) conformance(t *testing.T) {
	sourcetest.RunQueue(t, sourcetest.QueueHarness{
		Open: func(t *testing.T) source.Queue { return sourcetest.OneGroup{Grouped: b.open(t), Group: group} },
		Queue: func(t *testing.T, values []string) string {
			name := rand.Text()
			b.topic(t, name, 0)
			b.produce(t, name, 1, ofOneKey(values...)...)
			return name
		},
	})
}

// types leaves each type of subscription to a live consumer, drains it once that has stopped, and hands it back.
func (b *broker) types(t *testing.T) {
	for name, kind := range map[string]client.SubscriptionType{
		"Exclusive": client.Exclusive, "Failover": client.Failover, "Shared": client.Shared, "Key_Shared": client.KeyShared,
	} {
		t.Run(name, func(t *testing.T) {
			b.topic(t, name, 0)
			b.produce(t, name, 10, ofOneKey(numbers(200)...)...)
			app := b.subscribe(t, name, kind)
			first := receive(t, app, 1)[0]
			src, o := b.open(t), of(name)
			st := brokertest.Store(t)
			result := brokertest.Drain(t, src, st, o)
			require.Equal(t, drain.BlockedLiveMembers, result.Blocked)
			require.Equal(t, []source.Member{{ID: "worker", ClientID: "worker", Host: "127.0.0.1"}}, result.Members)
			require.Zero(t, result.Staged)
			require.NoError(t, app.Ack(first))

			o.Stop = func(context.Context) error { app.Close(); return nil }
			o.Start = func(context.Context) error {
				require.Equal(t, subscription{Type: name, Consumers: []struct{ BlockedConsumerOnUnackedMsgs bool }{}}, b.stats(t, name+"/stats"))
				app = b.subscribe(t, name, kind)
				return nil
			}
			result = brokertest.Drain(t, src, st, o)
			require.EqualValues(t, 199, result.Claimed)
			require.Equal(t, numbers(200)[1:], brokertest.Replayed(t, st))
			b.produce(t, name, 1, ofOneKey("new")...)
			require.Equal(t, "new", string(receive(t, app, 1)[0].Payload()))
		})
	}
}

// order takes far more than a consumer fetches ahead, from the types that promise little order, and counts it as consumed.
func (b *broker) order(t *testing.T) {
	const total = 30_000
	for name, kind := range map[string]client.SubscriptionType{"unordered": client.Shared, "keyed": client.KeyShared} {
		b.topic(t, name, 0)
		b.stop(t, b.subscribe(t, name, kind), name+"/stats")
		messages := make([]*client.ProducerMessage, total)
		for i := range messages {
			messages[i] = &client.ProducerMessage{Key: fmt.Sprint(i / 20 % 97), Payload: fmt.Appendf(nil, "%05d", i)}
		}
		b.produce(t, name, 20, messages...)
		src := b.open(t)
		backlog := func() []int64 {
			backlogs, err := src.Backlog(t.Context(), group, []string{name})
			require.NoError(t, err)
			one := backlogs[spillway.Partition{Topic: name}]
			return []int64{one.Ready, *one.Produced, *one.Consumed}
		}
		require.Equal(t, []int64{total, total, 0}, backlog())
		last := map[string]string{}
		for n := 0; n < total; {
			taken, err := src.Take(t.Context(), group, name, 1000)
			require.NoError(t, err)
			require.NotEmpty(t, taken.Records)
			for _, r := range taken.Records {
				key := string(r.Key)
				if kind == client.Shared {
					key = ""
				}
				require.Less(t, last[key], string(r.Value), name)
				last[key], n = string(r.Value), n+1
			}
			require.NoError(t, taken.Acknowledge(t.Context()))
		}
		require.Equal(t, []int64{0, total, total}, backlog())
	}
}

// holes has messages acknowledged past the cursor: whole batches, and the start, middle and end of others.
func (b *broker) holes(t *testing.T) {
	b.topic(t, "holes", 0)
	b.produce(t, "holes", 5, ofOneKey(numbers(40)...)...)
	b.produce(t, "holes", 1, ofOneKey(numbers(50)[40:]...)...)
	app := b.subscribe(t, "holes", client.Shared)
	var want []string
	for i, m := range receive(t, app, 50) {
		if slices.Contains([]int{2, 5, 6, 7, 8, 9, 10, 18, 19, 41, 44, 49}, i) {
			require.NoError(t, app.Ack(m))
		} else {
			want = append(want, string(m.Payload()))
		}
	}
	b.stop(t, app, "holes/stats")
	st := brokertest.Store(t)
	o := of("holes")
	o.MaxRecords = 2
	result := brokertest.Drain(t, b.open(t), st, o)
	require.EqualValues(t, 4, result.Claimed, "a batch is taken whole")
	brokertest.Drain(t, b.open(t), st, of("holes"))
	require.Equal(t, want, brokertest.Replayed(t, st))
	require.Zero(t, b.stats(t, "holes/stats").MsgBacklog)
}

// comeback starts the application in the middle of a drain, which gives back all that it has fetched ahead.
func (b *broker) comeback(t *testing.T) {
	b.topic(t, "comeback", 0)
	b.produce(t, "comeback", 1, ofOneKey(numbers(30)...)...)
	src := b.open(t)
	taken, err := src.Take(t.Context(), group, "comeback", 1)
	require.NoError(t, err)
	require.NoError(t, taken.Acknowledge(t.Context()))
	app := b.subscribe(t, "comeback", client.Shared)
	taken, err = src.Take(t.Context(), group, "comeback", 10)
	require.NoError(t, err)
	require.Empty(t, taken.Records)
	require.Len(t, taken.Members, 1)
	var got []string
	for _, m := range receive(t, app, 29) {
		got = append(got, string(m.Payload()))
	}
	require.ElementsMatch(t, numbers(30)[1:], got)
}

// moved unloads the topic in the middle of a drain, as a cluster does to balance its load.
func (b *broker) moved(t *testing.T) {
	b.topic(t, "moved", 0)
	b.produce(t, "moved", 10, ofOneKey(numbers(100)...)...)
	src := b.open(t)
	taken, err := src.Take(t.Context(), group, "moved", 1)
	require.NoError(t, err)
	require.NoError(t, taken.Acknowledge(t.Context()))
	b.Admin(t, "PUT", topics+"moved/unload", "")
	waiting, err := b.open(t).Waiting(t.Context(), "moved")
	require.NoError(t, err)
	require.EqualValues(t, 90, waiting, "the broker's counters are gone, so the batches are looked at")
	st := brokertest.Store(t)
	brokertest.Drain(t, src, st, of("moved"))
	require.Equal(t, numbers(100)[10:], brokertest.Replayed(t, st))

	// What was taken and never acknowledged is counted again.
	b.produce(t, "moved", 1, ofOneKey(numbers(3)...)...)
	_, err = src.Take(t.Context(), group, "moved", 2)
	require.NoError(t, err)
	for i := range 3 {
		taken, err = src.Take(t.Context(), group, "moved", 1)
		require.NoError(t, err)
		require.Equal(t, i < 2, taken.More)
		require.NoError(t, taken.Acknowledge(t.Context()))
	}

	// An acknowledgement outlasts the consumer that received the messages.
	b.produce(t, "moved", 10, ofOneKey(numbers(20)...)...)
	taken, err = src.Take(t.Context(), group, "moved", 1)
	require.NoError(t, err)
	taken.Release()
	require.NoError(t, taken.Acknowledge(t.Context()))
	require.Equal(t, 1, b.stats(t, "moved/stats").MsgBacklog)
}

// unloaded moves a topic between a Take and its acknowledgement, which the broker then never answers.
func (b *broker) unloaded(t *testing.T) {
	b.topic(t, "unloaded", 0)
	b.produce(t, "unloaded", 10, ofOneKey(numbers(100)...)...)
	src := b.open(t)
	taken, err := src.Take(t.Context(), group, "unloaded", 1)
	require.NoError(t, err)
	b.Admin(t, "PUT", topics+"unloaded/unload", "")
	err = taken.Acknowledge(t.Context())
	require.ErrorIs(t, err, source.ErrUnavailable)
	require.ErrorContains(t, err, "has dropped the drain's consumer")
	require.NoError(t, taken.Acknowledge(t.Context()))
	st := brokertest.Store(t)
	brokertest.Drain(t, src, st, of("unloaded"))
	require.Equal(t, numbers(100)[10:], brokertest.Replayed(t, st))
}

// shapes takes every kind of message through the store to another topic.
func (b *broker) shapes(t *testing.T) {
	b.topic(t, "shapes", 0)
	b.topic(t, "copies", 0)
	event := time.UnixMilli(1_700_000_000_123)
	large := make([]byte, 11<<19) // More than a broker takes at once.
	_, _ = rand.Read(large)
	plain := []*client.ProducerMessage{
		{Key: "k", Payload: []byte("\x00\xff"), EventTime: event, Properties: map[string]string{"b": "", "a": "é", "pulsar.key": "mine"}},
		{Key: "other", OrderingKey: "k", Payload: []byte("ordered")},
		{Key: "k"},
		{Key: "A日", OrderingKey: "k", Payload: []byte{}, EventTime: event}, // The client library would acknowledge this one unseen.
		{Key: "k", Payload: []byte{}},
	}
	sent := slices.Concat(plain, []*client.ProducerMessage{{Key: "k", Payload: large}}, plain)
	b.produce(t, "shapes", 1, sent[:6]...)
	b.produceWith(t, client.ProducerOptions{Topic: "shapes", CompressionType: client.ZSTD, BatchingMaxPublishDelay: time.Hour}, plain...)
	for _, compression := range []client.CompressionType{client.LZ4, client.ZLib, client.ZSTD} { // The library does not decompress an empty payload.
		b.produceWith(t, client.ProducerOptions{Topic: "shapes", CompressionType: compression, DisableBatching: true}, plain...)
		sent = append(sent, plain...)
	}

	src, entries := b.open(t), b.stats(t, "shapes/stats").MsgBacklog
	sourcetest.Await(t, "the empty messages", func() bool {
		taken, err := src.Take(t.Context(), group, "shapes", 100)
		require.NoError(t, err)
		defer taken.Release()
		return len(taken.Records) >= len(plain)
	})
	require.Equal(t, entries, b.stats(t, "shapes/stats").MsgBacklog, "something unstaged was acknowledged")

	st := brokertest.Store(t)
	result := brokertest.Drain(t, src, st, of("shapes"))
	require.EqualValues(t, len(sent), result.Staged)
	require.Zero(t, b.stats(t, "shapes/stats").MsgBacklog)
	_, err := replay.Run(t.Context(), st, b.target(t, "persistent://public/default/copies"), replay.Options{})
	require.NoError(t, err)
	for i, got := range receive(t, b.subscribe(t, "copies", client.Exclusive), len(sent)) {
		want, properties := sent[i], got.Properties()
		require.True(t, bytes.Equal(want.Payload, got.Payload()), "the payload of %d", i)
		require.Equal(t, []any{want.Key, want.OrderingKey, want.Payload == nil, max(0, want.EventTime.UnixMilli())},
			[]any{got.Key(), got.OrderingKey(), got.IsNullValue(), max(0, got.EventTime().UnixMilli())}, "message %d", i)
		require.Regexp(t, `^\d+:\d+:-1(:\d)?$`, properties["spillway.native-id"])
		require.Equal(t, fmt.Sprint("shapes:0:", i), properties["spillway.id"])
		require.Len(t, properties, len(want.Properties)+3)
		require.Subset(t, properties, want.Properties)
	}
}

// unsubscribed has targets that would confirm every message, and keep none.
func (b *broker) unsubscribed(t *testing.T) {
	b.Admin(t, "PUT", topics+"unkept", "")
	b.Admin(t, "PUT", topics+"unkept-parts/partitions", "2")
	for _, topic := range []string{"unkept", "unkept-parts"} {
		require.ErrorContains(t, b.target(t, topic).Check(t.Context()), "create-subscription")
		b.Admin(t, "PUT", topics+topic+"/subscription/"+group, "")
		require.NoError(t, b.target(t, topic).Check(t.Context()))
	}
	b.Admin(t, "PUT", "namespaces/public/retained", `{"retention_policies":{"retentionTimeInMinutes":60,"retentionSizeInMB":-1}}`)
	b.Admin(t, "PUT", "persistent/public/retained/log", "")
	require.NoError(t, b.target(t, "public/retained/log").Check(t.Context()))
}

// fakeEncryption marks messages as encrypted.
type fakeEncryption struct{ crypto.MessageCrypto }

func (fakeEncryption) AddPublicKeyCipher([]string, crypto.KeyReader) error { return nil }

func (fakeEncryption) Encrypt(_ []string, _ crypto.KeyReader, metadata crypto.MessageMetadataSupplier, payload []byte) ([]byte, error) {
	metadata.UpsertEncryptionKey(*crypto.NewEncryptionKeyInfo("key", []byte("key"), nil))
	return payload, nil
}

func (b *broker) encrypted(t *testing.T) {
	b.topic(t, "encrypted", 0)
	b.produce(t, "encrypted", 1, ofOneKey(numbers(3)...)...)
	b.produceWith(t, client.ProducerOptions{Topic: "encrypted", DisableBatching: true, Encryption: &client.ProducerEncryptionInfo{
		KeyReader: crypto.NewFileKeyReader("", ""), MessageCrypto: fakeEncryption{}, Keys: []string{"key"},
	}}, ofOneKey("secret")...)
	b.produce(t, "encrypted", 1, ofOneKey("later")...)
	st := brokertest.Store(t)
	_, err := drain.Run(t.Context(), b.open(t), st, of("encrypted"))
	require.ErrorContains(t, err, "end-to-end encryption")
	require.Equal(t, numbers(3), brokertest.Replayed(t, st))
	require.Equal(t, 2, b.stats(t, "encrypted/stats").MsgBacklog)
}

func (b *broker) delayed(t *testing.T) {
	b.topic(t, "delayed", 0)
	messages := ofOneKey("now", "tomorrow", "also now")
	messages[1].DeliverAfter = 24 * time.Hour
	b.produce(t, "delayed", 1, messages...)
	st := brokertest.Store(t)
	said := brokertest.Drain(t, b.open(t), st, of("delayed")).Said
	require.Equal(t, []string{"now", "also now"}, brokertest.Replayed(t, st))
	require.Contains(t, said, "not due yet")
	require.Equal(t, 1, b.stats(t, "delayed/stats").MsgBacklog)
}

// overdue has the broker count messages as delayed that are not: it corrects that count only for a consumer.
func (b *broker) overdue(t *testing.T) {
	b.topic(t, "overdue", 0)
	messages := ofOneKey(numbers(3)...)
	for _, m := range messages {
		m.DeliverAfter = 24 * time.Hour
	}
	b.produce(t, "overdue", 1, messages...)
	app := b.subscribe(t, "overdue", client.Shared)
	sourcetest.Await(t, "the delays to be seen", func() bool {
		return strings.Contains(b.Admin(t, "GET", topics+"overdue/stats", ""), `"msgDelayed":3`)
	})
	src := b.open(t)
	taken, err := src.Take(t.Context(), group, "overdue", 1)
	require.NoError(t, err)
	require.Len(t, taken.Members, 1)
	b.stop(t, app, "overdue/stats")
	b.Admin(t, "POST", topics+"overdue/subscription/"+group+"/skip/2", "")
	b.produce(t, "overdue", 1, ofOneKey("due", "also due")...)
	require.Contains(t, b.Admin(t, "GET", topics+"overdue/stats", ""), `"msgDelayed":3`)

	backlogs, err := src.Backlog(t.Context(), group, []string{"overdue"})
	require.NoError(t, err)
	require.EqualValues(t, 3, backlogs[spillway.Partition{Topic: "overdue"}].Ready)
	st := brokertest.Store(t)
	brokertest.Drain(t, src, st, of("overdue"))
	require.Equal(t, []string{"due", "also due"}, brokertest.Replayed(t, st))
	require.Equal(t, 1, b.stats(t, "overdue/stats").MsgBacklog)
}

func (b *broker) relay(t *testing.T) {
	b.topic(t, "relayed", 2)
	relaytest.Run(t, b.open(t), brokertest.Store(t), of("relayed"), func(values []string) { b.produce(t, "relayed", 10, ofOneKey(values...)...) })
	require.Empty(t, b.stats(t, "relayed/partitioned-stats").Consumers)
}
