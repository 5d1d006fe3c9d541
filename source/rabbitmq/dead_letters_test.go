package rabbitmq_test

import (
	"fmt"
	"strings"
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
	require.Equal(t, []string{
		"300 dead-lettered from queue " + own + ": a consumer rejected it, and RabbitMQ records no error", "20 dead-lettered from queue " + shared + ": it expired", "5 a.Boom: no sku #",
	}, sh.Causes())
	require.Contains(t, sh.Run(0, "dlq", "summary"), "--to origin")

	var sum dlq.Summary
	sh.JSON(0, &sum, "dlq", "summary")
	sh.Run(0, "dlq", "redrive", "--cause", sum.Causes[0].ID, "--to", "origin") // The expired ones before them have the same routing key.
	require.Equal(t, rejected, waiting(t, src, own))
	sh.Run(0, "dlq", "redrive", "--all", "--to", "origin")
	for queue, count := range map[string]int{own: rejected, shared: expired, spring: republished, bystander: 0} {
		require.Equal(t, count, waiting(t, src, queue), queue)
		last := map[string]int{}
		for range count {
			d, _, err := ch.Get(queue, true)
			require.NoError(t, err)
			i := int(d.Headers["n"].(int32))
			key, want := message(i)
			require.Equal(t, []string{key, string(want.Body)}, []string{d.RoutingKey, string(d.Body)})
			require.Less(t, last[key], i+1, "the order of %s", key)
			last[key] = i + 1
			for name := range d.Headers {
				require.Regexp(t, `^(n|spillway\..*)$`, name)
			}
		}
	}
}

// The dead-letter exchange is bound by the original routing key, so under any other key a second rejection would lose the letter.
func (b *broker) secondDeath(t *testing.T) {
	sh := clitest.New(t, b.plain.Password, "SPILLWAY_RABBITMQ_PASSWORD="+b.plain.Password)
	src, dead, namesake, ch := open(t, b.managed), b.queue(t, nil), b.queue(t, nil), b.channel(t)
	exchange := b.bound(t, "direct", "eu.order", dead, nil)
	require.NoError(t, ch.QueueBind(dead, namesake, exchange, false, nil))
	queue := b.queue(t, amqp.Table{"x-dead-letter-exchange": exchange})
	die := func(key string) {
		d, got, err := ch.Get(queue, false)
		require.NoError(t, err)
		require.Equal(t, []any{true, key}, []any{got, d.RoutingKey})
		require.NoError(t, d.Reject(false))
		sourcetest.Await(t, "the dead letter", func() bool { return waiting(t, src, dead) == 1 })
		sh.Run(0, "dlq", "import", "-b", "amqp://"+b.plain.User+"@"+b.Addr, "-t", dead, "--yes")
	}
	b.publish(t, queue, 1, func(int) (string, amqp.Publishing) { return "eu.order", amqp.Publishing{} })
	for range 3 {
		die("eu.order")
		sh.Run(0, "dlq", "redrive", "--all", "--to", "origin")
	}
	_, err := ch.QueuePurge(queue, false)
	require.NoError(t, err)

	// This key would take a copy to another queue.
	b.publish(t, queue, 1, func(int) (string, amqp.Publishing) { return namesake, amqp.Publishing{} })
	die(namesake)
	require.NoError(t, ch.QueueBind(b.queue(t, nil), "", queue, false, nil))
	sh.Env = append(sh.Env, "SPILLWAY_RABBITMQ_MANAGEMENT="+b.Management)
	sourcetest.Await(t, "the refusal", func() bool {
		return strings.Contains(sh.Unwrapped(0, "dlq", "redrive", "--all", "--to", "origin", "--dry-run"), "would drop it")
	})
	sh.Run(3, "dlq", "redrive", "--all", "--to", "origin")
	require.Zero(t, waiting(t, src, queue)+waiting(t, src, namesake))
}
