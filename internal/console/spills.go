package console

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/report"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
)

func (s *Server) spills(ctx context.Context, c call) (any, error) {
	spills, err := store.Of(c.store).Spills(ctx)
	if err != nil {
		return nil, err
	}
	summaries := []status.Summary{}
	for _, sp := range spills {
		switch summary, err := status.ReadSummary(ctx, sp); {
		case errors.Is(err, store.ErrNoSpill): // Purged meanwhile.
		case err != nil:
			return nil, err
		default:
			summaries = append(summaries, summary)
		}
	}
	return map[string]any{"store": c.store.Location(), "exists": c.exists, "read_only": s.config.ReadOnly, "spills": summaries}, nil
}

func (s *Server) spill(ctx context.Context, c call) (any, error) {
	current, err := status.Read(ctx, c.spill, status.Suggester{Spill: c.spill.Name, Flags: s.config.SuggestedFlags})
	if err != nil {
		return nil, err
	}
	set := current.Snapshot.Settings
	return map[string]any{
		"uuid": c.spill.UUID, "now": current.Snapshot.Now.UTC(), "read_only": s.config.ReadOnly, "status": current, "meanings": status.Meanings(current.Ledger),
		"tuning": tuning{Rate: &set.Rate, Workers: &set.Workers, SlowCall: new(set.SlowCall.Seconds())}, "priorities": prioritiesOf(set.Priorities),
		"only_store": whyOnlyStore(c.spill), "steps": current.PageSteps(s.config.ReadOnly),
	}, nil
}

func (s *Server) samples(ctx context.Context, c call) (any, error) {
	query, err := parameters(c.Request, "after")
	if err != nil {
		return nil, err
	}
	var after time.Time
	if query.Get("after") != "" {
		if after, err = time.Parse(time.RFC3339, query.Get("after")); err != nil {
			return nil, errkind.Usage("after must be a time such as 2026-12-25T03:00:00Z")
		}
	}
	samples, err := c.spill.Samples(ctx, after)
	return map[string]any{"samples": report.History(samples)}, err
}

func (s *Server) events(ctx context.Context, c call) (any, error) {
	query, err := parameters(c.Request, "after", "limit")
	if err != nil {
		return nil, err
	}
	after, errAfter := intParameter(query, "after", math.MaxInt64)
	limit, errLimit := intParameter(query, "limit", 1000)
	if err := cmp.Or(errAfter, errLimit); err != nil {
		return nil, err
	}
	type described struct {
		store.Event
		Text string `json:"text"`
	}
	stored, err := c.spill.Events(ctx, after, int(cmp.Or(limit, 100)))
	events := make([]described, len(stored))
	for i, e := range stored {
		events[i] = described{e, report.Describe(e)}
		events[i].Who, events[i].Command = report.Who(e), report.Command(e)
	}
	return map[string]any{"events": events}, err
}

func (s *Server) report(ctx context.Context, c call) (any, error) {
	r, err := report.Read(ctx, c.spill)
	if err != nil {
		return nil, err
	}
	var b bytes.Buffer
	err = r.HTML(&b)
	return file{"report.html", contentTypes[".html"], b.Bytes()}, err
}
