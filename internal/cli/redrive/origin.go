package redrive

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// Sendable returns the check for dlq.Sendable that leaves a letter dead if its origin is not known, or takes no records.
// It asks the broker once about each origin that fails.
func (c Check) Sendable(to target.Origin, opts replay.Options) func(context.Context, *spillway.Record) error {
	verdicts := map[envelope.Origin]error{}
	return func(ctx context.Context, stored *spillway.Record) error {
		r, err := rewritten(ctx, opts, *stored)
		if err != nil {
			return err
		}
		at := envelope.Read(&r).Origin
		if verdict, known := verdicts[at]; known {
			return verdict
		} else if len(verdicts) == envelope.MaxOrigins {
			return envelope.ErrManyOrigins
		}
		if err = to.CheckOrigin(ctx, &target.Delivery{Record: r}); err != nil && spillway.ClassOf(err) == spillway.Misconfigured {
			err = spillway.Rejected.Wrap(err)
		}
		if warner, ok := to.(target.Warner); ok && c.Warn != nil {
			for _, warning := range warner.Warnings() {
				c.Warn(warning)
			}
		}
		verdicts[at] = err
		return err
	}
}

func rewritten(ctx context.Context, opts replay.Options, r spillway.Record) (_ spillway.Record, err error) {
	if opts.Rewrite != nil {
		r.Value, r.Headers, err = opts.Rewrite(ctx, &r)
	}
	return r, err
}
