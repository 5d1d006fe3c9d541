package console

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/record/jsonl"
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
	query, err := parameters(c.Request, "cause", "key", "where", "after", "limit", "place")
	if err != nil {
		return nil, err
	}
	limit, err := intParameter(query, "limit", 1000)
	opts := dlq.ListOptions{Limit: int(limit), Keys: true, Filter: filterOf(query)}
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
	page, err := d.List(ctx, opts)
	if err != nil {
		return nil, err
	}
	type keyed struct {
		dlq.Letter
		Key *shown `json:"key"`
	}
	out := struct {
		*dlq.Page
		Letters []keyed    `json:"dead_letters"`
		Place   *dlq.Place `json:"place,omitempty"`
	}{Page: page, Letters: make([]keyed, len(page.Letters))}
	for i, l := range page.Letters {
		out.Letters[i].Letter = l
		if key, kept := page.Keys[l.ID]; kept {
			out.Letters[i].Key = new(inline(key))
		}
	}
	if query.Get("place") == "true" {
		out.Place = new(dlq.Place)
		*out.Place, err = d.Place(ctx, opts)
	}
	return out, err
}

// namedLetter returns the dead letter that the route names, and the query, which may have these parameters.
func (s *Server) namedLetter(ctx context.Context, c call, known ...string) (*dlq.Desk, *dlq.Detail, url.Values, error) {
	query, errQuery := parameters(c.Request, known...)
	id, err := spillway.ParseID(c.PathValue("id"))
	if err := cmp.Or(errQuery, err); err != nil {
		return nil, nil, nil, errkind.Usage("%v", err)
	}
	d, err := s.openDeadLetters(ctx, c)
	if err != nil {
		return nil, nil, nil, err
	}
	l, err := d.Get(ctx, id)
	return d, l, query, err
}

// letterValue gives a value's exact bytes, as a file that no browser takes for a page.
func (s *Server) letterValue(ctx context.Context, c call) (any, error) {
	_, l, query, err := s.namedLetter(ctx, c, "corrected")
	if err != nil {
		return nil, err
	}
	value, lacks := l.Corrected, "it has not been corrected"
	if query.Get("corrected") != "true" {
		value, lacks = nil, "its record has been deleted from the store, or is damaged there"
		if l.Record != nil {
			value, lacks = l.Record.Value, "its value is null"
		}
	}
	if value == nil {
		return nil, errkind.Errorf(dlq.ErrWrongState, "%s has no such value to download: %s", l.ID, lacks)
	}
	return file{"value.bin", "application/octet-stream", value}, nil
}

func (s *Server) letter(ctx context.Context, c call) (any, error) {
	d, l, query, err := s.namedLetter(ctx, c, "exact", "editable")
	if err != nil {
		return nil, err
	}
	out := struct {
		*dlq.Detail
		Shown    *shownRecord    `json:"shown"`
		Record   json.RawMessage `json:"record,omitempty"`
		Editable *editable       `json:"editable,omitempty"`
	}{Detail: l}
	if query.Get("editable") == "true" {
		out.Editable = editableOf(ctx, d, l)
	}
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
