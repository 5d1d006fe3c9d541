// Package httptarget delivers each record as one HTTP POST, whose body is the
// record's value, byte for byte. The headers are:
//
//	Idempotency-Key  the same on every attempt and in every run
//	Spillway-Id      topic:partition:offset
//	Spillway-Key     the key, percent-encoded; absent if it is null
//	Spillway-Header  name=value, percent-encoded, one for each of the record's headers; no = if the value is null
//	Spillway-Null    "key", "value" or "key, value", if those are null rather than empty
//	Content-Type     application/json if the value looks like JSON, otherwise application/octet-stream
//
// A user and password in the URL are sent as basic authentication. HTTP_PROXY,
// HTTPS_PROXY and NO_PROXY are honoured. Redirects are not followed.
package httptarget

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

const checkTimeout = 10 * time.Second

// Config says where to deliver.
type Config struct {
	// URL starts with http:// or https://.
	URL string
}

// Target is an HTTP endpoint. It sets no time limit on a delivery: the context does.
type Target struct {
	url *url.URL
	// name stands for the URL in errors. It has no path, which may hold a secret.
	name      string
	header    http.Header
	secrets   secrets
	transport *http.Transport
	// answered is whether the other end has ever spoken HTTP.
	answered atomic.Bool
}

var _ target.Checker = (*Target)(nil)

// New returns a target. It connects to nothing.
func New(c Config) (*Target, error) {
	u, err := parseURL(c.URL)
	if err != nil {
		return nil, fmt.Errorf("target URL %q %w: write it like https://host:8443/path", text.Clip(text.RedactURL(c.URL), 200), err)
	}
	t := &Target{
		url:       u,
		name:      u.Scheme + "://" + u.Host,
		header:    fixedHeader(u),
		secrets:   secretsOf(u),
		transport: newTransport(http.ProxyFromEnvironment),
	}
	return t, nil
}

func parseURL(s string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(s))
	switch {
	case err != nil: // Its text quotes the URL, secrets and all.
		return nil, errors.New("is malformed (check its port, and percent-encode special characters)")
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("does not start with http:// or https://")
	case u.Hostname() == "":
		return nil, errors.New("has no host")
	case strings.ContainsFunc(u.Host, func(r rune) bool { return r > unicode.MaxASCII }):
		return nil, errors.New("has a host that is not ASCII (use its xn-- form)")
	case strings.Contains(u.RawQuery, " "):
		return nil, errors.New("has a space in its query (use %20)")
	case u.Fragment != "":
		return nil, errors.New("has a #, and what follows would not be sent (use %23)")
	}
	if port, err := strconv.ParseUint(portOf(u), 10, 16); err != nil || port == 0 {
		return nil, errors.New("has a port outside 1 to 65535")
	}
	return u, nil
}

func portOf(u *url.URL) string {
	switch {
	case u.Port() != "":
		return u.Port()
	case u.Scheme == "https":
		return "443"
	}
	return "80"
}

// Deliver sends d in one request, and never in a second.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	response, err := t.transport.RoundTrip(t.request(ctx, recordHeader(d), d.Value))
	if err != nil {
		return t.noAnswer(ctx, err)
	}
	if !t.answered.Load() {
		t.answered.Store(true)
	}
	return t.outcome(response)
}

// Check connects, with the TLS handshake if there is one, and sends no request.
// For an http:// URL behind a proxy it therefore reaches only the proxy.
func (t *Target) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	conn, err := t.transport.NewClientConn(ctx, t.url.Scheme, net.JoinHostPort(t.url.Hostname(), portOf(t.url)))
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w; check the address, and any firewall on the way", t.noAnswer(ctx, err))
	} else if err != nil {
		return t.noAnswer(ctx, err)
	}
	_ = conn.Close() // It has shown all that was asked.
	return nil
}

// Close closes the connections that were kept alive.
func (t *Target) Close() error {
	t.transport.CloseIdleConnections()
	return nil
}
