package httptarget

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spillway/spillway"
)

const (
	maxIdleConnections = 16384
	connectTimeout     = 30 * time.Second
	// idleTimeout is below the minute after which many load balancers drop a connection.
	idleTimeout = 50 * time.Second
)

// newTransport returns a transport for HTTP/1.1 only. HTTP/2 would put all the
// workers on one connection, and so on one server behind a TCP load balancer.
func newTransport(proxy func(*http.Request) (*url.URL, error)) *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) {
			if sent, ok := r.Context().Value(sentKey{}).(*bool); ok {
				if *sent {
					return nil, io.ErrUnexpectedEOF
				}
				*sent = true
			}
			return proxy(r)
		},
		OnProxyConnectResponse: proxyRefusal,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:        &tls.Config{MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		TLSHandshakeTimeout:    connectTimeout,
		Protocols:              &protocols,
		MaxIdleConnsPerHost:    maxIdleConnections,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: 1 << 20,
		DisableCompression:     true,
	}
}

type sentKey struct{}

// sendOnce keeps the transport from resending a request that has no body. When
// a kept connection closes without an answer, the transport resends whatever has
// an Idempotency-Key on one idle connection after another, so a record that
// crashes its handler would arrive thousands of times, unseen by the breaker.
// The transport asks for the proxy before each try, which is where that is refused.
func sendOnce(ctx context.Context) context.Context {
	return context.WithValue(ctx, sentKey{}, new(bool))
}

// proxyRefusal classes a proxy's answer to CONNECT, which has seen no record.
func proxyRefusal(_ context.Context, proxy *url.URL, _ *http.Request, r *http.Response) error {
	if r.StatusCode == http.StatusOK {
		return nil
	}
	class := spillway.Misconfigured
	if c := classOf(r.StatusCode); c == spillway.Unavailable || c == spillway.Failed {
		class = spillway.Unavailable
	}
	return class.Wrap(fmt.Errorf("the proxy %s answered %s; check HTTPS_PROXY and NO_PROXY", proxy.Host, statusName(r.StatusCode)))
}

// noAnswer classes a call that got no HTTP answer. That is never the record's
// fault: a connection that went stale looks just like one that the record broke.
func (t *Target) noAnswer(ctx context.Context, err error) error {
	class, why := spillway.Unavailable, t.login.current.Load().secrets.excerpt(err.Error())
	failure, isFailure := errors.AsType[*spillway.Failure](err)
	op, isOp := errors.AsType[*net.OpError](err)
	switch {
	case isFailure:
		class = failure.Class
	case errors.As(err, new(*tls.CertificateVerificationError)):
		class, why = spillway.Misconfigured, why+"; check the host's name, or name its authority's certificate in --to-ca or SSL_CERT_FILE"
	case errors.As(err, new(tls.RecordHeaderError)) && !t.answered.Load():
		class, why = spillway.Misconfigured, "it does not speak TLS; check the port, or use http://"
	case isOp && op.Op == "remote error" && refusesHandshake(op.Err.Error()):
		class, why = spillway.Misconfigured, why+"; it may want a client certificate (--to-cert), or another version of TLS"
	case strings.Contains(err.Error(), "malformed HTTP") && !t.answered.Load():
		class, why = spillway.Misconfigured, why+"; it does not speak HTTP/1.1, so check the port and the scheme"
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return class.Wrap(fmt.Errorf("%s: no answer in time: %w", t.name, ctx.Err()))
	case ctx.Err() != nil:
		return class.Wrap(fmt.Errorf("%s: %w", t.name, ctx.Err()))
	case isOp && op.Op == "proxyconnect":
		why += "; check the proxy in HTTP_PROXY or HTTPS_PROXY"
	case isOp && op.Op == "dial":
		why += "; check the address, and that the service is running"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		why = "the connection closed before an answer came"
	}
	return class.Wrap(fmt.Errorf("%s: %s", t.name, why))
}

// refusesHandshake tells the TLS alerts that will come again from those of a
// struggling server. crypto/tls exports only their text.
func refusesHandshake(alert string) bool {
	return containsAny(alert, "certificate", "handshake failure", "protocol", "security", "unrecognized name", "access denied")
}
