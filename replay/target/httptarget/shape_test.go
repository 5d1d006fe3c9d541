package httptarget

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay/target"
)

func openWith(t testing.TB, c Config) *Target {
	t.Helper()
	to, err := New(c)
	return brokertest.Closing(t, to, err)
}

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// recorder is a server that keeps its requests.
type recorder struct {
	url      string
	mu       sync.Mutex
	requests []*http.Request
	bodies   []string
}

func record(t *testing.T, status func(body string) int) *recorder {
	r := &recorder{}
	r.url = serve(t, func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.requests, r.bodies = append(r.requests, request), append(r.bodies, string(body))
		if status != nil {
			w.WriteHeader(status(string(body)))
		}
	})
	return r
}

func TestShapedRequest(t *testing.T) {
	t.Setenv("TOKEN", " from-environment\n")
	r := record(t, nil)
	to := openWith(t, Config{
		URL: r.url + `/größe/{value.id}.json?n={value.n + 1}&m={ {"a": "}"}.a }`, Method: "put",
		Body:    `{"sum": value.sum, "once": idempotency_key}`,
		Headers: []string{"authorization : Bearer ${env:TOKEN}", "X-Key:${file:" + write(t, "\uFEFFfrom-file\r\n") + "}", "Host: shop", "Content-Type: text/json"},
	})
	require.NoError(t, to.Deliver(t.Context(), delivery(`{"id":"a b","n":9007199254740992,"sum":12345678901234567.89}`)))
	got := r.requests[0]
	assert.Equal(t, "PUT shop /gr%C3%B6%C3%9Fe/a%20b.json?n=9007199254740993&m=%7D", got.Method+" "+got.Host+" "+got.RequestURI)
	assert.Equal(t, `{"once":"5f1c:orders:3:1042:0","sum":12345678901234567.89}`, r.bodies[0])
	for name, want := range map[string]string{"Authorization": "Bearer from-environment", "X-Key": "from-file", "Content-Type": "text/json"} {
		assert.Equal(t, []string{want}, got.Header[name])
	}
	brokertest.RequireClass(t, spillway.Rejected, openWith(t, Config{URL: r.url, Body: "value.nope"}).Deliver(t.Context(), delivery("{}")), "null")
	require.NoError(t, openWith(t, Config{URL: r.url, Method: "DELETE"}).Deliver(t.Context(), delivery("{}")))
	assert.Equal(t, []string{""}, r.bodies[1:])
}

func TestValueStaysInItsPlace(t *testing.T) {
	r := record(t, nil)
	to := openWith(t, Config{URL: r.url + "/orders/{raw}/lines?q={raw}&last=1"})
	for i, value := range []string{"../x", "../..", "a/b", "?a=b", "#", "a&last=2", "%2e%2e", "..;", `..\x`, "...", "a+b c", "\x00\xff\r\n", "{key}"} {
		require.NoError(t, to.Deliver(t.Context(), delivery(value)))
		segments := strings.Split(r.requests[i].URL.EscapedPath(), "/")
		require.Len(t, segments, 4, "%q", value)
		got, _ := url.PathUnescape(segments[2])
		assert.Equal(t, value, got)
		assert.Equal(t, url.Values{"q": {value}, "last": {"1"}}, r.requests[i].URL.Query())
	}
	sent := len(r.requests)
	for _, c := range [][2]string{{"/a/{raw}/b", ".."}, {"/a/{raw}", "."}, {"/a/{raw}?x", ".."}, {"/a/{raw}{raw}", "."}, {"/a/.{raw}", "."}, {"/a/{raw}", ""}, {"/a?x={value.x}", "{}"}} {
		brokertest.RequireClass(t, spillway.Rejected, openWith(t, Config{URL: r.url + c[0]}).Deliver(t.Context(), delivery(c[1])), "the URL")
	}
	assert.Len(t, r.requests, sent)
}

func TestWrongConfig(t *testing.T) {
	const address = "https://127.0.0.1:1"
	for want, c := range map[string]Config{
		"path or query":   {URL: "http://{key}.test/"},
		"no record may":   {URL: address + "{key}"},
		"never closed":    {URL: address + "/{key"},
		"unknown name":    {URL: address + "/{id}"},
		"not in the URL":  {URL: address + "/${env:TOKEN}"},
		"--method":        {Method: "PO ST"},
		"--ok-status 99":  {OKStatus: []int{99}},
		"name and a":      {Headers: []string{"Bearer s3cret"}},
		"is not set":      {Headers: []string{"A: s3cret${env:NO_SUCH_VARIABLE}"}},
		"must be ${env":   {Headers: []string{"A: ${s3cret}"}},
		"line break":      {Headers: []string{"A: ${file:" + write(t, "s3cret\nB: c") + "}"}},
		"single quotes":   {Headers: []string{"Authorization: Bearer "}},
		"sets that":       {Headers: []string{"idempotency-key: 1"}},
		"share one URL":   {URL: address + "/{key}", Batch: 2},
		"--to-batch 100":  {BatchLines: true},
		"with https://":   {URL: "http://127.0.0.1:1", CAFile: "ca.pem"},
		"no certificate":  {CAFile: write(t, "s3cret")},
		"its certificate": {KeyFile: "key.pem"},
	} {
		if c.URL == "" {
			c.URL = address
		}
		_, err := New(c)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestHeaderSecretsStayHidden(t *testing.T) {
	const secret = `t0p/s3cret+<"x>=`
	t.Setenv("TOKEN", secret)
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		quoted, _ := json.Marshal(token)
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintln(w, "no:", token, string(quoted), strconv.Quote(token), url.QueryEscape(token), html.EscapeString(token), r.Cookies()[0].Value)
	})
	to := openWith(t, Config{URL: address + "/{key}?token=s3cret-too", Headers: []string{"Authorization: Bearer ${env:TOKEN}", "Cookie: id=typed-s3cret", "Accept: text/plain"}})
	assert.EqualError(t, to.Deliver(t.Context(), delivery("{}")), `HTTP 400 Bad Request: no: xxxxx "xxxxx" "xxxxx" xxxxx xxxxx xxxxx`)

	shown, err := to.Preview(t.Context(), []*target.Delivery{delivery("\x1b[2J")})
	require.NoError(t, err)
	assert.Equal(t, "POST "+address+`/A17?token=xxxxx
Accept: text/plain
Authorization: xxxxx
Content-Type: application/octet-stream
Cookie: xxxxx
Idempotency-Key: 5f1c:orders:3:1042:0
Spillway-Id: orders:3:1042
Spillway-Key: A17
User-Agent: spillway

\x1b[2J`, shown)
}

func TestOKStatus(t *testing.T) {
	r := record(t, func(body string) int { n, _ := strconv.Atoi(body); return n })
	also, only := openWith(t, Config{URL: r.url, OKStatus: []int{409}}), openWith(t, Config{URL: r.url, OKStatus: []int{200}})
	assert.NoError(t, also.Deliver(t.Context(), delivery("409")))
	assert.NoError(t, also.Deliver(t.Context(), delivery("202")))
	assert.NoError(t, only.Deliver(t.Context(), delivery("200")))
	brokertest.RequireClass(t, spillway.Misconfigured, only.Deliver(t.Context(), delivery("202")), "--ok-status")
}
