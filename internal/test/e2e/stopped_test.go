//go:build unix

package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging/sqlite"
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
	t.Parallel()
	path := filepath.Join(t.TempDir(), "store.db")
	st, err := sqlite.Open(t.Context(), path)
	must(t, err)
	storetest.Pending(t, st, "shop", storetest.Orders(0, 0, 10)...)
	must(t, st.Close())
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "<b>expired</b>", http.StatusUnauthorized)
	}))
	t.Cleanup(target.Close)

	s := newShell(t)
	s.env = append(s.env, "SPILLWAY_STORE="+path)
	b := newBrowser(t)
	s.run(1, "replay", "--to", target.URL)
	_, url := s.serve("--spill", "shop")
	b.open(url)
	b.see("The replay has stopped", "HTTP 401 Unauthorized: <b>expired</b>", "Fix that, then run it again")
}
