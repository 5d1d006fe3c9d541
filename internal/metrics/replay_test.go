package metrics

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func TestReplayShowsItsOwnSpillsLedger(t *testing.T) {
	st := storetest.SQLite(t).Open(t)
	storetest.Pending(t, st, "order-service", storetest.Orders(0, 0, 3)...)
	e := New(Config{
		Spill:      "orders", // As a topic in the settings would have it.
		Store:      func(context.Context) (*staging.Store, error) { return st, nil },
		OpenSource: func(context.Context, *store.Spill) (source.Source, error) { return nil, context.Canceled },
	})
	defer e.Close()
	e.Replay("order-service", false)
	for range 10 { // On a loaded machine the store can miss a scrape.
		page := httptest.NewRecorder()
		e.ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
		if strings.Contains(page.Body.String(), `spillway_records{spill="order-service",state="pending"} 3`) {
			return
		}
	}
	t.Fatal("the metrics lack the spill's ledger")
}
