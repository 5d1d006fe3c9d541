package oauth

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const hidden = "hunter+2"

// clientOf returns a client of an endpoint that is told how many requests it has had.
func clientOf(t *testing.T, answer func(w http.ResponseWriter, r *http.Request, n int64), styles ...Style) (*Client, *atomic.Int64) {
	var calls atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer(w, r, calls.Add(1)) }))
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL + "/?key=" + hidden)
	require.NoError(t, err)
	return New(Config{
		Address: address, TLS: server.Client().Transport.(*http.Transport).TLSClientConfig, Timeout: 10 * time.Second, MinLeft: 3 * time.Second,
		Styles: append([]Style{Basic}, styles...), Grant: func() (Grant, error) { return Grant{ID: "a", Secret: hidden}, nil },
	}), &calls
}

func (c *Client) age(by time.Duration) {
	k := *c.kept.Load()
	k.renew, k.expires = k.renew.Add(-by), k.expires.Add(-by)
	c.kept.Store(&k)
}

func requireToken(t *testing.T, c *Client, want string) {
	t.Helper()
	got, err := c.Token(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func requireFailure(t *testing.T, c *Client, final bool, words string) {
	t.Helper()
	_, err := c.Token(t.Context())
	var failure *Error
	require.ErrorAs(t, err, &failure)
	require.ErrorContains(t, err, words)
	require.Equal(t, final, failure.Final, err)
	require.NotContains(t, err.Error(), "hunter")
}

func TestTokenIsKeptThenRenewed(t *testing.T) {
	c, calls := clientOf(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		if n > 2 {
			http.NotFound(w, r) // as a proxy answers whose server is gone
			return
		}
		fmt.Fprintf(w, `{"access_token":"t%d","expires_in":"3600"}`, n)
	})
	for _, step := range []struct {
		minutes time.Duration
		want    string
		calls   int64
	}{{0, "t1", 1}, {30, "t1", 1}, {19, "t2", 2}, {49, "t2", 3}, {1, "t2", 3}} {
		c.age(step.minutes * time.Minute)
		requireToken(t, c, step.want)
		require.Equal(t, step.calls, calls.Load())
	}
	c.age(11 * time.Minute)
	requireFailure(t, c, false, "is failing (HTTP 404)")
}

func TestLifetime(t *testing.T) {
	jwt := func(left time.Duration) string {
		return "h." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(left).Unix())) + ".s"
	}
	for answer, renewal := range map[string]float64{
		`"t","expires_in":5`: 2, // A token near its end is not offered.
		`"t"`:                48,
		`"` + jwt(time.Hour) + `","expires_in":9000`:   2880,
		`"` + jwt(-time.Hour) + `","expires_in":10000`: 8000,
	} {
		c, _ := clientOf(t, func(w http.ResponseWriter, _ *http.Request, _ int64) { fmt.Fprintf(w, `{"access_token":%s}`, answer) })
		asked := time.Now()
		_, err := c.Token(t.Context())
		require.NoError(t, err)
		assert.InDelta(t, renewal, c.kept.Load().renew.Sub(asked).Seconds(), renewal/4, answer)
	}
}

func TestBadAnswers(t *testing.T) {
	for status, final := range map[int]bool{200: true, 307: true, 401: true, 404: true, 429: false, 500: false} {
		c, calls := clientOf(t, func(w http.ResponseWriter, _ *http.Request, _ int64) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"error":%q}`, hidden)
		})
		requireFailure(t, c, final, fmt.Sprint("HTTP ", status))
		require.EqualValues(t, 1, calls.Load())
	}
	c, _ := clientOf(t, func(w http.ResponseWriter, _ *http.Request, _ int64) { fmt.Fprint(w, `{"access_token":"a\r\nb"}`) })
	requireFailure(t, c, true, "gave no token")
	c, _ = clientOf(t, func(w http.ResponseWriter, _ *http.Request, _ int64) { w.Header().Set("Content-Length", "9") })
	requireFailure(t, c, false, "is failing")
	c, calls := clientOf(t, nil)
	c.config.TLS = new(tls.Config)
	requireFailure(t, c, true, "not trusted")
	require.Zero(t, calls.Load())
}

func TestOnlyARefusalLeadsToTheNextStyle(t *testing.T) {
	c, calls := clientOf(t, func(w http.ResponseWriter, r *http.Request, n int64) {
		switch {
		case n == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.PostFormValue("client_secret") != hidden:
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprintf(w, `{"access_token":"t%d"}`, n)
		}
	}, InForm)
	requireFailure(t, c, false, "HTTP 503")
	c.age(retryPause)
	requireToken(t, c, "t3")

	var workers sync.WaitGroup
	for range 20 {
		workers.Go(func() {
			c.Discard("t3")
			token, _ := c.Token(t.Context())
			assert.Equal(t, "t4", token)
		})
	}
	workers.Wait()
	require.EqualValues(t, 4, calls.Load())
}
