package security

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/test/testserver"
)

func issuerAt(t *testing.T, address string, s settings) *issuer {
	t.Helper()
	u, err := url.Parse(address)
	require.NoError(t, err)
	i, err := newIssuer(u, s, settings{"clientId": "a", "clientSecret": hidden})
	require.NoError(t, err)
	return i
}

func TestTokenIsKeptThenRenewed(t *testing.T) {
	var calls atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if n := calls.Add(1); n <= 2 {
			fmt.Fprintf(w, `{"access_token":"t%d","expires_in":"3600"}`, n)
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	if _, err := issuerAt(t, server.URL, nil).token(t.Context()); !kafkaconn.Refused(err) || calls.Load() != 0 {
		t.Errorf("at a server that is not trusted: %v", err)
	}
	i := issuerAt(t, server.URL, settings{"https.ca.pem": testserver.Certificate{Certificate: server.Certificate()}.PEM()})
	for _, step := range []struct {
		after time.Duration
		want  string
	}{{0, "t1"}, {30 * time.Minute, "t1"}, {19 * time.Minute, "t2"}, {49 * time.Minute, "t2"}, {12 * time.Minute, ""}} {
		i.renew, i.expires = i.renew.Add(-step.after), i.expires.Add(-step.after)
		if got, err := i.token(t.Context()); got != step.want || (err != nil) != (got == "") || kafkaconn.Refused(err) {
			t.Fatalf("%v later: got %q, %v; want %q", step.after, got, err, step.want)
		}
	}
}

func TestBadAnswersOfTheTokenEndpoint(t *testing.T) {
	for status, final := range map[int]bool{200: true, 307: true, 401: true, 404: true, 429: false, 500: false} {
		var calls atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"error":%q}`, hidden)
		}))
		_, err := issuerAt(t, server.URL+"/?key="+hidden, nil).token(t.Context())
		if e, ok := errors.AsType[*kafkaconn.CredentialError](err); !ok || e.Final != final || strings.Contains(e.Error(), hidden) || calls.Load() != 1 {
			t.Errorf("HTTP %d: got %v after %d calls", status, err, calls.Load())
		}
		server.Close()
	}
}

func TestTokenFromAFile(t *testing.T) {
	got := firstMessage(t, oauthLogin+"sasl.oauthbearer.extensions=pool=a, cluster=b\n"+endpointKey+"=file:"+write(t, "abc\r\n"), "")
	if want := "n,,\x01auth=Bearer abc\x01pool=a\x01cluster=b\x01\x01"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTokenNearItsEndIsNotOffered(t *testing.T) {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"access_token":"t%d","expires_in":5}`, calls.Add(1))
	}))
	defer server.Close()
	i := issuerAt(t, server.URL, nil)
	_, err := i.token(t.Context())
	require.NoError(t, err)
	i.renew = i.renew.Add(-2500 * time.Millisecond)
	if got, err := i.token(t.Context()); got != "t2" {
		t.Errorf("with 2.5 s left: got %q, %v; want a new token", got, err)
	}
}
