// Package httptarget delivers records over HTTP. Unless [Config] says otherwise,
// each is one POST, whose body is the record's value, byte for byte. The headers are:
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
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

const checkTimeout = 10 * time.Second

// Config says where and how to deliver. Only the URL is needed.
type Config struct {
	// URL starts with http:// or https://. Its path and query may hold expressions
	// in braces, whose results are percent-encoded.
	URL string
	// Method is POST by default. GET, HEAD and DELETE have no body unless Body gives one.
	Method string
	// Headers are lines such as "Authorization: Bearer ${env:TOKEN}". New replaces
	// ${env:NAME} and ${file:PATH}, and a file is read again when it changes. Their values stay
	// out of errors and previews. An {expression} in one is sent as it stands, with a warning.
	Headers []string
	// PassHeaders name the headers of a record, such as traceparent, that are also
	// sent as headers of its request. They cannot go with Batch.
	PassHeaders []string
	// QuoteIdempotencyKey puts Idempotency-Key in double quotes, as the IETF's draft has it.
	QuoteIdempotencyKey bool
	// OAuth, if not nil, gives each request its Authorization.
	OAuth *OAuth
	// Body is an expression whose result is sent in the place of the value.
	Body string
	// OKStatus are more statuses that mean delivered. If any is a 2xx, no other 2xx does.
	OKStatus []int
	// CertFile and KeyFile are a client certificate and its key, in PEM, and may be
	// one file. CAFile holds the authorities to trust in the place of the system's.
	CertFile, KeyFile, CAFile string
	// Batch, if positive, puts up to so many records in a request, as a JSON array:
	// each in its JSON Lines form with its idempotency_key, or as Body makes it.
	Batch int
	// BatchBytes bounds the body of a batch of several records. The default is 1 MB.
	BatchBytes int
	// BatchLines sends JSON Lines in the place of an array.
	BatchLines bool
	// Decoder reads values that are not JSON, for expressions.
	Decoder target.Decoder
}

// Target is an HTTP endpoint. It sets no time limit on a delivery: the context does.
type Target struct {
	// url lacks what the template, if there is one, fills in.
	url      *url.URL
	template *template
	// name stands for the URL in errors. It has no path, which may hold a secret.
	name      string
	method    string
	login     login
	passed    []*passedHeader
	quoteKey  bool
	body      *expression.Program
	decoder   target.Decoder
	okStatus  []int
	batch     batching
	warnings  []string
	transport *http.Transport
	// answered is whether the other end has ever spoken HTTP.
	answered atomic.Bool
	// waiting is the warning that the login is refused, once it has been.
	waiting atomic.Pointer[string]
}

var (
	_ target.Batcher   = (*Target)(nil)
	_ target.Checker   = (*Target)(nil)
	_ target.Previewer = (*Target)(nil)
	_ target.Warner    = (*Target)(nil)
)

// New returns a target. It reads the files that c names, and connects to nothing.
func New(c Config) (*Target, error) {
	t := &Target{
		method: cmp.Or(strings.ToUpper(strings.TrimSpace(c.Method)), http.MethodPost), decoder: c.Decoder,
		okStatus: slices.Clone(c.OKStatus), quoteKey: c.QuoteIdempotencyKey, transport: newTransport(http.ProxyFromEnvironment),
	}
	fixed, template, err := parseTemplate(strings.TrimSpace(c.URL))
	if err != nil {
		return nil, err
	}
	if t.url, err = parseURL(fixed); err != nil {
		return nil, fmt.Errorf("target URL %q %w: write it like https://host:8443/path", text.Clip(text.RedactURL(c.URL), 200), err)
	}
	t.template, t.name = template, t.url.Scheme+"://"+t.url.Host
	t.login.url, t.login.lines, t.warnings = t.url, slices.Clone(c.Headers), headerWarnings(c.Headers)
	authorities, err := t.setCertificates(c)
	if err == nil && c.OAuth != nil {
		err = t.setOAuth(*c.OAuth, authorities)
	}
	if err == nil {
		err = t.login.start()
	}
	if err != nil {
		return nil, err
	}
	if !isToken(t.method) || t.method == http.MethodConnect {
		return nil, fmt.Errorf("--method %q cannot carry a record: use POST, PUT, PATCH, DELETE or GET", text.Clip(c.Method, 40))
	}
	for _, status := range c.OKStatus {
		if status < 200 || status > 599 {
			return nil, fmt.Errorf("--ok-status %d is no final HTTP status: give numbers from 200 to 599", status)
		}
	}
	if c.Body != "" {
		if t.body, err = expression.CompileDelivery(c.Body); err != nil {
			return nil, fmt.Errorf("--body: %w", err)
		}
	}
	if err := errors.Join(t.setBatching(c), t.setPassed(c)); err != nil {
		return nil, err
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

// Deliver sends d in one request. It sends a second only if the first was refused for its login, and there is a newer one.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	if t.batch.records > 0 {
		return shape.Only(t.DeliverBatch(ctx, []*target.Delivery{d}))
	}
	m, err := t.single(ctx, d)
	if err != nil {
		return err
	}
	return t.send(ctx, m)
}

func (t *Target) send(ctx context.Context, m message) error {
	used, err := t.login.get(ctx, false)
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		response, err := t.transport.RoundTrip(t.request(ctx, m, used))
		if err != nil {
			return t.noAnswer(ctx, err)
		}
		if !t.answered.Load() {
			t.answered.Store(true)
		}
		if t.accepts(response.StatusCode, m.records) {
			t.login.accept()
		} else if first && refusesLogin(response.StatusCode) {
			renewed, err := t.login.renew(ctx, used, response.StatusCode)
			if renewed != nil || err != nil {
				_ = response.Body.Close() // The status is all that counts.
			}
			if err != nil {
				return err
			} else if renewed != nil {
				used = renewed
				continue
			}
		}
		return t.outcome(response, m.records, used)
	}
}

// Check connects, with the TLS handshake if there is one, and sends the target no request. For an
// http:// URL behind a proxy it therefore reaches only the proxy. With OAuth it also gets a token.
func (t *Target) Check(ctx context.Context) error {
	if _, err := t.login.get(ctx, false); err != nil {
		return err
	}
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

// Warnings tells of headers that are not sent as they seem meant to be, and of a login that has ceased to work.
func (t *Target) Warnings() []string {
	warnings := slices.Clone(t.warnings)
	for _, p := range t.passed {
		warnings = append(warnings, p.warnings()...)
	}
	if waiting := t.waiting.Load(); waiting != nil {
		warnings = append(warnings, *waiting)
	}
	return warnings
}

// Close closes the connections that were kept alive.
func (t *Target) Close() error {
	t.transport.CloseIdleConnections()
	return nil
}
