package httptarget

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay/target"
)

// guarded is a server that takes one bearer token, and quotes any other.
type guarded struct {
	url            string
	token          atomic.Value
	taken, refused atomic.Int64
}

func guard(t *testing.T, token string) *guarded {
	g := &guarded{}
	g.token.Store(token)
	g.url = serve(t, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "Bearer "+g.token.Load().(string) {
			g.refused.Add(1)
			http.Error(w, "not "+got, http.StatusUnauthorized)
			return
		}
		g.taken.Add(1)
	})
	return g
}

func TestTokenFileIsReadAgain(t *testing.T) {
	g, path := guard(t, "SECRET-1"), write(t, "SECRET-0\n")
	to := openWith(t, Config{URL: g.url, Headers: []string{"Authorization: Bearer ${file:" + path + "}"}})
	deliver := func() error { return to.Deliver(t.Context(), delivery("{}")) }
	put := func(content string) { require.NoError(t, os.WriteFile(path, []byte(content), 0o600)) }
	brokertest.RequireClass(t, spillway.Misconfigured, deliver(), "write a valid one to "+path)

	require.NoError(t, os.Rename(write(t, "\ufeffSECRET-1\r\n"), path))
	require.NoError(t, deliver())
	assert.EqualValues(t, 1, g.refused.Load(), "a file that has changed is read before the request")

	// Only the 401 shows this change.
	before, err := os.Stat(path)
	require.NoError(t, err)
	put("\ufeffSECRET-2\r\n")
	require.NoError(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
	g.token.Store("SECRET-2")
	require.NoError(t, deliver())
	assert.EqualValues(t, 2, g.refused.Load())

	for _, halfWritten := range []string{"", "SECRET-3\r\nX-Injected: 1"} {
		put(halfWritten)
		require.NoError(t, deliver())
	}
	require.NoError(t, os.Remove(path))
	require.NoError(t, deliver())

	g.token.Store("SECRET-4")
	err = deliver()
	brokertest.RequireClass(t, spillway.Unavailable, err, "read "+path)
	assert.NotContains(t, err.Error(), "SECRET")
	assert.Contains(t, strings.Join(to.Warnings(), ""), "tried again for 2m")
	to.login.refusedSince.Store(new(time.Now().Add(-renewalWait)))
	brokertest.RequireClass(t, spillway.Misconfigured, deliver(), "HTTP 401")
	put("SECRET-4")
	require.NoError(t, deliver())
	assert.EqualValues(t, 6, g.taken.Load())
}

func TestOAuth(t *testing.T) {
	g := guard(t, "SECRET-1")
	var issued atomic.Int64
	var down atomic.Bool
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else if id != "app" || secret != "SECRET" || r.ParseForm() != nil || r.PostForm.Encode() != "audience=stock&grant_type=client_credentials&scope=a+b" {
			http.Error(w, `{"error":"invalid_client","error_description":"`+secret+`"}`, http.StatusUnauthorized)
		} else {
			fmt.Fprintf(w, `{"access_token":"SECRET-%d","expires_in":3600}`, issued.Add(1))
		}
	}))
	defer issuer.Close()
	c := Config{
		URL: g.url, CAFile: write(t, testserver.Certificate{Certificate: issuer.Certificate()}.PEM()),
		OAuth: &OAuth{TokenURL: issuer.URL, ClientID: "app", ClientSecretFile: write(t, "SECRET\r\n"), Scopes: []string{"a", "b"}, Params: []string{"audience=stock"}},
	}
	to := openWith(t, c)
	shown, err := to.Preview(t.Context(), []*target.Delivery{delivery("{}")})
	require.NoError(t, err)
	assert.Contains(t, shown, "Authorization: xxxxx")
	require.NoError(t, to.Check(t.Context()))
	for _, token := range []string{"SECRET-1", "SECRET-2"} { // The first is revoked long before its end.
		g.token.Store(token)
		var workers sync.WaitGroup
		for range 20 {
			workers.Go(func() { assert.NoError(t, to.Deliver(t.Context(), delivery("{}"))) })
		}
		workers.Wait()
	}
	assert.Equal(t, []int64{2, 40}, []int64{issued.Load(), g.taken.Load()})

	g.token.Store("another audience's")
	err = openWith(t, c).Deliver(t.Context(), delivery("{}"))
	brokertest.RequireClass(t, spillway.Misconfigured, err, "--oauth-scope")
	assert.NotContains(t, err.Error(), "SECRET")

	c.OAuth = &OAuth{TokenURL: issuer.URL, ClientID: "app", ClientSecret: "WRONG-SECRET"}
	err = openWith(t, c).Check(t.Context())
	brokertest.RequireClass(t, spillway.Misconfigured, err, "invalid_client")
	assert.NotContains(t, err.Error(), "SECRET")

	down.Store(true)
	brokertest.RequireClass(t, spillway.Unavailable, to.Deliver(t.Context(), delivery("{}")), "is failing (HTTP 502)")
}

func TestBadOAuthSettings(t *testing.T) {
	const address = "http://127.0.0.1:1"
	for want, o := range map[string]OAuth{
		"both needed":                  {TokenURL: address, ClientSecret: "hush"},
		"SPILLWAY_OAUTH_CLIENT_SECRET": {TokenURL: address, ClientID: "a"},
		"names no file":                {TokenURL: address, ClientID: "a", ClientSecretFile: "hush"},
		"is empty":                     {TokenURL: address, ClientID: "a", ClientSecretFile: write(t, "\n")},
		"a user or a password":         {TokenURL: "http://a:hush@127.0.0.1:1", ClientID: "a"},
		"NAME=VALUE":                   {TokenURL: address, ClientID: "a", Params: []string{"hush"}},
		"Spillway sets that":           {TokenURL: address, ClientID: "a", Params: []string{"client_secret=hush"}},
		"leave out the login":          {TokenURL: address, ClientID: "a", ClientSecret: "hush"},
	} {
		_, err := New(Config{URL: address, Headers: []string{"Authorization: hush"}, OAuth: &o})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hush")
	}
}
