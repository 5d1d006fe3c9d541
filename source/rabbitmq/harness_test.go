package rabbitmq_test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rabbitmq"
)

var full = flag.Bool("full", false, "run the incident with 100,000 messages")

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

type broker struct {
	*testserver.RabbitMQServer
	// plain lacks the management API.
	plain, managed rabbitmq.Connection
	// reader lacks the right to configure too.
	reader rabbitmq.Connection
	major  int
	app    *amqp.Connection
	queues atomic.Int64
}

func TestBroker(t *testing.T) {
	for major, start := range map[int]func(testing.TB) *testserver.RabbitMQServer{3: testserver.RabbitMQ, 4: testserver.RabbitMQ4} {
		t.Run(fmt.Sprint("v", major), func(t *testing.T) {
			t.Parallel()
			(&broker{RabbitMQServer: start(t), major: major}).run(t)
		})
	}
}

func (b *broker) run(t *testing.T) {
	b.plain = rabbitmq.Connection{Host: b.Addr, User: testserver.RabbitMQUser, Password: testserver.RabbitMQPassword}
	b.managed = b.plain
	b.managed.Management = b.Management
	sourcetest.Await(t, "the broker", func() bool {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, b.Management, http.NoBody)
		require.NoError(t, err)
		answer, err := http.DefaultClient.Do(request)
		if err != nil {
			return false
		}
		require.NoError(t, answer.Body.Close())
		b.app, err = amqp.Dial("amqp://" + b.plain.User + ":" + b.plain.Password + "@" + b.Addr)
		return err == nil
	})
	t.Cleanup(func() { require.NoError(t, b.app.Close()) })
	require.True(t, strings.HasPrefix(b.app.Properties["version"].(string), fmt.Sprint(b.major, ".")), "the version is %s", b.app.Properties["version"])
	b.reader = rabbitmq.Connection{Host: b.Addr, User: "reader", Password: b.plain.Password}
	b.put(t, "users/reader", `{"password":"`+b.reader.Password+`","tags":""}`)
	b.put(t, "permissions/%2F/reader", `{"configure":"","write":"","read":".*"}`)
	tests := map[string]func(*testing.T){
		"incident": b.incident, "properties": b.properties, "failures": b.failures, "live": b.live,
		"auto-delete": b.autoDelete, "producers": b.producers, "login": b.login, "requeues": b.requeues,
		"tls": b.tls, "relay": b.relay, "single active consumer": b.singleActive, "limits": b.limits, "second move": b.secondMove,
		"odd headers": b.oddHeaders, "broken reads": b.brokenReads, "spent deliveries": b.spentDeliveries, "acknowledgements": b.acknowledgements,
		"late consumer": b.lateConsumer, "stop guard": b.stopGuard, "amqp 1.0": b.amqp10, "exchange": b.exchange, "dead-letter routes": b.deadLetterRoutes,
		"dead letters": b.deadLetters, "second death": b.secondDeath,
	}
	for _, kind := range []string{"classic", "quorum"} {
		for how, conn := range map[string]rabbitmq.Connection{"plain": b.plain, "managed": b.managed} {
			tests[kind+" "+how] = func(t *testing.T) {
				sourcetest.RunQueue(t, sourcetest.QueueHarness{
					Shuffles: kind == "quorum" && how == "plain",
					Open:     func(t *testing.T) source.Queue { return open(t, conn) },
					Queue: func(t *testing.T, values []string) string {
						name := b.queue(t, amqp.Table{"x-queue-type": kind})
						b.publish(t, name, len(values), func(i int) (string, amqp.Publishing) { return "", amqp.Publishing{Body: []byte(values[i])} })
						return name
					},
				})
			}
		}
	}
	brokertest.Parallel(t, tests)
}

// put changes something through the management API.
func (b *broker) put(t *testing.T, path, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, b.Management+"/api/"+path, strings.NewReader(body))
	require.NoError(t, err)
	request.SetBasicAuth(b.plain.User, b.plain.Password)
	request.Header.Set("Content-Type", "application/json")
	answer, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, answer.Body.Close())
	require.Less(t, answer.StatusCode, 300, path)
}

func (b *broker) channel(t *testing.T) *amqp.Channel {
	t.Helper()
	ch, err := b.app.Channel()
	require.NoError(t, err)
	t.Cleanup(func() { _ = ch.Close() })
	return ch
}

// queue declares a queue, behind a fanout exchange of the same name.
func (b *broker) queue(t *testing.T, arguments amqp.Table) string {
	t.Helper()
	name, ch := fmt.Sprint("orders-", b.queues.Add(1)), b.channel(t)
	_, err := ch.QueueDeclare(name, true, arguments["auto-delete"] == true, false, false, arguments)
	require.NoError(t, err)
	require.NoError(t, ch.ExchangeDeclare(name, "fanout", false, false, false, false, nil))
	require.NoError(t, ch.QueueBind(name, "", name, false, nil))
	return name
}

func (b *broker) publish(t *testing.T, queue string, n int, message func(i int) (key string, m amqp.Publishing)) {
	t.Helper()
	ch := b.channel(t)
	require.NoError(t, ch.Confirm(false))
	var confirmations []*amqp.DeferredConfirmation
	for i := range n {
		key, m := message(i)
		c, err := ch.PublishWithDeferredConfirm(queue, key, false, false, m)
		require.NoError(t, err)
		confirmations = append(confirmations, c)
	}
	for _, c := range confirmations {
		require.True(t, c.Wait())
	}
}

func numbered(i int) (string, amqp.Publishing) {
	return fmt.Sprint("key-", i%500), amqp.Publishing{Body: fmt.Appendf(nil, "%0200d", i), DeliveryMode: amqp.Persistent}
}

func (b *broker) consume(t *testing.T, queue string, prefetch int) <-chan amqp.Delivery {
	t.Helper()
	ch := b.channel(t)
	require.NoError(t, ch.Qos(prefetch, 0, false))
	deliveries, err := ch.Consume(queue, "", prefetch == 0, false, false, false, nil)
	require.NoError(t, err)
	return deliveries
}

func open(t *testing.T, conn rabbitmq.Connection) *rabbitmq.Source {
	t.Helper()
	src, err := rabbitmq.Open(t.Context(), conn)
	return brokertest.Closing(t, src, err)
}

func waiting(t *testing.T, src source.Queue, queue string) int {
	t.Helper()
	n, err := src.Waiting(t.Context(), queue)
	require.NoError(t, err)
	return int(n)
}
