package console

import (
	"context"
	"encoding/json"
	"errors"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/sqlite"
)

// The spill's name needs escaping in a path.
const (
	spillName = "eu/orders #1?"
	api       = "/api/v1/spills/eu%2Forders%20%231%3F"
)

// rig is a console, called without a socket, on a SQLite store that does not exist yet.
type rig struct {
	*Server
	t     *testing.T
	store *staging.Store
	path  string
}

func newRig(t *testing.T, access Access) *rig {
	c := Config{Access: access}
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "store.db")}
	var err error
	r.store, err = sqlite.Open(t.Context(), r.path)
	must(t, err)
	t.Cleanup(func() { r.store.Close() })
	c.OpenStore = func(context.Context) (*staging.Store, error) { return r.store, nil }
	c.OpenSource = func(context.Context, *store.Spill) (source.Source, error) {
		return nil, errors.New("no broker answers")
	}
	r.Server = New(c)
	t.Cleanup(func() { r.Close() })
	return r
}

// fill stages ten records, of which offsets 0 to 2 die of one cause and offset 3 of another.
func (r *rig) fill() *store.Spill {
	sp := storetest.Pending(r.t, r.store, spillName, storetest.Orders(0, 0, 10)...)
	part := storetest.Partitions(r.t, sp)[0].ID
	var deaths []store.Outcome
	for offset, message := range []string{"no stock for order 1", "no stock for order 22", "no stock for order 333", "bad address"} {
		deaths = append(deaths, storetest.DeadOutcome(store.Ref{Part: part, Offset: int64(offset)}, message))
	}
	must(r.t, sp.Update(r.t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
		for _, d := range deaths {
			if _, err := tx.SetAside([]store.Ref{d.Ref}, d.Failure.History[0]); err != nil {
				return err
			}
		}
		return nil
	}))
	return sp
}

// do makes a request, which is a POST if it has a body. headers are pairs of name and value.
func (r *rig) do(path, body string, headers ...string) *httptest.ResponseRecorder {
	method := "GET"
	if body != "" {
		method = "POST"
	}
	req := httptest.NewRequest(method, "http://127.0.0.1:7745"+path, strings.NewReader(body))
	req.RemoteAddr = "127.0.0.1:50000"
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			req.Host = headers[i+1]
		}
	}
	w := httptest.NewRecorder()
	r.ServeHTTP(w, req)
	return w
}

// want fails unless the answer has this status, and all these parts in its body.
func (r *rig) want(w *httptest.ResponseRecorder, status int, parts ...string) {
	r.t.Helper()
	if w.Code != status {
		r.t.Errorf("status %d, want %d: %s", w.Code, status, w.Body)
	}
	for _, part := range parts {
		if !strings.Contains(w.Body.String(), part) {
			r.t.Errorf("%s is missing from %s", part, w.Body)
		}
	}
}

func (r *rig) get(path string, v any) {
	r.t.Helper()
	w := r.do(path, "")
	r.want(w, 200)
	must(r.t, json.Unmarshal(w.Body.Bytes(), v))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
