//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// Three records in four are of a shop that is down, which looks like a full outage until the tenants are named.
func TestNamingTheTenantsInTheConsoleLetsTheOthersGoOn(t *testing.T) {
	inConsole(t, hard, namingTheTenants)
}

func namingTheTenants(t *testing.T, c *consoleRig) {
	records := c.orders(0, 400)
	for i := range records {
		records[i].Key, records[i].Value = nil, []byte(`{"shop":"<b>big\u001b[2J"}`)
		if i >= 300 {
			records[i].Value = []byte(`{"shop":"small"}`)
		}
	}
	sp := c.pending("shop", records...)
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
	b := c.tab("spills/shop")
	metrics := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	replay := c.start("replay", "--metrics", metrics, "--to", service.URL, "--batch", "10", "--breaker-wait", "200ms")

	b.press("Priorities")
	b.fill("tenant", "value.(")
	b.press("Apply")
	b.see("It failed. Tenant")
	b.fill("tenant", "value.shop")
	b.press("Apply")
	b.see("The priorities of shop are --tenant value.shop.", "A tenant is down", "1 behind, 1 down", "<b>big")
	replay.until("the other shop's records", func() bool { return taken.Load() == 100 })
	replay.until("the metric", func() bool {
		_, page := fetchPage("http://" + metrics + "/metrics")
		return strings.Contains(page, `spillway_tenants{spill="shop",state="down"} 1`)
	})
	if out := c.run(0, "status").text(); !strings.Contains(out, "300 pending  DOWN, breaker open") || strings.Contains(out, "\x1b") {
		t.Fatalf("status shows:\n%q", out)
	}

	mended.Store(true)
	replay.wait(0)
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Delivered: 400})
}
