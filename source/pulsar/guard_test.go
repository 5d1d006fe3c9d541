package pulsar_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/pulsartarget"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/pulsar"
)

// headerless stages records without their headers.
type headerless struct{ *pulsar.Source }

func (s headerless) Take(ctx context.Context, group, topic string, limit int) (source.Taken, error) {
	taken, err := s.Source.Take(ctx, group, topic, limit)
	for i := range taken.Records {
		taken.Records[i].Headers = nil
	}
	return taken, err
}

func (b *broker) target(t *testing.T, topic string) *pulsartarget.Target {
	return b.targetAs(t, b.connection(), topic)
}

func (b *broker) targetAs(t *testing.T, c pulsar.Connection, topic string) *pulsartarget.Target {
	to, err := pulsartarget.New(c, topic)
	return brokertest.Closing(t, to, err)
}

// readers has targets whose subscriptions do not keep every message.
func (b *broker) readers(t *testing.T) {
	b.Admin(t, "PUT", topics+"read", "")
	reader, err := b.client.CreateReader(client.ReaderOptions{Topic: "read", StartMessageID: client.EarliestMessageID()})
	require.NoError(t, err)
	defer reader.Close()
	assert.ErrorContains(t, b.target(t, "read").Check(t.Context()), "create-subscription")
	b.Admin(t, "PUT", topics+"read/subscription/__compaction", "")
	assert.ErrorContains(t, b.target(t, "read").Check(t.Context()), "create-subscription")

	b.Admin(t, "PUT", topics+"half/partitions", "2")
	b.Admin(t, "PUT", topics+"half-partition-0/subscription/"+group, "")
	assert.ErrorContains(t, b.target(t, "half").Check(t.Context()), "half-partition-1")
	b.Admin(t, "PUT", topics+"half-partition-1/subscription/"+group, "")
	require.NoError(t, b.target(t, "half").Check(t.Context()))
}

// expiring has targets that keep messages only within limits, which count from the replay.
func (b *broker) expiring(t *testing.T) {
	const brief = "persistent/public/brief/"
	b.Admin(t, "PUT", "namespaces/public/brief", `{"message_ttl_in_seconds":3600,"subscription_expiration_time_minutes":30,
		"retention_policies":{"retentionTimeInMinutes":10,"retentionSizeInMB":-1},
		"backlog_quota_map":{"destination_storage":{"limitSize":1048576,"policy":"consumer_backlog_eviction"}}}`)
	b.Admin(t, "PUT", brief+"jobs", "")
	b.Admin(t, "PUT", brief+"jobs/subscription/"+group, "")
	to, old := b.target(t, "public/brief/jobs"), time.Now().Add(-8*24*time.Hour)
	require.NoError(t, to.Deliver(t.Context(), &target.Delivery{Record: spillway.Record{
		Timestamp: old, Value: []byte("old"), Headers: []spillway.Header{{Key: "pulsar.event-time", Value: fmt.Append(nil, old.UnixMilli())}},
	}}))
	got := receive(t, b.subscribe(t, "public/brief/jobs", client.Shared), 1)[0]
	require.Equal(t, old.UnixMilli(), got.EventTime().UnixMilli())
	require.WithinDuration(t, time.Now(), got.PublishTime(), 10*time.Minute, "the TTL counts from the publish time")

	said := brokertest.Warnings(t, to)
	for _, want := range []string{"within 1h", "1 MiB", "without a consumer for 30m"} {
		require.Contains(t, said, want)
	}
	b.Admin(t, "PUT", brief+"log", "")
	require.Contains(t, brokertest.Warnings(t, b.target(t, "public/brief/log")), "only for its retention of 10m")

	b.topic(t, "lasting", 0)
	require.Empty(t, brokertest.Warnings(t, b.target(t, "lasting")))
	b.Admin(t, "POST", topics+"lasting/permissions/writer", `["produce"]`)
	writer := b.connection()
	writer.Token = b.Token("writer")
	to = b.targetAs(t, writer, "lasting")
	require.Contains(t, brokertest.Warnings(t, to), "Cannot tell whether")
	require.NoError(t, to.Deliver(t.Context(), &target.Delivery{Record: spillway.Record{Value: []byte("new")}}))
}

// deduplicated sends at once to a topic that confirms, and drops, a message whose sequence number is not the highest yet.
func (b *broker) deduplicated(t *testing.T) {
	const senders, each = 64, 40
	b.Admin(t, "PUT", "namespaces/public/once", `{"deduplicationEnabled":true}`)
	b.Admin(t, "PUT", "persistent/public/once/jobs", "")
	b.Admin(t, "PUT", "persistent/public/once/jobs/subscription/"+group, "")
	to := b.target(t, "public/once/jobs")
	var sending sync.WaitGroup
	for range senders {
		sending.Go(func() {
			for i := range each {
				assert.NoError(t, to.Deliver(t.Context(), &target.Delivery{Record: spillway.Record{Value: make([]byte, 1+i%4*10_000)}}))
			}
		})
	}
	sending.Wait()
	require.Contains(t, b.Admin(t, "GET", "persistent/public/once/jobs/stats", ""), fmt.Sprintf(`"msgBacklog":%d,`, senders*each))
}

// redeliveries gives messages back in every way that a drain does, to an application that allows them one delivery.
func (b *broker) redeliveries(t *testing.T) {
	for name, kind := range map[string]client.SubscriptionType{"again-shared": client.Shared, "again-keyed": client.KeyShared} {
		b.topic(t, name, 0)
		b.stop(t, b.subscribe(t, name, kind), name+"/stats")
		b.produce(t, name, 1, ofOneKey(numbers(20)...)...)
		take := func(src *pulsar.Source) source.Taken {
			taken, err := src.Take(t.Context(), group, name, 5)
			require.NoError(t, err)
			require.NotEmpty(t, taken.Records)
			return taken
		}
		for range 3 {
			src := b.open(t)
			take(src).Release()
			take(src)
			take(src) // This gives back the last, which was not acknowledged.
			require.NoError(t, src.Close())
		}
		// The broker forgets its counts when the last consumer leaves, so this time the application is there first.
		taken := take(b.open(t))
		app, err := b.client.Subscribe(client.ConsumerOptions{
			Topic: name, SubscriptionName: group, Type: kind, NackRedeliveryDelay: time.Millisecond,
			DLQ: &client.DLQPolicy{MaxDeliveries: 2, DeadLetterTopic: name + "-dead"},
		})
		require.NoError(t, err)
		taken.Release()
		messages := receive(t, app, 20)
		for _, m := range messages {
			require.Zero(t, m.RedeliveryCount())
		}
		app.Nack(messages[0])
		require.EqualValues(t, 1, receive(t, app, 1)[0].RedeliveryCount(), "the broker does count")
		app.Close()
	}
}

// aliases reaches the spill's own topic by another address, and with an admin API that fails.
func (b *broker) aliases(t *testing.T) {
	b.topic(t, "own", 0)
	b.produce(t, "own", 1, ofOneKey("one")...)
	var failing, foreign atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.Web})
	admin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch stats := strings.HasSuffix(r.URL.Path, "/own/stats"); {
		case stats && failing.Load():
			failing.Store(false)
			w.WriteHeader(http.StatusForbidden)
		case stats && foreign.Load():
			_, _ = w.Write([]byte(`{"ownerBroker":"elsewhere:8080"}`))
		default:
			forward.ServeHTTP(w, r)
		}
	}))
	defer admin.Close()
	s, from := b.shell(t), "pulsar://"+b.Addr
	s.Env = append(s.Env, "SPILLWAY_PULSAR_ADMIN="+admin.URL, "SPILLWAY_PULSAR_TARGET_ADMIN=http://"+b.Web)
	s.run(0, "drain -g app -t own -b "+from)

	alias := "replay --to pulsar://token:" + b.Token("admin") + "@" + strings.Replace(b.Addr, "127.0.0.1", "localhost", 1) + "/own"
	require.Contains(t, s.run(2, alias), "own source topic")
	failing.Store(true)
	require.Contains(t, s.run(2, alias), "cannot be told")
	require.Zero(t, b.stats(t, "own/stats").MsgBacklog)
	foreign.Store(true)
	s.run(0, alias)
	foreign.Store(false)

	failing.Store(true)
	require.Contains(t, s.run(2, "relay --spill new -g app -b "+from+" --to "+from+"/own"), "cannot be told")
}
