package httptarget

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

func basicCredentials(user *url.Userinfo) string {
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}

// message is what one request carries.
type message struct {
	url    *url.URL
	header http.Header
	body   []byte
	// records is how many records a batch holds, and 0 for a record that is sent bare.
	records int
}

// single returns the message for one record.
func (t *Target) single(ctx context.Context, d *target.Delivery) (m message, err error) {
	m = message{url: t.url, header: t.recordHeader(d)}
	if t.method != http.MethodGet && t.method != http.MethodHead && t.method != http.MethodDelete {
		m.body = d.Value
	}
	if t.template != nil || t.body != nil {
		view := shape.View(ctx, d, t.decoder)
		if t.template != nil {
			m.url, err = t.template.fill(t.url, view)
		}
		if t.body != nil && err == nil {
			m.body, err = t.shapedBody(view)
		}
	}
	m.header["Content-Type"] = contentType(m.body)
	for _, p := range t.passed {
		p.set(m.header, d.Headers)
	}
	return m, err
}

func (t *Target) shapedBody(view *expression.View) ([]byte, error) {
	body, err := t.body.Bytes(view)
	if err == nil && body == nil {
		err = spillway.Rejected.Wrap(errors.New("the result is null"))
	}
	if err != nil {
		return nil, fmt.Errorf("--body: %w", err)
	}
	return body, nil
}

func (t *Target) request(ctx context.Context, m message, c *credentials) *http.Request {
	header := make(http.Header, len(m.header)+len(c.header)) // An earlier request of this message may still be reading its own.
	maps.Copy(header, m.header)
	maps.Copy(header, c.header)
	r := http.Request{Method: t.method, URL: m.url, Host: header.Get("Host"), Header: header, ContentLength: int64(len(m.body))}
	if len(m.body) == 0 {
		return r.WithContext(sendOnce(ctx))
	}
	r.Body = io.NopCloser(bytes.NewReader(m.body)) // Without GetBody, the transport cannot send it again.
	return r.WithContext(ctx)
}

// recordHeader returns the headers that describe one record.
func (t *Target) recordHeader(d *target.Delivery) http.Header {
	values := make([]string, 0, 4+len(d.Headers))
	h := make(http.Header, 8)
	set := func(name, value string) {
		values = append(values, value)
		h[name] = values[len(values)-1 : len(values) : len(values)]
	}
	if d.IdempotencyKey != "" {
		set("Idempotency-Key", t.keyField(d.IdempotencyKey))
	}
	set("Spillway-Id", percentEncode(d.ID().String(), isVisible))
	if d.Key != nil {
		set("Spillway-Key", percentEncode(string(d.Key), isUnreserved))
	}
	switch {
	case d.Key == nil && d.Value == nil:
		set("Spillway-Null", "key, value")
	case d.Key == nil:
		set("Spillway-Null", "key")
	case d.Value == nil:
		set("Spillway-Null", "value")
	}
	own := values[len(values):]
	for _, header := range d.Headers {
		field := percentEncode(header.Key, isUnreserved)
		if header.Value != nil {
			field += "=" + percentEncode(string(header.Value), isUnreserved)
		}
		own = append(own, field)
	}
	if len(own) > 0 {
		h["Spillway-Header"] = own
	}
	return h
}

// keyField returns an idempotency key as a header's value. For visible ASCII, Go's quoting is that of a structured field.
func (t *Target) keyField(key string) string {
	if key = percentEncode(key, isVisible); t.quoteKey {
		return strconv.Quote(key)
	}
	return key
}

func isVisible(c byte) bool { return ' ' < c && c <= '~' && c != '%' }

// isUnreserved leaves out + and the comma, so that form decoders read the text
// right, and so that it can be split again after a proxy has joined the headers.
func isUnreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '.' || c == '_' || c == '~'
}

func percentEncode(s string, keep func(byte) bool) string {
	const hex = "0123456789ABCDEF"
	var b strings.Builder
	from := 0
	for i := range len(s) {
		if c := s[i]; !keep(c) {
			b.WriteString(s[from:i])
			b.Write([]byte{'%', hex[c>>4], hex[c&15]})
			from = i + 1
		}
	}
	if from == 0 {
		return s
	}
	b.WriteString(s[from:])
	return b.String()
}

var jsonType, binaryType = []string{"application/json"}, []string{"application/octet-stream"}

// contentType judges an object or an array by its two ends: whether the inside
// is sound is for the target to say.
func contentType(body []byte) []string {
	b := bytes.Trim(text.TrimBOM(body), " \t\r\n")
	if len(b) == 0 {
		return binaryType
	}
	if first, last := b[0], b[len(b)-1]; first == '{' && last == '}' || first == '[' && last == ']' || json.Valid(b) {
		return jsonType
	}
	return binaryType
}
