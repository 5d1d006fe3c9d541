package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// The store itself waits minutes for a database that is away. A screen must say so sooner.
const (
	readTimeout = 8 * time.Second
	scanTimeout = time.Minute
)

var errTooSlow = errors.New("the store is too slow")

// call is a request, with the store and the spill that it is about.
type call struct {
	*http.Request
	store  *staging.Store
	exists bool
	// spill is nil for a route that names none.
	spill *store.Spill
}

// file is an answer to save, and not JSON. Its name goes into a header as it is, and so never comes from a record.
type file struct {
	name, contentType string
	content           []byte
}

func (s *Server) begin(ctx context.Context, r *http.Request) (c call, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	c.Request = r
	if c.store, err = s.Store(ctx); err != nil {
		return c, explainTimeout(ctx, err, readTimeout)
	}
	// Unlike a query, this is not tried again, and so tells at once why a database is away.
	db := store.Of(c.store).DB()
	if c.exists, err = db.Exists(ctx); err != nil {
		return c, explainTimeout(ctx, db.Explain(err), readTimeout)
	}
	if name := r.PathValue("spill"); name != "" {
		c.spill, err = store.Of(c.store).Spill(ctx, name)
	}
	return c, explainTimeout(ctx, err, readTimeout)
}

func explainTimeout(ctx context.Context, err error, limit time.Duration) error {
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errkind.Errorf(errTooSlow, "the store has not answered in %s. It may be away, or too busy for this request", text.Duration(limit))
	}
	return err
}

// reader answers a request that changes nothing.
type reader func(context.Context, call) (any, error)

func (s *Server) read(answer reader) http.HandlerFunc { return s.withTimeout(readTimeout, answer) }

// scan is read for an answer that may go through every dead letter.
func (s *Server) scan(answer reader) http.HandlerFunc {
	return s.withTimeout(scanTimeout, s.inTurn(answer))
}

// inTurn makes an answer wait until few enough other scans are under way.
func (s *Server) inTurn(answer reader) reader {
	return func(ctx context.Context, c call) (any, error) {
		select {
		case s.scans <- struct{}{}:
			defer func() { <-s.scans }()
			return answer(ctx, c)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Server) withTimeout(limit time.Duration, answer reader) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), limit)
		defer cancel()
		var v any
		c, err := s.begin(ctx, r)
		if err == nil {
			v, err = answer(ctx, c)
			err = explainTimeout(ctx, err, limit)
		}
		respond(w, v, err)
	}
}

func respond(w http.ResponseWriter, v any, err error) {
	_, away := errors.AsType[*database.Error](err)
	switch f, isFile := v.(file); {
	case err == nil && isFile:
		w.Header().Set("Content-Type", f.contentType)
		w.Header().Set("Content-Disposition", `attachment; filename="`+f.name+`"`)
		w.Header().Set("Content-Length", strconv.Itoa(len(f.content)))
		_, _ = w.Write(f.content) // It fails only if the client has left.
	case err == nil:
		writeJSON(w, http.StatusOK, v)
	case errors.Is(err, spillway.ErrUsage), errors.Is(err, dlq.ErrNoField):
		refuse(w, http.StatusBadRequest, "bad_request", err.Error())
	case errors.Is(err, store.ErrNoSpill):
		refuse(w, http.StatusNotFound, "no_spill", err.Error())
	case errors.Is(err, dlq.ErrWrongState):
		refuse(w, http.StatusConflict, "wrong_state", err.Error())
	case errors.Is(err, errBrokerAway):
		refuse(w, http.StatusServiceUnavailable, "broker_unavailable", err.Error())
	case away, errors.Is(err, errTooSlow):
		refuse(w, http.StatusServiceUnavailable, "store_unavailable", err.Error())
	default:
		refuse(w, http.StatusInternalServerError, "failed", err.Error())
	}
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	writeJSON(w, status, map[string]string{"code": code, "error": text.Safe(message)})
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	b, err := json.Marshal(v)
	if err != nil {
		refuse(w, http.StatusInternalServerError, "failed", fmt.Sprintf("write the answer as JSON: %v", err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(b, '\n')) // It fails only if the client has left.
}

// parameters returns the query. One that is misspelt is refused: ignored, it would widen a filter unnoticed.
func parameters(r *http.Request, known ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, errkind.Usage("the query cannot be read: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if len(known) > 0 && !slices.Contains(known, name) {
			return nil, errkind.Usage("this route has no parameter %q. It takes %s", text.Clip(name, 40), text.List(known, 0))
		}
	}
	return query, nil
}

// intParameter returns a parameter that is a number from 0 to most. Left out, it is 0.
func intParameter(query url.Values, name string, most int64) (int64, error) {
	if query.Get(name) == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, errkind.Usage("%s must be a whole number from 0 to %d", name, most)
	}
	return n, nil
}
