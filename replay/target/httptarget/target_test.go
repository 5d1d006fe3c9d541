package httptarget

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay/target"
)

func open(t testing.TB, address string) *Target { return openWith(t, Config{URL: address}) }

func serve(t testing.TB, h http.HandlerFunc) string {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.URL
}

func delivery(value string) *target.Delivery {
	return &target.Delivery{
		Record:         spillway.Record{Topic: "orders", Partition: 3, Offset: 1042, Key: []byte("A17"), Value: []byte(value)},
		IdempotencyKey: "5f1c:orders:3:1042:0",
	}
}

// received returns the request that d becomes, and its body.
func received(t *testing.T, d *target.Delivery) (*http.Request, string) {
	requests, bodies := make(chan *http.Request, 1), make(chan string, 1)
	address := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- r
		bodies <- string(body)
	})
	require.NoError(t, open(t, strings.Replace(address, "://", "://me:p%40ss@", 1)+"/a%2Fb?x=1").Deliver(t.Context(), d))
	return <-requests, <-bodies
}

func TestRequest(t *testing.T) {
	d := delivery("\x00\xff\r\n")
	d.Key = []byte("../a b+é\r\nX: y\x00")
	d.Headers = []spillway.Header{
		{Key: "z", Value: []byte("1,2")}, {Key: "a=b", Value: []byte{0xff}}, {Key: "z"}, {Key: "z", Value: []byte{}}, {Key: ""},
	}
	r, body := received(t, d)
	assert.Equal(t, "POST /a%2Fb?x=1", r.Method+" "+r.RequestURI)
	assert.Equal(t, string(d.Value), body)
	assert.Equal(t, http.Header{
		"Authorization":   {"Basic bWU6cEBzcw=="},
		"Content-Length":  {"4"},
		"Content-Type":    {"application/octet-stream"},
		"Idempotency-Key": {"5f1c:orders:3:1042:0"},
		"Spillway-Id":     {"orders:3:1042"},
		"Spillway-Key":    {"..%2Fa%20b%2B%C3%A9%0D%0AX%3A%20y%00"},
		"Spillway-Header": {"z=1%2C2", "a%3Db=%FF", "z", "z=", ""},
		"User-Agent":      {"spillway"},
	}, r.Header)
}

func TestNullIsNotEmpty(t *testing.T) {
	for want, record := range map[string]spillway.Record{
		"key, value": {}, "key": {Value: []byte{}}, "value": {Key: []byte{}}, "": {Key: []byte{}, Value: []byte{}},
	} {
		r, _ := received(t, &target.Delivery{Record: record})
		assert.Equal(t, want, r.Header.Get("Spillway-Null"))
		assert.Equal(t, record.Key != nil, r.Header["Spillway-Key"] != nil)
		assert.Equal(t, "0", r.Header.Get("Content-Length"))
	}
}

func TestContentType(t *testing.T) {
	for _, body := range []string{`{}`, " [1]\r\n", `"a"`, `12`, "\uFEFF{}"} {
		assert.Equal(t, jsonType, contentType([]byte(body)), body)
	}
	for _, body := range []string{"", "text", "12 apples", "\n{\x08\x01", "[INFO] up"} {
		assert.Equal(t, binaryType, contentType([]byte(body)), body)
	}
}

func TestStatuses(t *testing.T) {
	var redirected atomic.Bool
	to := open(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		redirected.CompareAndSwap(false, r.URL.Path == "/moved")
		body, _ := io.ReadAll(r.Body)
		status, _ := strconv.Atoi(string(body))
		w.Header().Set("Location", "/moved")
		w.WriteHeader(status)
	}))
	for class, statuses := range map[spillway.Class][]int{
		spillway.Rejected:      {400, 404, 410, 413, 415, 422, 431, 460},
		spillway.Failed:        {409, 500, 550, 999},
		spillway.Unavailable:   {408, 429, 502, 503, 504, 507, 522},
		spillway.Misconfigured: {301, 302, 304, 307, 308, 401, 403, 405, 407, 501},
	} {
		for _, status := range statuses {
			brokertest.RequireClass(t, class, to.Deliver(t.Context(), delivery(strconv.Itoa(status))), "HTTP "+strconv.Itoa(status))
		}
	}
	for _, status := range []string{"200", "201", "202", "204"} {
		assert.NoError(t, to.Deliver(t.Context(), delivery(status)))
	}
	assert.False(t, redirected.Load())
}

func TestRetryAfter(t *testing.T) {
	to := open(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
		w.Header().Set("Retry-After", string(body))
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	for value, want := range map[string]time.Duration{
		"7": 7 * time.Second, "0.5": time.Second / 2, "Mon, 01 Jan 2001 00:02:00 GMT": 2 * time.Minute,
		"99999999999999999999":          (1<<31 - 1) * time.Second,
		"Sun, 31 Dec 2000 00:00:00 GMT": 0, "": 0, "-5": 0, "NaN": 0, "soon": 0,
	} {
		var f *spillway.Failure
		require.ErrorAs(t, to.Deliver(t.Context(), delivery(value)), &f)
		assert.Equal(t, want, f.RetryAfter, value)
	}
}

func TestErrorTextIsShortSafeAndWithoutSecrets(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		w.Header().Set("Location", "https://other.example"+r.RequestURI)
		w.WriteHeader(http.StatusFound)
		_, _ = io.WriteString(w, "no\n  route\x1b[2J\x00\xff "+r.RequestURI+" "+r.FormValue("token")+" "+password+" "+
			r.Header.Get("Authorization")+strings.Repeat(" more", 1e5))
	})
	secret := "://me:SECRET1@" + address[len("http://"):] + "/hook/SECRET2aaaaaaaaaaaaaaa?token=SECRET%2F3&SECRET4"
	err := open(t, "http"+secret).Deliver(t.Context(), delivery("{}"))
	require.ErrorContains(t, err, `HTTP 302 Found: no route\x1b[2J\x00\xff /hook/xxxxx?token=xxxxx&xxxxx xxxxx xxxxx Basic xxxxx more`)
	require.ErrorContains(t, err, "deliver to https://other.example/hook/")
	assert.Less(t, len(err.Error()), 450)
	assert.NotContains(t, err.Error(), "SECRET")

	err = open(t, "https"+secret).Deliver(t.Context(), delivery("{}"))
	brokertest.RequireClass(t, spillway.Misconfigured, err, "use http://")
	assert.NotContains(t, err.Error(), "SECRET")

	assert.Equal(t, "bad ", secretsOf(&url.URL{RawQuery: "k=SECRET5"}).trimPartial("bad SECR"))
}

func TestBadURLs(t *testing.T) {
	for address, want := range map[string]string{
		"":                           "does not start with http",
		"localhost:8080/a":           "does not start with http",
		"http:///a?token=SECRET":     "has no host",
		"http://me:SECRET@host:x/":   "is malformed",
		"http://me:SECRET%zz@host/":  "is malformed",
		"http://me:SECRET@host:7e4/": "is malformed",
		"http://host:70000/":         "port outside",
		"http://host/?a=SECRET b":    "has a space",
		"http://host/?a=b#SECRET":    "has a #",
	} {
		_, err := New(Config{URL: address})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "SECRET")
	}
	assert.Equal(t, "https://host", open(t, " HTTPS://host/a\r\n").name)
}

func TestSilenceIsUnavailable(t *testing.T) {
	to := open(t, serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := to.Deliver(ctx, delivery(""))
	brokertest.RequireClass(t, spillway.Unavailable, err, "no answer in time")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestStatusCountsThoughTheBodyNeverEnds(t *testing.T) {
	to := open(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if string(body) == "bad" {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		for err := error(nil); err == nil && string(body) == "flood"; {
			_, err = w.Write(make([]byte, 4096))
		}
		_, _ = io.WriteString(w, "so far")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	assert.NoError(t, to.Deliver(t.Context(), delivery("flood")))
	assert.NoError(t, to.Deliver(t.Context(), delivery("stall")))
	brokertest.RequireClass(t, spillway.Rejected, to.Deliver(t.Context(), delivery("bad")), "HTTP 422")
}

func TestEarlyRefusalOfALargeRecord(t *testing.T) {
	to := open(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) }))
	brokertest.RequireClass(t, spillway.Rejected, to.Deliver(t.Context(), delivery(strings.Repeat("x", 10<<20))), "HTTP 413")
}
