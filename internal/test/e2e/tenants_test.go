//go:build unix

package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/sqlite"
)

// Three records in four are of a shop that is down, which looks like a full outage until the tenants are named.
func TestNamingTheTenantsInTheConsoleLetsTheOthersGoOn(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	path := filepath.Join(s.dir, "store.db")
	s.env = append(s.env, "SPILLWAY_STORE="+path)
	records := storetest.Orders(0, 0, 400)
	for i := range records {
		records[i].Key, records[i].Value = nil, []byte(`{"shop":"<b>big\u001b[2J"}`)
		if i >= 300 {
			records[i].Value = []byte(`{"shop":"small"}`)
		}
	}
	open := storetest.Opener(func(ctx context.Context) (*staging.Store, error) { return sqlite.Open(ctx, path) })
	sp := storetest.Pending(t, open.Open(t), "shop", records...)
	var mended atomic.Bool
	var taken atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "big") && !mended.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			taken.Add(1)
		}
	}))
	defer service.Close()
	_, url := s.serve()
	b := newBrowser(t)
	metrics := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	replay := s.start("replay", "--metrics", metrics, "--to", service.URL, "--batch", "10", "--breaker-wait", "200ms")

	b.open(url + "#/spills/shop")
	b.press("Priorities")
	b.fill("tenant", "value.(")
	b.press("Apply")
	b.see("It failed.", "--tenant")
	b.fill("tenant", "value.shop")
	b.press("Apply")
	b.see("The priorities of shop are --tenant value.shop.", "A tenant is down", "1 behind, 1 down", "<b>big")
	replay.until("the other shop's records", func() bool { return taken.Load() == 100 })
	replay.until("the metric", func() bool {
		_, page := fetchPage("http://" + metrics + "/metrics")
		return strings.Contains(page, `spillway_tenants{spill="shop",state="down"} 1`)
	})
	if out := s.run(0, "status").text(); !strings.Contains(out, "300 pending  DOWN, breaker open") || strings.Contains(out, "\x1b") {
		t.Fatalf("status shows:\n%q", out)
	}

	mended.Store(true)
	replay.wait(0)
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Delivered: 400})
}
