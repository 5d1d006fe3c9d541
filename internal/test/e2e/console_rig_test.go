//go:build unix

package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/spillway/spillway"
	inner "github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/postgres"
	"github.com/spillway/spillway/staging/sqlite"
)

// setup is the way in which a console is run.
type setup string

const (
	// plain is SQLite, spills without a group, and a browser that reaches the console itself, with no token.
	plain setup = "plain"
	// hard is PostgreSQL, a group with a member that consumes, a token, and a TLS proxy
	// that is set up as nginx is by default: it puts the console's own address in Host.
	hard setup = "hard"
	// hardWithHost is hard, with a proxy that passes Host on and has the console under a path.
	hardWithHost setup = "hard-with-host"
)

const (
	proxyName    = "console.test"
	consoleToken = "only-for-this-test-0123"
)

// consoleRig is a store, a scene whose shell uses it, and a console of that store.
type consoleRig struct {
	// The scene's topic has one partition. Its broker is the embedded one, and under -full a real Kafka.
	*scene
	setup setup
	// store is not created until something is put in it.
	store store
	// server and url are set by the first tab, or by serveConsole. The url is the one for the browser.
	server *process
	url    string

	opened *staging.Store
}

// inConsole runs a test in its usual set-up, and under -full in each. It calls t.Parallel.
func inConsole(t *testing.T, usual setup, test func(*testing.T, *consoleRig)) {
	t.Parallel()
	for _, s := range sized([]setup{usual}, []setup{plain, hard, hardWithHost}) {
		t.Run(string(s), func(t *testing.T) { test(t, newConsoleRig(t, s)) })
	}
}

func newConsoleRig(t *testing.T, s setup) *consoleRig {
	c := &consoleRig{setup: s, store: sqliteStore(t)}
	if *full {
		c.scene = newScene(t, testserver.Kafka(t), 1, nil)
	} else {
		c.scene = newScene(t, testserver.Embedded(t), 1, nil)
	}
	if c.live() {
		c.store = postgresStore(t)
		c.env = append(c.env, "SPILLWAY_SERVE_TOKEN="+consoleToken)
		c.stream(10)
		c.members(1, taking(0))
	}
	c.limit = 2 * patience() // A console must last as long as its tabs.
	c.env = append(c.env, "SPILLWAY_STORE="+c.store.address)
	return c
}

// live reports whether the set-up is a hard one, in which the scene's group consumes 10 new records a second.
func (c *consoleRig) live() bool { return c.setup != plain }

// staging returns the store, opened by the test itself.
func (c *consoleRig) staging() *staging.Store {
	if c.opened == nil {
		c.opened = storetest.Opener(func(ctx context.Context) (*staging.Store, error) {
			if c.live() {
				return postgres.Open(ctx, c.store.address)
			}
			return sqlite.Open(ctx, c.store.address)
		}).Open(c.t)
	}
	return c.opened
}

// orders is [storetest.Orders] in the scene's topic.
func (c *consoleRig) orders(from, to int64) []spillway.Record {
	records := storetest.Orders(0, from, to)
	for i := range records {
		records[i].Topic = c.topic
	}
	return records
}

// id names the record of [consoleRig.orders] at an offset.
func (c *consoleRig) id(offset int64) string {
	return spillway.ID{Topic: c.topic, Offset: offset}.String()
}

// pending is [storetest.Pending]. In a live set-up the spill is of the scene's group, so the records should be of its topic.
func (c *consoleRig) pending(spill string, records ...spillway.Record) *inner.Spill {
	c.t.Helper()
	if c.live() {
		_, err := inner.Of(c.staging()).Create(c.t.Context(), spill, c.group, c.kafka.Addr)
		must(c.t, err)
	}
	return storetest.Pending(c.t, c.staging(), spill, records...)
}

// serveConsole starts the console with these flags, and the set-up's proxy.
func (c *consoleRig) serveConsole(flags ...string) {
	c.t.Helper()
	if c.setup == hardWithHost {
		flags = slices.Concat(flags, []string{"--allow-host", proxyName})
	}
	c.server, c.url = c.serve(flags...)
	c.url, _, _ = strings.Cut(c.url, "#")
	if c.live() {
		c.url = tlsProxy(c.t, c.url, c.setup == hardWithHost)
	}
}

// tab opens a page, such as "spills/shop/timeline", in a new tab, and gives the token if one is needed.
func (c *consoleRig) tab(page string) *browser {
	c.t.Helper()
	if c.server == nil {
		c.serveConsole()
	}
	b := newBrowser(c.t)
	b.open(c.url + "#/" + page)
	if c.live() {
		b.fill("token", consoleToken+"\r")
	}
	return b
}

// tlsProxy starts a reverse proxy before a console, and returns its address. As nginx does by default, it adds no
// X-Forwarded headers, keeps no connection to the console, and answers with a page of its own when that is away.
func tlsProxy(t *testing.T, console string, passHost bool) string {
	upstream, err := url.Parse(console)
	must(t, err)
	var proxy http.Handler = &httputil.ReverseProxy{
		Transport: &http.Transport{DisableKeepAlives: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			if passHost {
				r.Out.Host = proxyName // Like nginx's $host, it has no port.
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			w.Header().Set("Content-Type", "text/html")
			w.WriteHeader(http.StatusBadGateway)
			_, _ = io.WriteString(w, "<html><body><h1>502 Bad Gateway</h1></body></html>")
		},
	}
	var path string
	if passHost {
		path = "/spillway"
		proxy = http.StripPrefix(path, proxy)
	}
	server := httptest.NewUnstartedServer(proxy)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	_, port, err := net.SplitHostPort(server.Listener.Addr().String())
	must(t, err)
	return "https://" + net.JoinHostPort(proxyName, port) + path + "/"
}
