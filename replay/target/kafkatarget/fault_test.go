package kafkatarget_test

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/source/kafka"
)

func TestLeadersMove(t *testing.T) {
	t.Parallel()
	b := broker{testserver.Embedded(t, kfake.NumBrokers(3))}
	topic := b.Topic(t, 6, nil)
	to := b.target(t, topic)
	deliver(t, to, deliveries(sourcetest.Numbered("before", 50)))

	for p := range int32(3) {
		require.NoError(t, b.Cluster.MoveTopicPartition(topic, p, (b.Cluster.LeaderFor(topic, p)+1)%3))
	}
	left := deliveries(sourcetest.Numbered("after", 50))
	sourcetest.Await(t, "the new leaders to be found", func() bool {
		var failed []*target.Delivery
		for i, err := range to.DeliverBatch(t.Context(), left) {
			if err != nil {
				brokertest.RequireClass(t, spillway.Unavailable, err, topic)
				failed = append(failed, left[i])
			}
		}
		left = failed
		return len(left) == 0
	})
	assert.Len(t, b.read(t, topic), 100)
}

func TestAllReplicasMustAcknowledge(t *testing.T) {
	b := broker{testserver.Embedded(t)}
	topic := b.Topic(t, 1, nil)
	b.Cluster.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		if acks := r.(*kmsg.ProduceRequest).Acks; acks != -1 {
			t.Errorf("acks is %d", acks)
		}
		resp := r.ResponseKind().(*kmsg.ProduceResponse)
		resp.Topics = []kmsg.ProduceResponseTopic{{Topic: topic, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.NotEnoughReplicas.Code}}}}
		return resp, nil, true
	})
	// The second record is a request of its own, and must not overtake the first.
	errs := b.target(t, topic).DeliverBatch(t.Context(), deliveries([]spillway.Record{{}, {Value: noise(600 << 10)}}))
	if got := b.read(t, topic); len(errs) != 2 || len(got) > 0 {
		t.Fatalf("got errors %v and %d records, want both to fail", errs, len(got))
	}
	for _, err := range errs {
		brokertest.RequireClass(t, spillway.Unavailable, err, "Not Enough Replicas")
	}
}

func TestBadUse(t *testing.T) {
	b := broker{testserver.Embedded(t)}
	for _, topic := range []string{"", "..", "a b", "a/b", strings.Repeat("x", 250)} {
		if _, err := kafkatarget.New(kafka.Connection{Brokers: b.Addrs}, topic); err == nil {
			t.Errorf("topic %q was accepted", topic)
		}
	}
	web := httptest.NewTLSServer(http.NotFoundHandler())
	defer web.Close()
	wrong := newTarget(t, kafka.Connection{Brokers: []string{web.Listener.Addr().String()}}, "orders")
	brokertest.RequireClass(t, spillway.Unavailable, wrong.Check(t.Context()), "expects TLS")

	to := b.target(t, b.Topic(t, 1, nil))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	brokertest.RequireClass(t, spillway.Unavailable, to.Deliver(ctx, new(target.Delivery)), "canceled")
	require.NoError(t, to.Close())
	brokertest.RequireClass(t, spillway.Misconfigured, to.Deliver(t.Context(), new(target.Delivery)), "closed")
}

// plain is SASL PLAIN for the user "app".
type plain struct{ password string }

func (plain) Name() string { return "PLAIN" }

func (p plain) Start(context.Context, string) ([]byte, func([]byte) ([]byte, bool, error), error) {
	return []byte("\x00app\x00" + p.password), func([]byte) ([]byte, bool, error) { return nil, true, nil }, nil
}

func TestOneConnectionServesWriterAndReader(t *testing.T) {
	lender := httptest.NewTLSServer(http.NotFoundHandler()) // of a certificate for 127.0.0.1
	defer lender.Close()
	k := testserver.Embedded(t, kfake.SeedTopics(1, "orders"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "app", "hunter2"),
		kfake.TLS(&tls.Config{Certificates: lender.TLS.Certificates}))
	conn := kafka.Connection{Brokers: k.Addrs, TLS: lender.Client().Transport.(*http.Transport).TLSClientConfig, SASL: plain{"hunter2"}}
	records := sourcetest.Numbered("a", 3)
	deliver(t, newTarget(t, conn, "orders"), deliveries(records))
	sourcetest.Same(t, read(t, conn, "orders"), records)

	distrustful := conn
	distrustful.TLS = conn.TLS.Clone()
	distrustful.TLS.ServerName = "other.invalid"
	brokertest.RequireClass(t, spillway.Misconfigured, newTarget(t, distrustful, "orders").Check(t.Context()), "not trusted")
}

func (b broker) testLogin(t *testing.T, addr string) {
	topic := b.Topic(t, 1, nil)
	conn := kafka.Connection{Brokers: []string{addr}, SASL: plain{"hunter2"}}
	records := sourcetest.Numbered("a", 3)
	deliver(t, newTarget(t, conn, topic), deliveries(records))
	sourcetest.Same(t, read(t, conn, topic), records)

	conn.SASL = plain{"wrong"}
	brokertest.RequireClass(t, spillway.Misconfigured, newTarget(t, conn, topic).Check(t.Context()), "refused the login")
	conn.SASL = nil
	brokertest.RequireClass(t, spillway.Unavailable, newTarget(t, conn, topic).Check(t.Context()), "SASL login")
}
