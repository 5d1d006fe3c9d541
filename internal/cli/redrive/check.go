// Package redrive checks that dead letters can be delivered, before a redrive makes them pending.
// It is apart from dlq, which knows nothing of replays and targets.
package redrive

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

// Check is a redrive that is to be replayed at once.
type Check struct {
	Store *staging.Store
	Spill *store.Spill
	Desk  *dlq.Desk
	Which dlq.Selection
	// Warn, unless it is nil, gets the targets' warnings.
	Warn func(string)
}

// Run returns the error with which the replay would refuse to start, or else the spill as it stands. It changes nothing.
func (c Check) Run(ctx context.Context, to target.Target, opts replay.Options) (*store.Snapshot, error) {
	opts.Redrive = math.MaxInt64 // No redrive has this ID, so the spill's other pending records are left out.
	if err := replay.Check(ctx, c.Store, to, opts); err != nil {
		return nil, err
	}
	if err := c.timestamps(ctx, to, opts); err != nil {
		return nil, err
	}
	snap, err := c.Spill.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	if live := snap.Live(store.Replayer); len(live) > 0 {
		return nil, errkind.Usage("a replay of spill %s is running (%s), and would send these records to its own target. Leave out --to to let it do so, or stop it first",
			c.Spill.Name, live[0].Process)
	}
	return snap, nil
}

// timestamps refuses a dead letter that a target would reject or delete for its timestamp.
func (c Check) timestamps(ctx context.Context, to target.Target, opts replay.Options) error {
	var checkers []target.TimestampChecker
	back, toOrigin := to.(target.Origin)
	for _, t := range []target.Target{to, opts.DeadLetters} {
		if checker, ok := t.(target.TimestampChecker); ok {
			from, until, err := checker.SafeTimestamps(ctx)
			if err != nil {
				return err
			}
			if !from.IsZero() || !until.IsZero() {
				checkers = append(checkers, checker)
			}
		}
	}
	if len(checkers) == 0 {
		return nil
	}
	sendable := c.Sendable(back, opts)
	err := c.eachSelected(ctx, func(r spillway.Record) (err error) {
		if toOrigin {
			if err := sendable(ctx, &r); err != nil { // A letter that is refused stays dead.
				return lo.Ternary(spillway.ClassOf(err) == spillway.Rejected, nil, err)
			}
			if r, err = rewritten(ctx, opts, r); err != nil {
				return err
			}
		}
		for _, checker := range checkers {
			if err := checker.CheckTimestamp(ctx, &target.Delivery{Record: r}); err != nil {
				return fmt.Errorf("nothing was changed or sent: %w", err)
			}
		}
		return nil
	})
	for _, checker := range checkers {
		if warner, ok := checker.(target.Warner); ok && err == nil && c.Warn != nil {
			for _, warning := range warner.Warnings() {
				c.Warn(warning)
			}
		}
	}
	return err
}

// eachSelected calls each with the record of every selected dead letter.
func (c Check) eachSelected(ctx context.Context, each func(spillway.Record) error) error {
	snap, err := c.Spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if len(c.Which.IDs) > 0 {
		return eachRecord(ctx, c.Spill, snap.Partitions, c.Which.IDs, each)
	}
	for list := (dlq.ListOptions{Filter: c.Which.Filter, Limit: 5000}); ; {
		page, err := c.Desk.List(ctx, list)
		if err != nil {
			return err
		}
		ids := lo.Map(page.Letters, func(l dlq.Letter, _ int) spillway.ID { return l.ID })
		if err := eachRecord(ctx, c.Spill, snap.Partitions, ids, each); err != nil || page.Next == (spillway.ID{}) {
			return err
		}
		list.After = page.Next
	}
}

func eachRecord(ctx context.Context, sp *store.Spill, parts []*store.Partition, ids []spillway.ID, each func(spillway.Record) error) error {
	wanted := map[spillway.Partition][]int64{}
	for _, id := range ids {
		p := store.PartitionOf(id)
		wanted[p] = append(wanted[p], id.Offset)
	}
	for _, p := range parts {
		for offsets := slices.Compact(slices.Sorted(slices.Values(wanted[p.Partition]))); len(offsets) > 0; {
			records, covered, err := sp.Records(ctx, p, offsets[:min(len(offsets), 1000)], 8<<20)
			if err != nil {
				return err
			}
			for _, r := range records {
				if err := each(r); err != nil {
					return err
				}
			}
			offsets = offsets[covered:]
		}
	}
	return nil
}
