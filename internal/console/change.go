package console

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/report"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

const (
	maxBody = 1 << 20
	maxName = 60
)

// confirmation is in the body of every change.
type confirmation struct {
	Confirm bool `json:"confirm"`
	// By is a name for the audit trail. Nothing proves it.
	By string `json:"by"`
}

func (c confirmation) confirmed() confirmation { return c }

func (confirmation) limit() int64 { return maxBody }

type body interface {
	confirmed() confirmation
	// limit is the most bytes that such a body may have.
	limit() int64
}

// change answers a request that changes a spill. Once begun, it goes on though the client leaves.
func change[B body](s *Server, apply func(context.Context, call, B) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.config.ReadOnly {
			refuse(w, http.StatusForbidden, "read_only", "this console is read-only. Use the command line, or start spillway serve without --read-only")
			return
		}
		// No page of another site can send this type without asking first.
		if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
			refuse(w, http.StatusUnsupportedMediaType, "bad_request", "a change needs the header Content-Type: application/json")
			return
		}
		if r.URL.RawQuery != "" { // Ignored, a filter there would leave the change wider than was meant.
			refuse(w, http.StatusBadRequest, "bad_request", "nothing was changed: a change takes no parameters in its address. Put them in its body")
			return
		}
		var b B
		source, err := io.ReadAll(http.MaxBytesReader(w, r.Body, b.limit()))
		if _, large := errors.AsType[*http.MaxBytesError](err); large {
			refuse(w, http.StatusRequestEntityTooLarge, "too_large", "a request may have "+text.Bytes(b.limit())+" at most")
			return
		}
		var c call
		var v any
		if err == nil {
			err = decode(source, &b)
		}
		if err == nil {
			c, err = s.begin(r.Context(), r)
		}
		if err == nil {
			v, err = apply(s.ctx, c.auditedAs(b.confirmed().By), b)
		}
		respond(w, v, err)
	}
}

func decode[B body](source []byte, b *B) error {
	decoder := json.NewDecoder(text.NewReader(bytes.NewReader(source)))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(b)
	if kind, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && kind.Field != "" {
		return errkind.Usage("the field %s cannot be a JSON %s", kind.Field[strings.LastIndex(kind.Field, ".")+1:], text.Clip(kind.Value, 40))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return errkind.Usage("the body is not the JSON object that this route takes: %s", text.Clip(strings.TrimPrefix(err.Error(), "json: "), 200))
	}
	switch _, rest := decoder.Token(); {
	case !errors.Is(rest, io.EOF):
		return errkind.Usage("the body goes on after its JSON object")
	case !(*b).confirmed().Confirm:
		return errkind.Usage(`nothing was changed: a change needs "confirm": true in its body`)
	case utf8.RuneCountInString((*b).confirmed().By) > maxName:
		return errkind.Usage("the name in by may have %d characters at most", maxName)
	}
	return nil
}

// auditedAs returns the call with a handle on the same store, whose audit events say who asked.
func (c call) auditedAs(name string) call {
	address, _, _ := net.SplitHostPort(c.RemoteAddr) // A listener's own addresses always split.
	c.store = store.Wrap[staging.Store](store.Of(c.store).WithCommand(report.ConsoleCommand(name, address)))
	return c
}

func pause(ctx context.Context, c call, _ confirmation) (any, error) {
	return replay.Pause(ctx, c.store, c.spill.Name)
}

func resume(ctx context.Context, c call, _ confirmation) (any, error) {
	return replay.Resume(ctx, c.store, c.spill.Name)
}
