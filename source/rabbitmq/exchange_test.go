package rabbitmq_test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/rabbitmqtarget"
	"github.com/spillway/spillway/source/rabbitmq"
)

// bound declares an exchange that sends a key to a queue.
func (b *broker) bound(t *testing.T, kind, key, queue string, arguments amqp.Table) string {
	t.Helper()
	name, ch := queue+"."+kind, b.channel(t)
	require.NoError(t, ch.ExchangeDeclare(name, kind, false, false, false, false, arguments))
	require.NoError(t, ch.QueueBind(queue, key, name, false, nil))
	return name
}

func (b *broker) exchangeTarget(t *testing.T, exchange string) *rabbitmqtarget.Target {
	t.Helper()
	to, err := rabbitmqtarget.NewExchange(b.managed, exchange)
	return brokertest.Closing(t, to, err)
}

func (b *broker) exchange(t *testing.T) {
	queue, parked, dead := b.queue(t, nil), b.queue(t, nil), b.queue(t, nil)
	side := b.queue(t, amqp.Table{"x-dead-letter-exchange": b.bound(t, "direct", "eu.order", dead, nil)})
	exchange := b.bound(t, "topic", "eu.*", side, nil)
	to := b.exchangeTarget(t, exchange)
	b.publish(t, queue, 1, func(int) (string, amqp.Publishing) { return "eu.order", amqp.Publishing{Body: []byte("order")} })
	move := func(from string, to target.Target) (told string) {
		st := brokertest.Store(t)
		brokertest.Drain(t, open(t, b.plain), st, drain.Options{Topics: []string{from}})
		result, err := replay.Run(t.Context(), st, to, replay.Options{Spill: from, Notify: func(s string) { told += s }})
		require.NoError(t, err)
		require.EqualValues(t, 1, result.Delivered)
		return told
	}
	// The key outlasts a stay in a queue that was a target.
	require.Contains(t, move(queue, b.target(t, parked)), "dead-letter exchange")
	require.NotContains(t, move(parked, to), "exchange")
	d := <-b.consume(t, side, 1)
	require.Equal(t, "eu.order", d.RoutingKey)
	require.NoError(t, d.Reject(false))
	require.Equal(t, "order", string((<-b.consume(t, dead, 0)).Body))

	deliver := func(to target.Target, key string) error {
		return to.Deliver(t.Context(), &target.Delivery{Record: spillway.Record{Key: []byte(key)}})
	}
	err := deliver(to, "us.order")
	brokertest.RequireClass(t, spillway.Failed, err, `bind one with the routing key "us.order"`)
	require.NoError(t, deliver(to, "eu.refund"))
	require.Equal(t, spillway.Rejected, spillway.ClassOf(deliver(to, strings.Repeat("k", 256))))
	missing := b.exchangeTarget(t, "missing")
	require.ErrorContains(t, missing.Check(t.Context()), "no such exchange")
	require.Equal(t, spillway.Misconfigured, spillway.ClassOf(deliver(missing, "k")))

	// One way leads through a binding between exchanges, and one through a policy's alternate exchange.
	front := b.bound(t, "direct", "k", parked, nil)
	require.NoError(t, b.channel(t).ExchangeBind(exchange, "eu.order", front, false, nil))
	b.put(t, "policies/%2F/"+front, `{"pattern":"^`+front+`$","apply-to":"exchanges","definition":{"alternate-exchange":"`+queue+`"}}`)
	to = b.exchangeTarget(t, front)
	queues, err := to.Queues(t.Context())
	require.NoError(t, err)
	require.ElementsMatch(t, []string{queue, parked, side}, queues)
	require.NoError(t, to.Check(t.Context()))
	require.Regexp(t, "leads to 3 queues.*alternate exchange "+queue, strings.Join(to.Warnings(), " "))
}

// deadLetterRoutes holds each warning against what the broker does with a rejected message.
func (b *broker) deadLetterRoutes(t *testing.T) {
	warnings := func(conn rabbitmq.Connection, queue string) string {
		to, err := rabbitmqtarget.New(conn, queue)
		require.NoError(t, err)
		defer to.Close()
		return brokertest.Warnings(t, to)
	}
	for name, c := range map[string]struct {
		kind, key, fixed string
		byPolicy, lost   bool
	}{
		"direct": {kind: "direct", key: "eu.order", lost: true}, "by policy": {kind: "direct", key: "eu.order", byPolicy: true, lost: true},
		"topic": {kind: "topic", key: "*.order", lost: true}, "any topic": {kind: "topic", key: "#"}, "one word": {kind: "topic", key: "#.*.#"},
		"fanout": {kind: "fanout"}, "fixed key": {kind: "direct", key: "dead", fixed: "dead"},
	} {
		t.Run(name, func(t *testing.T) {
			dead := b.queue(t, nil)
			exchange, arguments := b.bound(t, c.kind, c.key, dead, nil), amqp.Table{}
			if !c.byPolicy {
				arguments["x-dead-letter-exchange"] = exchange
			}
			if c.fixed != "" {
				arguments["x-dead-letter-routing-key"] = c.fixed
			}
			queue := b.queue(t, arguments)
			if c.byPolicy {
				b.put(t, "policies/%2F/"+queue, `{"pattern":"^`+queue+`$","apply-to":"queues","definition":{"dead-letter-exchange":"`+exchange+`"}}`)
			}
			require.Contains(t, warnings(b.plain, queue), "cannot be checked")
			if c.lost {
				sourcetest.Await(t, "the warning", func() bool { return strings.Contains(warnings(b.managed, queue), "WOULD BE LOST") })
				return
			}
			require.Empty(t, warnings(b.managed, queue))
			require.NoError(t, b.target(t, queue).Deliver(t.Context(), &target.Delivery{Record: spillway.Record{Key: []byte("eu.order")}}))
			require.NoError(t, (<-b.consume(t, queue, 1)).Reject(false))
			b.awaitCount(t, dead, 1)
		})
	}
	free := b.queue(t, nil)
	sourcetest.Await(t, "the queue's policy", func() bool { return warnings(b.managed, free) == "" })
}
