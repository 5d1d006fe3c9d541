package rabbitmq_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/relaytest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rabbitmq"
)

func TestAddress(t *testing.T) {
	for address, want := range map[string]string{
		"amqp://mq/q": "mq:5672 / q false", "amqps://u:p%40@mq/%2F/a%2Fb": "mq:5671 / a/b true", "amqp://mq:1/shop/q": "mq:1 shop q false", "amqp://mq": "mq:5672 /  false",
	} {
		c, queue, err := rabbitmq.ParseAddress(address, true)
		require.NoError(t, err)
		require.Equal(t, want, fmt.Sprintf("%s %s %s %t", c.Host, c.VirtualHost, queue, c.TLS != nil))
	}
	for _, address := range []string{"amqp://u:hunter/2@mq", "amqp://u:1/hunter@mq", "amqp://u:1#hunter@mq", "amqp://mq?password=hunter", "amqp://u:hunter@mq/a/b"} {
		_, _, err := rabbitmq.ParseAddress(address, false)
		require.Error(t, err, address)
		require.NotContains(t, err.Error(), "hunter")
	}
}

func (b *broker) login(t *testing.T) {
	conn := b.plain
	conn.VirtualHost = "nowhere"
	_, err := rabbitmq.Open(t.Context(), conn)
	require.ErrorContains(t, err, "virtual host nowhere")
	conn.Password = "hunter2"
	_, err = rabbitmq.Open(t.Context(), conn)
	require.ErrorContains(t, err, "was refused")
	require.NotContains(t, err.Error(), "hunter2")

	// A cut connection takes no acknowledgement, and the message comes again.
	proxy, queue := testserver.Proxy(t, b.Addr), b.queue(t, nil)
	b.publish(t, queue, 1, numbered)
	conn = b.plain
	conn.Host = proxy.Addr
	src := open(t, conn)
	_, acknowledge, err := src.Receive(t.Context(), queue, 1)
	require.NoError(t, err)
	proxy.Cut()
	require.Error(t, acknowledge(t.Context()))
	sourcetest.Await(t, "the message", func() bool {
		records, _, err := src.Receive(t.Context(), queue, 1)
		if err != nil {
			require.ErrorIs(t, err, source.ErrUnavailable)
		}
		return len(records) == 1
	})
}

func (b *broker) finds(t *testing.T, queue, cause string) bool {
	seen, err := open(t, b.managed).Inspect(t.Context(), "", []string{queue})
	require.NoError(t, err)
	return slices.ContainsFunc(seen.Findings, func(f source.Finding) bool { return f.Cause == cause })
}

func (b *broker) live(t *testing.T) {
	queue := b.queue(t, nil)
	b.publish(t, queue, 100, numbered)
	stuck := b.consume(t, queue, 5)
	for range 5 {
		<-stuck
	}
	sourcetest.Await(t, "the statistics", func() bool { return b.finds(t, queue, "prefetch_full") })
	src, topics := open(t, b.managed), []string{queue}
	sourcetest.Await(t, "the rates", func() bool {
		report, err := lag.Measure(t.Context(), src, lag.Options{Topics: topics, Sample: time.Millisecond})
		require.NoError(t, err)
		return report.ProduceRate != nil && report.ConsumeRate != nil && *report.ConsumeRate == 0
	})
	backlogs, err := src.Backlog(t.Context(), "", topics)
	require.NoError(t, err)
	require.Len(t, backlogs, 1)
	for _, got := range backlogs {
		got.Produced, got.Consumed = nil, nil
		require.Equal(t, source.Backlog{Ready: 95, InFlight: new(int64(5)), Consumers: new(1)}, got)
	}
	seen, err := open(t, b.plain).Inspect(t.Context(), "", topics)
	require.NoError(t, err)
	require.Contains(t, seen.Facts[0].Value, "not measured")
	require.Equal(t, source.Warning, src.Examine(t.Context(), "", topics)[2].Result)

	st := brokertest.Store(t)
	result := brokertest.Drain(t, src, st, drain.Options{Topics: topics, Wait: time.Millisecond})
	require.Equal(t, []any{drain.BlockedLiveMembers, int64(0)}, []any{result.Blocked, result.Staged})
	result = brokertest.Drain(t, src, st, drain.Options{Topics: topics})
	require.EqualValues(t, 95, result.Claimed)
	require.Contains(t, result.Said, "1 live consumer")
}

func (b *broker) requeues(t *testing.T) {
	queue := b.queue(t, nil)
	b.publish(t, queue, 1, numbered)
	deliveries := b.consume(t, queue, 1)
	sourcetest.Await(t, "the requeues to show", func() bool {
		require.NoError(t, (<-deliveries).Nack(false, true))
		return b.finds(t, queue, "requeues")
	})
}

func (b *broker) autoDelete(t *testing.T) {
	for _, conn := range []rabbitmq.Connection{b.plain, b.managed} {
		queue, src := b.queue(t, amqp.Table{"auto-delete": true}), open(t, conn)
		b.publish(t, queue, 50, numbered)
		brokertest.Drain(t, src, brokertest.Store(t), drain.Options{Topics: []string{queue}, MaxRecords: 30})
		require.Equal(t, 20, waiting(t, src, queue))
	}
}

// producers refills the queue after every batch, so that the drain never finds it empty.
func (b *broker) producers(t *testing.T) {
	for _, atStart := range []int{0, 30} {
		queue := b.queue(t, nil)
		b.publish(t, queue, atStart, numbered)
		src := &refilled{Queue: open(t, b.plain), refill: func() { b.publish(t, queue, 10, numbered) }}
		result := brokertest.Drain(t, src, brokertest.Store(t), drain.Options{Topics: []string{queue}, MaxRecords: 500})
		assert.GreaterOrEqual(t, result.Claimed, int64(max(1, atStart)))
		assert.Less(t, result.Claimed, int64(500))
	}
}

type refilled struct {
	source.Queue
	refill func()
}

func (r *refilled) Receive(ctx context.Context, topic string, limit int) ([]spillway.Record, func(context.Context) error, error) {
	r.refill()
	return r.Queue.Receive(ctx, topic, limit)
}

func (b *broker) tls(t *testing.T) {
	conn := b.plain
	conn.Host, conn.TLS = b.Secure, &tls.Config{RootCAs: x509.NewCertPool()}
	_, err := rabbitmq.Open(t.Context(), conn)
	require.ErrorContains(t, err, "--tls-ca")
	require.NotErrorIs(t, err, source.ErrUnavailable)
	conn.TLS.RootCAs.AddCert(b.CA.Certificate)
	queue := b.queue(t, nil)
	b.publish(t, queue, 3, numbered)
	require.Equal(t, 3, waiting(t, open(t, conn), queue))
	conn.TLS = nil
	_, err = rabbitmq.Open(t.Context(), conn)
	require.ErrorContains(t, err, "amqps://")
}

func (b *broker) relay(t *testing.T) {
	queue := b.queue(t, amqp.Table{"x-queue-type": "quorum"})
	relaytest.Run(t, open(t, b.managed), brokertest.Store(t), drain.Options{Topics: []string{queue}}, func(values []string) {
		b.publish(t, queue, len(values), func(i int) (string, amqp.Publishing) { return "", amqp.Publishing{Body: []byte(values[i])} })
	})
}

// singleActive drains a quorum queue of that kind, which refuses to hand out messages one by one.
func (b *broker) singleActive(t *testing.T) {
	queue, src := b.queue(t, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true}), open(t, b.plain)
	b.publish(t, queue, 30, numbered)
	app := b.channel(t)
	require.NoError(t, app.Qos(1, 0, false))
	deliveries, err := app.Consume(queue, "", false, false, false, false, nil)
	require.NoError(t, err)
	<-deliveries
	st := brokertest.Store(t)
	o := drain.Options{Topics: []string{queue}}
	_, err = drain.Run(t.Context(), src, st, o)
	require.ErrorContains(t, err, "stop the application")
	o.Stop = func(context.Context) error { return app.Close() }
	result := brokertest.Drain(t, src, st, o)
	require.EqualValues(t, 30, result.Claimed)
}

func (b *broker) limits(t *testing.T) {
	queue, free := b.queue(t, amqp.Table{"x-max-length": 10, "x-message-ttl": 3_600_000}), b.queue(t, nil)
	b.publish(t, queue, 12, numbered)
	sourcetest.Await(t, "the queue to be full", func() bool { return b.finds(t, queue, "queue_full") })
	kept, err := open(t, b.managed).Retention(t.Context(), []string{queue, free})
	require.NoError(t, err)
	require.Equal(t, map[string]source.Retention{queue: {Time: time.Hour, Bytes: -1}, free: {Time: -1, Bytes: -1}}, kept)
}
