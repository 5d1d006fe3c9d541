package console

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/text"
)

func (s *Server) openDeadLetters(ctx context.Context, c call) (*dlq.Desk, error) {
	d, err := dlq.Open(ctx, c.store, c.spill.Name)
	if err != nil {
		return nil, err
	}
	return d.WithDecoder(s.config.Decoder), nil
}

func filterOf(query url.Values) dlq.Filter {
	return dlq.Filter{Cause: query.Get("cause"), Key: query.Get("key"), Where: query.Get("where")}
}

func (s *Server) causes(ctx context.Context, c call) (any, error) {
	query, err := parameters(c.Request, "cause", "key", "where", "limit")
	if err != nil {
		return nil, err
	}
	limit, err := intParameter(query, "limit", 1000)
	opts := dlq.SummaryOptions{Limit: int(limit), Filter: filterOf(query)}
	if err := cmp.Or(err, opts.Validate()); err != nil {
		return nil, errkind.Usage("%v", err)
	}
	d, err := s.openDeadLetters(ctx, c)
	if err != nil {
		return nil, err
	}
	return d.Summary(ctx, opts)
}

func (s *Server) letters(ctx context.Context, c call) (any, error) {
	query, err := parameters(c.Request, "cause", "key", "where", "after", "limit")
	if err != nil {
		return nil, err
	}
	limit, err := intParameter(query, "limit", 1000)
	opts := dlq.ListOptions{Limit: int(limit), Filter: filterOf(query)}
	if after := query.Get("after"); after != "" && err == nil {
		opts.After, err = spillway.ParseID(after)
	}
	if err := cmp.Or(err, opts.Validate()); err != nil {
		return nil, errkind.Usage("%v", err)
	}
	d, err := s.openDeadLetters(ctx, c)
	if err != nil {
		return nil, err
	}
	return d.List(ctx, opts)
}

func (s *Server) letter(ctx context.Context, c call) (any, error) {
	query, errQuery := parameters(c.Request, "exact")
	id, err := spillway.ParseID(c.PathValue("id"))
	if err := cmp.Or(errQuery, err); err != nil {
		return nil, errkind.Usage("%v", err)
	}
	d, err := s.openDeadLetters(ctx, c)
	if err != nil {
		return nil, err
	}
	l, err := d.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	out := struct {
		*dlq.Detail
		Shown  *shownRecord    `json:"shown"`
		Record json.RawMessage `json:"record,omitempty"`
	}{Detail: l}
	if l.Record != nil {
		out.Shown = showRecord(ctx, l.Record, s.config.Decoder)
		if l.Corrections > 0 {
			corrected := *l.Record
			corrected.Value = l.Corrected
			out.Shown.Correction = new(showValue(ctx, &corrected, s.config.Decoder))
		}
		if query.Get("exact") == "true" {
			out.Record = jsonl.AppendRecord(nil, l.Record)
		}
	}
	return out, nil
}

type redriveBody struct {
	confirmation
	IDs   []spillway.ID `json:"ids"`
	All   bool          `json:"all"`
	Cause string        `json:"cause"`
	Key   string        `json:"key"`
	Where string        `json:"where"`
	// AsOf is a pointer so that an empty one, as a script's unset variable gives, is not taken for none.
	AsOf *string `json:"as_of"`
}

type discardBody struct {
	redriveBody
	Reason string `json:"reason"`
}

func (s *Server) redrive(ctx context.Context, c call, b redriveBody) (any, error) {
	return s.resolve(ctx, c, b, func(d *dlq.Desk, which dlq.Selection) (dlq.Result, error) { return d.Redrive(ctx, which) })
}

func (s *Server) discard(ctx context.Context, c call, b discardBody) (any, error) {
	if strings.TrimSpace(b.Reason) == "" || len(b.Reason) > 1000 {
		return nil, errkind.Usage("nothing was changed: a discard needs a reason, of 1,000 bytes at most")
	}
	return s.resolve(ctx, c, b.redriveBody, func(d *dlq.Desk, which dlq.Selection) (dlq.Result, error) { return d.Discard(ctx, which, b.Reason) })
}

func (s *Server) resolve(ctx context.Context, c call, b redriveBody, do func(*dlq.Desk, dlq.Selection) (dlq.Result, error)) (any, error) {
	which := dlq.Selection{IDs: b.IDs, All: b.All, Filter: dlq.Filter{Cause: b.Cause, Key: b.Key, Where: b.Where}}
	if b.AsOf != nil {
		which.AsOf = *b.AsOf
		if which.AsOf == "" {
			return nil, errkind.Usage("nothing was changed: as_of is empty. Take it from the answer of causes, or leave it out")
		}
	}
	if err := which.Validate(); err != nil {
		return nil, errkind.Usage("%v", err)
	}
	d, err := s.openDeadLetters(ctx, c)
	if err != nil {
		return nil, err
	}
	result, err := do(d, which)
	if err != nil && result.Letters > 0 {
		err = fmt.Errorf("it stopped after %s, and the same request goes on with the rest: %w", text.Plural(result.Letters, "dead letter"), err)
	}
	return result, err
}
