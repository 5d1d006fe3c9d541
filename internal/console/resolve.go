package console

import (
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/report"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
)

// resolveBody is in the body of every change to dead letters.
type resolveBody struct {
	confirmation
	// AsOf is a pointer so that an empty one, as a script's unset variable gives, is not taken for none.
	AsOf   *string `json:"as_of"`
	DryRun bool    `json:"dry_run"`
}

type redriveBody struct {
	resolveBody
	IDs   []spillway.ID `json:"ids"`
	All   bool          `json:"all"`
	Cause string        `json:"cause"`
	Key   string        `json:"key"`
	Where string        `json:"where"`
}

func (b redriveBody) selection() dlq.Selection {
	return dlq.Selection{IDs: b.IDs, All: b.All, Filter: dlq.Filter{Cause: b.Cause, Key: b.Key, Where: b.Where}}
}

type discardBody struct {
	redriveBody
	Reason string `json:"reason"`
}

// resolved is the answer to a change to dead letters.
type resolved struct {
	dlq.Result
	// Notes say why nothing was changed, what was left out, and what will not be delivered yet.
	Notes []string `json:"notes"`
}

func (s *Server) redrive(ctx context.Context, c call, b redriveBody) (any, error) {
	return s.resolve(ctx, c, b.resolveBody, b.selection(), (*dlq.Desk).Redrive)
}

func (s *Server) discard(ctx context.Context, c call, b discardBody) (any, error) {
	if strings.TrimSpace(b.Reason) == "" && !b.DryRun || len(b.Reason) > 1000 {
		return nil, errkind.Usage("nothing was changed: a discard needs a reason, of 1,000 bytes at most")
	}
	return s.resolve(ctx, c, b.resolveBody, b.selection(), func(d *dlq.Desk, ctx context.Context, which dlq.Selection, opts ...dlq.Option) (dlq.Result, error) {
		return d.Discard(ctx, which, b.Reason, opts...)
	})
}

func (s *Server) resolve(ctx context.Context, c call, b resolveBody, which dlq.Selection,
	do func(*dlq.Desk, context.Context, dlq.Selection, ...dlq.Option) (dlq.Result, error), opts ...dlq.Option,
) (any, error) {
	if b.AsOf != nil {
		which.AsOf = *b.AsOf
		if which.AsOf == "" {
			return nil, errkind.Usage("nothing was changed: as_of is empty. Take it from the answer of causes, or leave it out")
		}
	}
	if err := which.Validate(); err != nil {
		return nil, errkind.Usage("%v", err)
	}
	run := func(ctx context.Context, c call) (any, error) {
		d, err := s.openDeadLetters(ctx, c)
		if err != nil {
			return nil, err
		}
		result, err := do(d, ctx, which, append(opts, dlq.WithOutlook(nil))...)
		if err != nil && result.Letters > 0 && !result.DryRun {
			err = fmt.Errorf("it stopped after %s, and the same request goes on with the rest: %w", text.Plural(result.Letters, "dead letter"), err)
		}
		answer := resolved{result, []string{}}
		if err == nil && result.Letters == 0 {
			answer.Notes = append(answer.Notes, report.WhyUnchanged(ctx, c.spill, result)...)
		}
		for _, step := range append(status.UnchangedSteps(result), status.OutlookSteps(result)...) {
			answer.Notes = append(answer.Notes, step.Why)
		}
		return answer, err
	}
	if !b.DryRun {
		return run(ctx, c)
	}
	opts = append(opts, dlq.DryRun())
	ctx, cancel := context.WithTimeout(c.Context(), scanTimeout) // Unlike a change, it ends when the client leaves.
	defer cancel()
	answer, err := s.inTurn(run)(ctx, c)
	return answer, explainTimeout(ctx, err, scanTimeout)
}
