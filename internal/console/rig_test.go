package console

import (
	"context"
	"encoding/json"
	"errors"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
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
	r := &rig{t: t}
	r.store, r.path = brokertest.StoreFile(t)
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
	for offset, message := range []string{"no stock for order 1", "no stock for order 22", "no stock for order 333", "bad address"} {
		storetest.Kill(r.t, sp, message, int64(offset))
	}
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
	require.NoError(r.t, json.Unmarshal(w.Body.Bytes(), v))
}
