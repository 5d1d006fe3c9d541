package rabbitmq_test

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/rabbitmqtarget"
)

func (b *broker) target(t *testing.T, queue string) *rabbitmqtarget.Target {
	t.Helper()
	to, err := rabbitmqtarget.New(b.plain, queue)
	return brokertest.Closing(t, to, err)
}

func (b *broker) properties(t *testing.T) {
	queue, side, at := b.queue(t, nil), b.queue(t, nil), time.Unix(1_700_000_000, 0)
	headers := func() amqp.Table {
		return amqp.Table{
			"text": "a\xff\"", "empty": "", "bytes": []byte{0, 255}, "void": nil, "bool": true, "i8": int8(-8), "u8": uint8(200), "i16": int16(-16), "u16": uint16(16),
			"i32": int32(-32), "u32": uint32(32), "i64": int64(1<<62 + 1), "f32": float32(0.1), "f64": 1e-300, "at": at, "decimal": amqp.Decimal{Scale: 2, Value: 1999},
			"amqp.priority": int32(1), "amqp.type-of.text": "bool", "nested": []any{amqp.Table{"]\"": []any{"\xff}", int64(1), nil}, "at": at}, amqp.Table{}},
		}
	}
	sent := amqp.Publishing{
		Headers: headers(), ContentType: "a/b", ContentEncoding: "gzip", DeliveryMode: 1, Priority: 3, CorrelationId: "c", ReplyTo: "r",
		Expiration: "3600000", MessageId: "m", Timestamp: at, Type: "t", UserId: b.plain.User, AppId: "app", Body: []byte{0, 1, 255},
	}
	sent.Headers["CC"] = []any{queue}
	b.publish(t, queue, 1, func(int) (string, amqp.Publishing) { return "eu.order", sent })
	st := brokertest.Store(t)
	src := open(t, b.plain)
	brokertest.Drain(t, src, st, drain.Options{Topics: []string{queue}})
	_, err := replay.Run(t.Context(), st, b.target(t, side), replay.Options{Spill: queue})
	require.NoError(t, err)
	d := <-b.consume(t, side, 0)
	require.NotEmpty(t, d.Headers["spillway.idempotency-key"])
	delete(d.Headers, "spillway.idempotency-key")
	sent.Headers = headers()
	sent.Headers["spillway.CC"], sent.Headers["spillway.id"] = []any{queue}, queue+":0:0"
	sent.Headers["spillway.key"], sent.Headers["spillway.exchange"] = "eu.order", queue
	require.Equal(t, sent, amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationId: d.CorrelationId,
		ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	})
	require.Zero(t, waiting(t, src, queue), "CC must not send a copy")
}

func (b *broker) failures(t *testing.T) {
	class := func(to target.Target, r spillway.Record) spillway.Class {
		if err := to.Deliver(t.Context(), &target.Delivery{Record: r}); err != nil {
			return spillway.ClassOf(err)
		}
		return ""
	}
	header := func(name string, value []byte) spillway.Record {
		return spillway.Record{Headers: []spillway.Header{{Key: name, Value: value}}}
	}
	missing := b.target(t, "missing")
	require.Equal(t, spillway.Misconfigured, class(missing, spillway.Record{}))
	require.ErrorContains(t, missing.Check(t.Context()), "no such queue")
	to := b.target(t, b.queue(t, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}))
	require.Equal(t, spillway.Rejected, class(to, spillway.Record{Value: make([]byte, map[int]int{3: 128, 4: 16}[b.major]<<20+1)}))
	require.Equal(t, spillway.Rejected, class(to, header("big", make([]byte, 200_000))))
	require.Equal(t, spillway.Failed, class(to, header("amqp.expiration", []byte("soon"))))
	require.Empty(t, class(to, header("amqp.user-id", []byte("another"))))
	require.Equal(t, spillway.Unavailable, class(to, spillway.Record{}))
}

func (b *broker) secondMove(t *testing.T) {
	side := b.queue(t, nil)
	require.NoError(t, b.target(t, side).Deliver(t.Context(), &target.Delivery{Record: spillway.Record{Key: []byte("first-side-queue"), Headers: []spillway.Header{
		{Key: "spillway.key", Value: []byte("eu.order")}, {Key: "via", Value: []byte("a")}, {Key: "via", Value: []byte("b")},
	}}}))
	require.Equal(t, amqp.Table{"spillway.key": "eu.order", "via": []any{"a", "b"}}, (<-b.consume(t, side, 0)).Headers)
}
