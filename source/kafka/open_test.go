package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestParseAddress(t *testing.T) {
	for address, want := range map[string]string{
		"kafka-1":                       "kafka-1:9092",
		"a:1,b,a:1,":                    "a:1,b:9092",
		"\ufeff KAFKA://a:1, b:02/\r\n": "a:1,b:2",
		"PLAINTEXT://a:1,kafka://b:2":   "a:1,b:2",
		"[::1],[::1]:19092,127.0.0.1":   "[::1]:9092,[::1]:19092,127.0.0.1:9092",
	} {
		conn, err := ParseAddress(address)
		if got := strings.Join(conn.Brokers, ","); err != nil || got != want {
			t.Errorf("%q: got %q and %v, want %q", address, got, err, want)
		}
	}
	for address, want := range map[string]string{
		"":                       "names no broker",
		"kafka://":               "host is missing",
		":9092":                  "host is missing",
		"9092":                   "host is missing",
		"a:0":                    "from 1 to 65535",
		"a:70000":                "from 1 to 65535",
		"a:":                     "from 1 to 65535",
		"::1":                    "IPv6",
		"a\x1b[2J:1":             "brackets",
		"$(a):1":                 "neither a name",
		"http://a:1":             "scheme",
		"SSL://a:1":              "scheme",
		"kafka://a:1/orders":     "follow the port",
		"kafka://me:hunter2@a:1": "password",
		"me:hunter2@a:1":         "password",
	} {
		_, err := ParseAddress(address)
		wantFinal(t, err, want)
		if message := fmt.Sprint(err); strings.Contains(message, "hunter2") || strings.Contains(message, "\x1b") {
			t.Errorf("%q is not safe to print", message)
		}
	}
}

func closedPort(t *testing.T) string { return fmt.Sprint("127.0.0.1:", testserver.FreePort(t)) }

// silent returns an address that takes connections and never answers.
func silent(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l.Addr().String()
}

func TestOpenWrongAddress(t *testing.T) {
	t.Parallel()
	web, secure := httptest.NewServer(http.NotFoundHandler()), httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(web.Close)
	t.Cleanup(secure.Close)
	// Go's server would wait for the end of a line, where most others answer at once.
	eager := testserver.Serve(t, func(conn net.Conn) {
		fmt.Fprint(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		<-t.Context().Done()
	})
	hidden := testserver.Embedded(t)
	port := int32(testserver.FreePort(t))
	hidden.Cluster.ControlKey(kmsg.Metadata.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		resp := r.ResponseKind().(*kmsg.MetadataResponse)
		resp.Brokers = []kmsg.MetadataResponseBroker{{Host: "127.0.0.1", Port: port}}
		return resp, nil, true
	})
	withTLS := func(addr string) Connection {
		conn := Connection{Brokers: []string{addr}, TLS: secure.Client().Transport.(*http.Transport).TLSClientConfig.Clone()}
		conn.TLS.ServerName = "other.invalid"
		return conn
	}

	results := map[string]chan error{}
	for want, conn := range map[string]Connection{
		"no connection":           {Brokers: []string{closedPort(t)}},
		"at any of":               {Brokers: []string{closedPort(t), closedPort(t)}},
		"nothing answered":        {Brokers: []string{silent(t)}},
		"an HTTP server answered": {Brokers: []string{eager}},
		"cannot use Kafka at":     {Brokers: []string{web.Listener.Addr().String()}},
		"expects TLS":             {Brokers: []string{secure.Listener.Addr().String()}},
		"advertised.listeners":    {Brokers: []string{hidden.Addr}},
		"is not trusted":          withTLS(secure.Listener.Addr().String()),
		"does not speak TLS":      withTLS(eager),
		"no Kafka broker":         {},
	} {
		result := make(chan error, 1)
		results[want] = result
		go func() {
			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second) // it would put its own words in the error
			defer cancel()
			_, err := Open(ctx, Config{Connection: conn})
			result <- err
		}()
	}
	for want, result := range results {
		err := <-result
		t.Log(err)
		wantFinal(t, err, want)
	}
}

func TestOpenWithDeadBrokersInTheList(t *testing.T) {
	k := testserver.Embedded(t)
	topic := k.Topic(t, 1, nil)
	s, err := Open(t.Context(), Config{Connection: Connection{Brokers: []string{silent(t), closedPort(t), k.Addr}}})
	require.NoError(t, err)
	s.retryFor = 0 // a single wait on the silent address would fail the call
	for range 6 {
		_, err = s.Partitions(t.Context(), []string{topic})
		require.NoError(t, err)
		group(t, s, topic)
	}
	require.NoError(t, s.Close())
	_, err = s.Topics(t.Context())
	wantFinal(t, err, "closed")
}

func TestClusterMovesToAnotherBrokerOfTheList(t *testing.T) {
	first, port := testserver.Embedded(t), testserver.FreePort(t)
	s := broker{&testserver.KafkaServer{Addrs: []string{first.Addr, fmt.Sprint("127.0.0.1:", port)}}}.open(t, Config{})
	_, err := s.Topics(t.Context())
	require.NoError(t, err)
	first.Cluster.Close()
	testserver.Embedded(t, kfake.Ports(port), kfake.SeedTopics(1, "orders"))
	sourcetest.Await(t, "the other broker to be used", func() bool {
		topics, _ := s.Topics(t.Context())
		return slices.Contains(topics, "orders")
	})
}

func TestOpenRefusesBadSettings(t *testing.T) {
	for want, config := range map[string]Config{
		"fetch max bytes is 1 GiB": {FetchMaxBytes: 1 << 30},
		"fetch min bytes is 8 MiB": {FetchMinBytes: 8 << 20},
		"fetch max wait is 1h":     {FetchMaxWait: time.Hour},
	} {
		_, err := Open(t.Context(), config)
		wantFinal(t, err, want)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Open(ctx, Config{Connection: Connection{Brokers: []string{silent(t)}}}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the cancellation", err)
	}
}
