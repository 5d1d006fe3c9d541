package rabbitmq_test

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/clitest"
	"github.com/spillway/spillway/internal/test/sourcetest"
)

// The broker dead-letters from a queue that has its exchange to itself, and from one that shares it. Others come as Spring republishes them.
func (b *broker) deadLetters(t *testing.T) {
	const rejected, expired, republished = 300, 20, 5
	sh := clitest.New(t, b.plain.Password, "SPILLWAY_RABBITMQ_PASSWORD="+b.plain.Password, "SPILLWAY_RABBITMQ_MANAGEMENT="+b.Management)
	src, dead := open(t, b.managed), b.queue(t, nil)
	toDead := amqp.Table{"x-dead-letter-exchange": dead, "x-dead-letter-routing-key": "dead"}
	own, shared, bystander, spring := b.queue(t, toDead), b.queue(t, toDead), b.queue(t, nil), b.queue(t, nil)
	message := func(i int) (string, amqp.Publishing) {
		return fmt.Sprint("key-", i%7), amqp.Publishing{Body: fmt.Append(nil, i), Headers: amqp.Table{"n": int32(i)}}
	}
	b.publish(t, shared, expired, func(i int) (string, amqp.Publishing) {
		key, m := message(i)
		m.Expiration = "0"
		return key, m
	})
	require.NoError(t, b.channel(t).QueueBind(bystander, "", shared, false, nil))
	b.publish(t, own, rejected, message)
	ch := b.channel(t)
	for range rejected {
		d, got, err := ch.Get(own, false)
		require.NoError(t, err)
		require.True(t, got)
		require.NoError(t, d.Reject(false))
	}
	b.publish(t, dead, republished, func(i int) (string, amqp.Publishing) {
		key, m := message(i)
		m.Headers["x-original-exchange"], m.Headers["x-original-routingKey"], m.Headers["x-exception-stacktrace"] = spring, key, "a.Wrapper\n\tat x\nCaused by: a.Boom: no sku 4"
		return "error." + key, m
	})
	sourcetest.Await(t, "the dead letters", func() bool { return waiting(t, src, dead) == rejected+expired+republished })

	importing := []string{"dlq", "import", "-b", "amqp://" + b.plain.User + "@" + b.Addr, "-t", dead}
	require.Regexp(t, "takes about 325 messages out of "+dead+".* add --yes", sh.Unwrapped(2, importing...))
	require.Equal(t, 325, waiting(t, src, dead))
	require.Contains(t, sh.Run(0, append(importing, "--yes")...), "Imported 325 new dead letters")
	require.Zero(t, waiting(t, src, dead))
	require.Equal(t, []string{"300 in queue #, a consumer rejected it, and RabbitMQ records no error", "20 in queue #, it expired", "5 a.Boom: no sku #"}, sh.Causes())
	require.Contains(t, sh.Run(0, "dlq", "summary"), "--to origin")

	var sum dlq.Summary
	sh.JSON(0, &sum, "dlq", "summary")
	sh.Run(0, "dlq", "redrive", "--cause", sum.Causes[0].ID, "--to", "origin") // The expired ones before them have the same routing key.
	require.Equal(t, rejected, waiting(t, src, own))
	sh.Run(0, "dlq", "redrive", "--all", "--to", "origin")
	for queue, count := range map[string]int{own: rejected, shared: expired, spring: republished, bystander: 0} {
		require.Equal(t, count, waiting(t, src, queue), queue)
		for i := range count {
			d, _, err := ch.Get(queue, true)
			require.NoError(t, err)
			if queue == spring { // They have different keys, and so no order.
				i = int(d.Headers["n"].(int32))
			}
			key, want := message(i)
			if queue == shared { // Its exchange would give the bystander a copy.
				key = shared
			}
			require.Equal(t, []any{key, string(want.Body), int32(i)}, []any{d.RoutingKey, string(d.Body), d.Headers["n"]})
			require.Len(t, d.Headers, 4, "%v", d.Headers) // Spillway adds its ID, its idempotency key and the routing key.
		}
	}
}
