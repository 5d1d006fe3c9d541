package httptarget

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
)

// counted is a server that counts what reaches it.
type counted struct {
	*httptest.Server
	connections, requests atomic.Int64
}

func newCounted(t *testing.T, h http.HandlerFunc) *counted {
	s := &counted{}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		h(w, r)
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	t.Cleanup(s.Close)
	return s
}

func accept(http.ResponseWriter, *http.Request) {}

func trust(to *Target, s *counted) {
	to.transport.TLSClientConfig.RootCAs = x509.NewCertPool()
	to.transport.TLSClientConfig.RootCAs.AddCert(s.Certificate())
}

func TestConnectionsAreKept(t *testing.T) {
	const workers = 400
	var arrived sync.WaitGroup
	s := newCounted(t, func(w http.ResponseWriter, _ *http.Request) {
		arrived.Done()
		arrived.Wait()
		_, _ = io.WriteString(w, "ok")
	})
	s.Start()
	to := open(t, s.URL)
	for range 3 {
		arrived.Add(workers)
		var wg sync.WaitGroup
		for range workers {
			wg.Go(func() { assert.NoError(t, to.Deliver(t.Context(), delivery("{}"))) })
		}
		wg.Wait()
	}
	assert.Less(t, s.connections.Load(), int64(2*workers))
}

func TestRecordThatBreaksTheConnectionIsSentOnce(t *testing.T) {
	for _, value := range []string{"{}", ""} {
		s := newCounted(t, func(_ http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); string(body) != "good" {
				panic(http.ErrAbortHandler)
			}
		})
		s.Start()
		to := open(t, s.URL)
		require.NoError(t, to.Deliver(t.Context(), delivery("good")))
		brokertest.RequireClass(t, spillway.Unavailable, to.Deliver(t.Context(), delivery(value)), "closed before an answer")
		assert.EqualValues(t, 2, s.requests.Load())
	}
}

func TestStaleConnectionIsNotTheRecordsFault(t *testing.T) {
	s := newCounted(t, accept)
	s.Start()
	to := open(t, s.URL)
	for range 50 {
		if err := to.Deliver(t.Context(), delivery("{}")); err != nil {
			brokertest.RequireClass(t, spillway.Unavailable, err, s.URL)
			require.NoError(t, to.Deliver(t.Context(), delivery("{}")))
		}
		s.CloseClientConnections()
	}
	assert.EqualValues(t, 50, s.requests.Load())
}

func TestCheckAndTLS(t *testing.T) {
	s := newCounted(t, accept)
	s.StartTLS()
	to := open(t, s.URL)
	brokertest.RequireClass(t, spillway.Misconfigured, to.Check(t.Context()), "certificate")
	brokertest.RequireClass(t, spillway.Misconfigured, to.Deliver(t.Context(), delivery("{}")), "certificate")
	brokertest.RequireClass(t, spillway.Misconfigured, open(t, strings.Replace(s.URL, "https", "http", 1)).Deliver(t.Context(), delivery("")), "use https://")

	to = open(t, s.URL)
	trust(to, s)
	require.NoError(t, to.Check(t.Context()))
	assert.Zero(t, s.requests.Load())
	require.NoError(t, to.Deliver(t.Context(), delivery("{}")))

	s.Close()
	brokertest.RequireClass(t, spillway.Unavailable, to.Check(t.Context()), "check the address")
	brokertest.RequireClass(t, spillway.Unavailable, to.Deliver(t.Context(), delivery("{}")), s.URL)
}

func TestMissingClientCertificateIsMisconfigured(t *testing.T) {
	s := newCounted(t, accept)
	s.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12}
	s.StartTLS()
	to := open(t, s.URL)
	trust(to, s)
	brokertest.RequireClass(t, spillway.Misconfigured, to.Check(t.Context()), "client certificate")
}

func TestAnotherProtocolIsMisconfigured(t *testing.T) {
	to := open(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "-ERR unknown command\r\n")
			_ = conn.Close()
		}
	}))
	brokertest.RequireClass(t, spillway.Misconfigured, to.Deliver(t.Context(), delivery("")), "does not speak HTTP")
}

func TestProxy(t *testing.T) {
	origin := newCounted(t, accept)
	origin.StartTLS()
	proxy, err := url.Parse(serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") == "" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		far, err := net.Dial("tcp", origin.Listener.Addr().String())
		if !assert.NoError(t, err) {
			return
		}
		near, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}))
	require.NoError(t, err)
	to := open(t, origin.URL)
	to.transport = newTransport(http.ProxyURL(proxy))
	trust(to, origin)
	brokertest.RequireClass(t, spillway.Misconfigured, to.Check(t.Context()), "answered HTTP 407")
	assert.Zero(t, origin.connections.Load())

	proxy.User = url.UserPassword("me", "password")
	require.NoError(t, to.Check(t.Context()))
	require.NoError(t, to.Deliver(t.Context(), delivery("")))
	assert.EqualValues(t, 1, origin.requests.Load())
}
