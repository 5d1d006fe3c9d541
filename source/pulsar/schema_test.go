package pulsar_test

import (
	"encoding/json"
	"fmt"
	"testing"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay/target"
)

// The change is compatible in both directions, and yet bytes of one schema give other numbers when read with the other.
const (
	oldOrder = `{"type":"record","name":"Order","fields":[{"name":"qty","type":"int"},{"name":"price","type":"int"}]}`
	newOrder = `{"type":"record","name":"Order","fields":[{"name":"price","type":"int"},{"name":"qty","type":"int"}]}`
)

type order struct {
	Qty   int `avro:"qty"`
	Price int `avro:"price"`
}

var twoAtFifty = order{Qty: 2, Price: 50}

func (b *broker) produceOrder(t *testing.T, topic, schema string) {
	b.produceWith(t, client.ProducerOptions{Topic: topic, Schema: client.NewAvroSchema(schema, nil)}, &client.ProducerMessage{Key: "k", Value: twoAtFifty})
}

// readOrders is an application that has the new schema.
func (b *broker) readOrders(t *testing.T, topic string) func(n int) []order {
	consumer, err := b.client.Subscribe(client.ConsumerOptions{Topic: topic, SubscriptionName: group, Schema: client.NewAvroSchema(newOrder, nil)})
	require.NoError(t, err)
	t.Cleanup(consumer.Close)
	return func(n int) []order {
		orders := make([]order, n)
		for i, m := range receive(t, consumer, n) {
			require.NoError(t, m.GetSchemaValue(&orders[i]))
		}
		return orders
	}
}

func (b *broker) upload(t *testing.T, topic, kind, schema string) {
	body, err := json.Marshal(map[string]any{"type": kind, "schema": schema, "properties": map[string]string{}})
	require.NoError(t, err)
	b.Admin(t, "POST", "schemas/"+topic+"/schema", string(body))
}

// evolved replays messages of two schemas to topics that number them otherwise, enforce them, or cannot take them.
func (b *broker) evolved(t *testing.T) {
	b.topic(t, "evolved", 2)
	b.produceOrder(t, "evolved", oldOrder)
	b.produceOrder(t, "evolved", newOrder)
	s, url := b.shell(t), "pulsar://"+b.Addr
	said := s.run(0, "drain -g app -t evolved -b "+url)

	b.Admin(t, "PUT", "namespaces/public/strict", `{"schema_validation_enforced":true}`)
	read := b.readOrders(t, "public/strict/orders")
	b.topic(t, "evolved-text", 0)
	b.upload(t, "public/default/evolved-text", "STRING", "")
	require.Contains(t, s.run(1, "replay --to "+url+"/evolved-text"), "does not take the AVRO schema")
	require.Zero(t, b.stats(t, "evolved-text/stats").MsgBacklog)

	require.Contains(t, s.run(0, "replay --to "+url+"/public/strict/orders"), "Registered")
	require.Equal(t, []order{twoAtFifty, twoAtFifty}, read(2))
	require.Contains(t, said, "pulsar.schema-version")
	bare := b.readOrders(t, "evolved-bare")
	encoded, err := client.NewAvroSchema(oldOrder, nil).Encode(twoAtFifty)
	require.NoError(t, err)
	b.produce(t, "evolved-bare", 1, &client.ProducerMessage{Payload: encoded})
	require.Equal(t, []order{{Qty: 50, Price: 2}}, bare(1), "without its version, a message is misread")

	// Once the source's schemas are gone, as they are for a target on another cluster, only a topic that has the same one will do.
	b.topic(t, "gone", 0)
	b.produceOrder(t, "gone", oldOrder)
	s = b.shell(t)
	s.run(0, "drain -g app -t gone -b "+url)
	b.Admin(t, "DELETE", "schemas/public/default/gone/schema?force=true", "")
	b.upload(t, "public/default/gone", "AVRO", newOrder) // Its number is the same.
	read = b.readOrders(t, "gone-copies")
	require.Contains(t, s.run(1, "replay --to "+url+"/gone-copies"), "pulsar-admin schemas get --version 0 persistent://public/default/gone")
	b.upload(t, "public/default/gone-copies", "AVRO", oldOrder)
	s.run(0, "replay --to "+url+"/gone-copies")
	require.Equal(t, []order{twoAtFifty}, read(1))
	to := b.target(t, "evolved-text")
	require.NoError(t, to.Deliver(t.Context(), &target.Delivery{Record: spillway.Record{Value: []byte("{}"), Headers: []spillway.Header{
		{Key: "pulsar.schema-version", Value: []byte("0")}, {Key: "pulsar.schema", Value: []byte("JSON:00@public/default/elsewhere")},
	}}}))
	require.Contains(t, brokertest.Warnings(t, to), "go as plain bytes")
}

// unversioned has records that do not say which schema wrote them, as in a store of the first release.
func (b *broker) unversioned(t *testing.T) {
	b.topic(t, "unversioned", 0)
	b.produceOrder(t, "unversioned", oldOrder)
	s, url := b.shell(t), "pulsar://"+b.Addr
	brokertest.Drain(t, headerless{b.open(t)}, s.Store, of("unversioned"))

	b.topic(t, "unversioned-bare", 0)
	require.Contains(t, s.run(1, "replay --to "+url+"/unversioned-bare"), "?schema-version=")
	read := b.readOrders(t, "unversioned-copies")
	to := "replay --to " + url + "/unversioned-copies"
	require.Contains(t, s.run(1, to), "?schema-version=")
	require.Contains(t, s.run(1, to+"?schema-version=1"), "no schema of version 1")
	require.Contains(t, s.run(2, to+"?schema-version=latest"), "a number, or none")
	b.upload(t, "public/default/unversioned-copies", "AVRO", oldOrder)
	s.run(0, to+"?schema-version=1")
	require.Equal(t, []order{twoAtFifty}, read(1))

	// A message that had no version needs none, and neither does a format that names its fields.
	encoded, err := client.NewAvroSchema(newOrder, nil).Encode(twoAtFifty)
	require.NoError(t, err)
	b.produce(t, "unversioned", 1, &client.ProducerMessage{Payload: encoded})
	s.run(0, "drain")
	s.run(0, to)
	require.Equal(t, []order{twoAtFifty}, read(1))
	b.topic(t, "unversioned-json", 0)
	b.upload(t, "public/default/unversioned-json", "JSON", newOrder)
	require.NoError(t, b.target(t, "unversioned-json").Deliver(t.Context(), &target.Delivery{Record: spillway.Record{Value: []byte(`{"qty":2,"price":50}`)}}))
}

// keys has the Java client read the copies of its binary keys and KeyValue pairs.
func (b *broker) keys(t *testing.T) {
	for _, topic := range []string{"pairs", "binary", "pairs-copies", "binary-copies"} {
		b.topic(t, topic, 0)
	}
	b.ProduceKeyed(t, "pairs", "binary")
	for _, topic := range []string{"pairs", "binary"} {
		s := b.shell(t)
		s.run(0, "drain -g app -t "+topic+" -b pulsar://"+b.Addr)
		s.run(0, "replay --to pulsar://"+b.Addr+"/"+topic+"-copies")
	}
	var want []string
	for n := 0; n < 30; n += 3 {
		want = append(want,
			fmt.Sprintf("id=%d qty=%d", n, 100+n), fmt.Sprintf("key=[0, -1, 1] size=%d", 5000+n),
			fmt.Sprintf("id=%d qty=%d", n+1, 101+n), fmt.Sprintf("key=[65, 80, 56, 66] size=%d", 5001+n),
			fmt.Sprintf("id=%d qty=null", n+2), "key=[0, -1, 1] size=0")
	}
	require.ElementsMatch(t, want, b.ConsumeKeyed(t, "pairs-copies", "binary-copies"))
}
