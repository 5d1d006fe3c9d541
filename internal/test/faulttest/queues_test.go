//go:build unix

package faulttest

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
	goredis "github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/internal/test/testserver"
)

const queue = "orders"

// newRabbitMQ returns a quorum queue on a node of the world's own.
func newRabbitMQ(w *world, _ *cluster) broker {
	starting.Lock()
	defer starting.Unlock()
	server := testserver.RabbitMQ(w.t)
	proxy := testserver.Proxy(w.t, server.Addr)
	login := "amqp://" + testserver.RabbitMQUser + ":" + testserver.RabbitMQPassword + "@"
	// Each use has a connection of its own, so a restart leaves none broken.
	use := func(f func(*amqp.Channel) error) error {
		conn, err := amqp.Dial(login + server.Addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		channel, err := conn.Channel()
		if err != nil {
			return err
		}
		return f(channel)
	}
	must(w.t, use(func(c *amqp.Channel) error {
		if _, err := c.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "quorum"}); err != nil {
			return err
		}
		return c.QueueBind(queue, "", "amq.fanout", false, nil)
	}))
	offsets := func() Offsets {
		var q amqp.Queue
		w.until("the queue's length", func() bool {
			return use(func(c *amqp.Channel) (err error) {
				q, err = c.QueueDeclarePassive(queue, true, false, false, false, nil)
				return err
			}) == nil
		})
		return Offsets{0: int64(w.sent - q.Messages)}
	}
	return broker{
		flags: []string{"-b", login + proxy.Addr, "-t", queue}, env: []string{"SPILLWAY_RABBITMQ_MANAGEMENT=" + server.Management},
		proxies: []*testserver.ProxyServer{proxy}, offsets: offsets, restagesWhenCut: true,
		send: func(records []Record) {
			must(w.t, use(func(c *amqp.Channel) error { return publish(w, c, records) }))
		},
		stop: func() { server.Control(w.t, "stop_app") },
		start: func() {
			server.Control(w.t, "start_app")
			offsets()
		},
	}
}

func publish(w *world, c *amqp.Channel, records []Record) error {
	if err := c.Confirm(false); err != nil {
		return err
	}
	var confirmations []*amqp.DeferredConfirmation
	for _, r := range records {
		confirmation, err := c.PublishWithDeferredConfirm("amq.fanout", r.Key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(r.Value)})
		if err != nil {
			return err
		}
		confirmations = append(confirmations, confirmation)
	}
	for i, confirmation := range confirmations {
		if !confirmation.Wait() {
			return fmt.Errorf("the broker refused %s", records[i].Value)
		}
		w.produced(ID{Offset: int64(w.sent - len(records) + i)}, records[i], nil)
	}
	return nil
}

// newRedis returns a stream and its group, on a server of the world's own that flushes each change to disk.
func newRedis(w *world, _ *cluster) broker {
	const group = "service"
	ctx, port := w.t.Context(), fmt.Sprint(testserver.FreePort(w.t))
	server := testserver.Program(w.t, "Redis", "127.0.0.1:"+port, func(dir string) *exec.Cmd {
		return exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", dir, "--save", "", "--appendonly", "yes", "--appendfsync", "always")
	})
	proxy := testserver.Proxy(w.t, "127.0.0.1:"+port)
	client := goredis.NewClient(&goredis.Options{Addr: "127.0.0.1:" + port, Protocol: 2, ReadTimeout: waitLimit})
	w.t.Cleanup(func() { client.Close() })
	must(w.t, client.XGroupCreateMkStream(ctx, queue, group, "0").Err())
	return broker{
		flags: []string{"-b", "redis://" + proxy.Addr, "-g", group, "-t", queue}, proxies: []*testserver.ProxyServer{proxy},
		send: func(records []Record) {
			pipe := client.Pipeline()
			for i, r := range records {
				id, fields := ID{Offset: int64(w.sent - len(records) + i)}, []string{"value", r.Value}
				if r.Key != "" {
					fields = append(fields, "key", r.Key)
				}
				pipe.XAdd(ctx, &goredis.XAddArgs{Stream: queue, ID: fmt.Sprint(id.Offset+1, "-0"), Values: fields})
				w.produced(id, r, nil)
			}
			_, err := pipe.Exec(ctx)
			must(w.t, err)
		},
		offsets: func() Offsets {
			groups, err := client.XInfoGroups(ctx, queue).Result()
			must(w.t, err)
			read, err := strconv.ParseInt(strings.TrimSuffix(groups[0].LastDeliveredID, "-0"), 10, 64)
			must(w.t, err)
			return Offsets{0: read - groups[0].Pending}
		},
		stop: func() { server.Stop(w.t) },
		start: func() {
			server.Start(w.t)
			w.until("Redis to load its data", func() bool { return client.XLen(ctx, queue).Err() == nil })
		},
	}
}
