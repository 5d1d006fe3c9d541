package replay

import (
	"context"
	"fmt"
	"math"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
)

// timestampCheck is the check of one target that limits timestamps.
type timestampCheck struct {
	*run
	checker target.TimestampChecker
	// from and to bound the timestamps, in milliseconds, that need no closer look.
	from, to int64
	// forLetters means that the target is Options.DeadLetters.
	forLetters bool
}

// checkTimestamps fails if any target would refuse or soon delete any of the
// records that it may get. The store finds those outside the target's safe span,
// and only they are read.
func (r *run) checkTimestamps(ctx context.Context, snap *store.Snapshot) error {
	for i, t := range r.targets() {
		checker, ok := t.(target.TimestampChecker)
		if !ok {
			continue
		}
		c := timestampCheck{run: r, checker: checker, forLetters: i == len(r.targets())-1}
		err := c.all(ctx, snap)
		switch {
		case err == nil:
		case ctx.Err() != nil:
			return ctx.Err()
		case i == 0 && r.opts.Fallback != nil && spillway.ClassOf(err) == spillway.Unavailable:
			// The fallback is there for a target that is away, which checks each record when it is back.
		default:
			return fmt.Errorf("nothing was sent: %w", err)
		}
	}
	return nil
}

func (c *timestampCheck) all(ctx context.Context, snap *store.Snapshot) error {
	from, to, err := c.checker.SafeTimestamps(ctx)
	if err != nil || from.IsZero() && to.IsZero() {
		return err
	}
	c.from, c.to = math.MinInt64, math.MaxInt64
	if !from.IsZero() {
		c.from = from.UnixMilli()
	}
	if !to.IsZero() {
		c.to = to.UnixMilli()
	}
	for _, p := range snap.Partitions {
		if err := c.partition(ctx, p); err != nil {
			return err
		}
		if c.forLetters {
			if err := c.unpublished(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}

// partition checks the records that this replay may send.
func (c *timestampCheck) partition(ctx context.Context, p *store.Partition) (err error) {
	states := append([]spillway.State{spillway.Pending}, c.opts.Include...)
	if c.opts.ContinueAfterDead && c.opts.Redrive == 0 {
		states = append(states, spillway.Held)
	}
	if p.Count(states...) == 0 {
		return nil
	}
	var only map[uint64]bool
	if c.opts.Redrive != 0 {
		if only, err = c.redrivenKeys(ctx, p); err != nil || len(only) == 0 {
			return err
		}
	}
	return c.scanOffsets(ctx, p, func(offsets []int64) error {
		outside, err := c.spill.OffsetsOutside(ctx, p, offsets, c.from, c.to)
		if err != nil {
			return err
		}
		return c.scanAt(ctx, p, outside, func(it *schedule.Item) error {
			if it.Drop != "" || it.Fault != nil && !c.forLetters || only != nil && !only[it.KeyID] {
				return nil
			}
			return c.checker.CheckTimestamp(ctx, &it.Delivery)
		})
	}, states...)
}

// unpublished checks the dead letters that Options.DeadLetters has yet to get.
func (c *timestampCheck) unpublished(ctx context.Context, p *store.Partition) error {
	return c.scanUnpublished(ctx, p, c.opts.Batch, func(records []spillway.Record, _ []*store.Letter) error {
		for _, record := range records {
			if err := c.checker.CheckTimestamp(ctx, &target.Delivery{Record: record}); err != nil {
				return err
			}
		}
		return nil
	})
}
