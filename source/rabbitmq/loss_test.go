package rabbitmq_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rabbitmq"
	"github.com/spillway/spillway/staging"
)

// limited is a quorum queue with version 4's default limit on version 3 too.
func (b *broker) limited(t *testing.T) string {
	if b.major == 3 {
		return b.queue(t, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 20})
	}
	return b.queue(t, amqp.Table{"x-queue-type": "quorum"})
}

func (b *broker) awaitCount(t *testing.T, queue string, n int) {
	t.Helper()
	src := open(t, b.plain)
	sourcetest.Await(t, fmt.Sprint(n, " messages"), func() bool { return waiting(t, src, queue) == n })
}

// staged replays a spill, and returns the headers of each distinct body.
func staged(t *testing.T, st *staging.Store, spill string) map[string]map[string]string {
	t.Helper()
	all := map[string]map[string]string{}
	_, err := replay.Run(t.Context(), st, target.Func(func(_ context.Context, d *target.Delivery) error {
		headers := map[string]string{}
		for _, h := range d.Headers {
			headers[h.Key] = string(h.Value)
		}
		all[string(d.Value)] = headers
		return nil
	}), replay.Options{Spill: spill, Workers: 1})
	require.NoError(t, err)
	return all
}

// longAsL sends the header "wide" with the type L, as py-amqp does and the Go client cannot.
type longAsL struct{ net.Conn }

func (c longAsL) Write(p []byte) (int, error) {
	return c.Conn.Write(bytes.ReplaceAll(p, []byte("\x04widel"), []byte("\x04wideL")))
}

func (b *broker) oddHeaders(t *testing.T) {
	queue := b.limited(t)
	b.publish(t, queue, 100, numbered)
	feeder, long := b.queue(t, amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": queue}), strings.Repeat("h", 131_000)
	b.publish(t, feeder, 1, func(int) (string, amqp.Publishing) {
		return "", amqp.Publishing{Headers: amqp.Table{"long": long}, MessageId: "m", Body: []byte("past the frame")}
	})
	b.awaitCount(t, queue, 101)
	python, err := amqp.DialConfig("amqp://"+b.plain.User+":"+b.plain.Password+"@"+b.Addr, amqp.Config{Dial: func(network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		return longAsL{conn}, err
	}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, python.Close()) })
	deep := []any{}
	for range 40 {
		deep = []any{deep}
	}
	(&broker{app: python}).publish(t, queue, 1, func(int) (string, amqp.Publishing) {
		return "", amqp.Publishing{Headers: amqp.Table{"wide": int64(-1 << 40), "deep": deep}, Body: []byte("odd")}
	})
	b.publish(t, queue, 100, func(i int) (string, amqp.Publishing) { return numbered(100 + i) })

	st := brokertest.Store(t)
	result := brokertest.Drain(t, open(t, b.managed), st, drain.Options{Topics: []string{queue}})
	require.EqualValues(t, 202, result.Claimed)
	all := staged(t, st, queue)
	require.Len(t, all, 202)
	require.True(t, all["past the frame"]["long"] == long)
	require.Equal(t, "m", all["past the frame"]["amqp.message-id"])
	require.Contains(t, all["past the frame"]["x-death"], feeder)
	require.Equal(t, "-1099511627776", all["odd"]["wide"])
	require.Equal(t, strings.Repeat("[", 41)+strings.Repeat("]", 41), all["odd"]["deep"])
}

// cutAt forwards connections to the broker, and cuts one just before it would pass on the word, so many times.
func (b *broker) cutAt(t *testing.T, word string, times int64) string {
	var cuts atomic.Int64
	return testserver.Serve(t, func(client net.Conn) {
		server, err := net.Dial("tcp", b.Addr)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(server, client) }()
		for buffer := make([]byte, 1<<20); ; {
			n, err := server.Read(buffer)
			if before, _, found := bytes.Cut(buffer[:n], []byte(word)); found {
				cut := cuts.Add(1)
				if cut <= times {
					_, _ = client.Write(before)
					return
				}
			}
			_, _ = client.Write(buffer[:n])
			if err != nil {
				return
			}
		}
	})
}

func (b *broker) brokenReads(t *testing.T) {
	for name, conn := range map[string]rabbitmq.Connection{"plain": b.plain, "managed": b.managed} {
		for _, cuts := range []int64{1, 1000} {
			t.Run(fmt.Sprint(name, " ", cuts), func(t *testing.T) {
				queue := b.limited(t)
				b.publish(t, queue, 100, func(i int) (string, amqp.Publishing) {
					if i == 40 {
						return "eu.order", amqp.Publishing{MessageId: "order-40", Body: bytes.Repeat([]byte("poison"), 9)}
					}
					return numbered(i)
				})
				st := brokertest.Store(t)
				conn.Host = b.cutAt(t, "poison", cuts)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				o := drain.Options{Topics: []string{queue}, Follow: cuts > 1}
				_, err := drain.Run(ctx, open(t, conn), st, o)
				if cuts == 1 {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, "delivery limit")
					require.ErrorContains(t, err, `"order-40"`)
					require.NotErrorIs(t, err, source.ErrUnavailable)
					t.Log(err)
				}
				// What the broker took back last may not be counted yet.
				sourcetest.Await(t, "every message", func() bool {
					result, err := drain.Run(ctx, open(t, b.plain), st, drain.Options{Topics: o.Topics})
					require.NoError(t, err)
					return result.Staged >= 100
				})
				all := staged(t, st, queue)
				require.Len(t, all, 100)
				for body, headers := range all {
					require.Contains(t, []string{"", "0", "1", "2", "3", "4"}, headers["x-delivery-count"], body)
				}
			})
		}
	}
}

// spentDeliveries stands for drains that are run again and again, and die before they acknowledge.
func (b *broker) spentDeliveries(t *testing.T) {
	queue := b.queue(t, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3})
	b.publish(t, queue, 30, numbered)
	left := 30
	for range 6 {
		src := open(t, b.managed)
		records, acknowledge, err := src.Receive(t.Context(), queue, 1)
		require.NoError(t, err)
		require.Len(t, records, 1)
		require.NoError(t, acknowledge(t.Context()))
		left--
		records, acknowledge, err = src.Receive(t.Context(), queue, 100)
		require.NoError(t, err)
		if len(records) == 1 {
			require.NoError(t, acknowledge(t.Context()))
			left--
		}
		require.NoError(t, src.Close())
		b.awaitCount(t, queue, left)
	}

	// A caller that never acknowledges is stopped before the broker drops anything.
	queue, src := b.limited(t), open(t, b.plain)
	b.publish(t, queue, 1, numbered)
	var err error
	sourcetest.Await(t, "a refusal", func() bool {
		_, _, err = src.Receive(t.Context(), queue, 1)
		return err != nil
	})
	require.ErrorContains(t, err, `"key-0"`)
	b.awaitCount(t, queue, 1)
}

func (b *broker) acknowledgements(t *testing.T) {
	for name, conn := range map[string]rabbitmq.Connection{"plain": b.plain, "reader": b.reader} {
		t.Run(name, func(t *testing.T) {
			total := 5000
			if name == "reader" && !*full { // The broker flushes its log for each message that is fetched alone.
				total = 500
			}
			queue := b.limited(t)
			b.publish(t, queue, total, numbered)
			st := brokertest.Store(t)
			src, began := open(t, conn), time.Now()
			result := brokertest.Drain(t, src, st, drain.Options{Topics: []string{queue}})
			t.Logf("drained %d in %s", result.Claimed, time.Since(began))
			require.Equal(t, drain.CountsAgree, result.Counts[0].Verdict)
			require.NoError(t, src.Close())
			q, err := b.channel(t).QueueDeclarePassive(queue, false, false, false, false, nil)
			require.NoError(t, err)
			require.Equal(t, []int{total, total, 0, 0}, []int{int(result.Claimed), len(staged(t, st, queue)), q.Messages, q.Consumers})
		})
	}
}

// lateConsumer starts the application while a batch is being staged. It must not pass for the batch's own hold on the queue.
func (b *broker) lateConsumer(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			queue, src := b.queue(t, amqp.Table{"x-queue-type": kind}), open(t, b.plain)
			b.publish(t, queue, 30, numbered)
			for _, limit := range []int{1, 10} {
				records, acknowledge, err := src.Receive(t.Context(), queue, limit)
				require.NoError(t, err)
				require.Len(t, records, limit)
				if limit > 1 {
					<-b.consume(t, queue, 1)
				}
				require.NoError(t, acknowledge(t.Context()))
			}
		})
	}
}

func (b *broker) stopGuard(t *testing.T) {
	wrong, down, both := b.managed, b.managed, b.reader
	wrong.Management = strings.Replace(b.Management, "//", "//oncall:wrong@", 1)
	proxy := testserver.Proxy(t, strings.TrimPrefix(b.Management, "http://"))
	proxy.SetDown(true)
	down.Management, both.Management = "http://"+proxy.Addr, wrong.Management
	monitor := b.reader
	monitor.Management = strings.Replace(b.Management, "//", "//oncall:"+b.plain.Password+"@", 1)
	for name, c := range map[string]struct {
		conn  rabbitmq.Connection
		knows bool
	}{
		"managed": {b.managed, true}, "plain": {b.plain, true}, "wrong password": {wrong, true}, "down": {down, true},
		"only managed": {monitor, true}, "reader": {b.reader, false}, "neither": {both, false},
	} {
		for _, kind := range []string{"auto-delete", "transient auto-delete", "lasting"} {
			t.Run(name+" "+kind, func(t *testing.T) {
				queue, app, lasts := fmt.Sprint("guarded-", b.queues.Add(1)), b.channel(t), kind == "lasting"
				_, err := app.QueueDeclare(queue, kind != "transient auto-delete", !lasts, false, false, nil)
				require.NoError(t, err)
				require.NoError(t, app.QueueBind(queue, queue, "amq.direct", false, nil))
				b.publish(t, "amq.direct", 5, func(int) (string, amqp.Publishing) { return queue, amqp.Publishing{} })
				require.NoError(t, app.Qos(1, 0, false))
				deliveries, err := app.Consume(queue, "", false, false, false, false, nil)
				require.NoError(t, err)
				<-deliveries
				st := brokertest.Store(t)
				src := open(t, c.conn)
				told := brokertest.Drain(t, src, st, drain.Options{Topics: []string{queue}, MaxRecords: 1}).Said
				safe := lasts && c.knows
				require.Equal(t, safe, strings.Contains(told, "stop the application and give --wait"), told)

				// The queue's name now comes from the spill.
				stopped := false
				_, err = drain.Run(t.Context(), src, st, drain.Options{Stop: func(context.Context) error {
					stopped = true
					return app.Close()
				}})
				require.Equal(t, safe, stopped)
				if safe {
					require.NoError(t, err)
					return
				}
				require.ErrorIs(t, err, drain.ErrUsage)
				require.ErrorContains(t, err, map[bool]string{true: "is auto-delete, so", false: "cannot be checked"}[c.knows])
				require.NotContains(t, err.Error(), "oncall:")
				_, err = drain.Run(t.Context(), src, st, drain.Options{Wait: time.Millisecond})
				require.ErrorIs(t, err, drain.ErrUsage)
				require.Equal(t, 3, waiting(t, src, queue))
				if lasts { // The way on that the refusal names.
					require.NoError(t, app.Close())
					b.awaitCount(t, queue, 4)
					result := brokertest.Drain(t, src, st, drain.Options{Wait: time.Minute})
					require.EqualValues(t, 4, result.Claimed)
				}
			})
		}
	}
}

func (b *broker) amqp10(t *testing.T) {
	b.put(t, "vhosts/modern", `{}`)
	b.put(t, "permissions/modern/"+b.plain.User, `{"configure":".*","write":".*","read":".*"}`)
	b.put(t, "queues/modern/q", `{"durable":true}`)
	told := func(conn rabbitmq.Connection, copies bool) (all string) {
		conn.VirtualHost = "modern"
		st := brokertest.Store(t)
		src, o := open(t, conn), drain.Options{Topics: []string{"q"}, Notify: func(s string) { all += s }}
		_, err := drain.Preview(t.Context(), src, st, o)
		require.NoError(t, err)
		if copies {
			all += brokertest.Drain(t, src, st, o).Said
		}
		return all
	}
	require.Empty(t, told(b.managed, false))
	if b.major == 3 { // It has no messages in the form of AMQP 1.0.
		require.Empty(t, told(b.plain, false))
		return
	}
	require.Contains(t, told(b.plain, false), "Whether any producer uses AMQP 1.0 cannot be checked")

	producer, err := amqp10.Dial(t.Context(), "amqp://"+b.Addr, &amqp10.ConnOptions{HostName: "vhost:modern", SASLType: amqp10.SASLTypePlain(b.plain.User, b.plain.Password)})
	require.NoError(t, err)
	session, err := producer.NewSession(t.Context(), nil)
	require.NoError(t, err)
	sender, err := session.NewSender(t.Context(), "/queues/q", nil)
	require.NoError(t, err)
	require.NoError(t, sender.Send(t.Context(), &amqp10.Message{Value: "order", Properties: &amqp10.MessageProperties{Subject: new("created")}}, nil))
	sourcetest.Await(t, "the producer to show", func() bool { return strings.Contains(told(b.managed, false), "1 connection over AMQP 1.0") })
	require.NoError(t, producer.Close())
	require.Contains(t, told(b.plain, true), "Queue q has messages that were published over AMQP 1.0")
}
