//go:build unix

package e2e

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
)

func TestRelayWithAMistypedFilterDropsNothing(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 100, orders.Spec{})
	stopped := in.run(3, in.relay("--filter", `value.ordreId != nil`, "--keep", "0")...)
	stopped.wantLedger(states{spillway.Pending: 100})
	wantText(t, stopped.text(), "Did you mean value.orderId?")
	in.run(0, in.relay("--filter", `value.orderId != nil`, "--hand-back")...).wantLedger(states{spillway.Delivered: 100})
	in.wantStock()
}

func TestConsoleSaysWhyTheReplayStopped(t *testing.T) {
	inConsole(t, hardWithHost, func(t *testing.T, c *consoleRig) {
		c.pending("shop", c.orders(0, 10)...)
		target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "<b>expired</b>", http.StatusUnauthorized)
		}))
		t.Cleanup(target.Close)
		c.run(1, "replay", "--to", target.URL)
		b := c.tab("")
		b.see("The replay has stopped", "HTTP 401 Unauthorized: <b>expired</b>", "Fix that, then run it again")
	})
}
