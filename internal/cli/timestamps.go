package cli

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// checkRedrive returns the error with which the replay of a redrive would refuse
// to start, while the selected letters are still dead.
func (a *app) checkRedrive(ctx context.Context, d desk, which dlq.Selection, to target.Target, opts replay.Options) error {
	opts.Redrive = math.MaxInt64 // No redrive has this ID, so the spill's other pending records are left out.
	if err := replay.Check(ctx, d.store, to, opts); err != nil {
		return err
	}
	var checkers []target.TimestampChecker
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
	err := eachSelected(ctx, d, which, func(r spillway.Record) error {
		for _, checker := range checkers {
			if err := checker.CheckTimestamp(ctx, &target.Delivery{Record: r}); err != nil {
				return fmt.Errorf("nothing was changed or sent: %w", err)
			}
		}
		return nil
	})
	for _, checker := range checkers {
		if warner, ok := checker.(target.Warner); ok && err == nil && a.settings.given("dry-run") { // A replay tells them itself.
			for _, warning := range warner.Warnings() {
				a.out.notifyOnce(warning)
			}
		}
	}
	return err
}

// eachSelected calls each with the record of every selected dead letter.
func eachSelected(ctx context.Context, d desk, which dlq.Selection, each func(spillway.Record) error) error {
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if len(which.IDs) > 0 {
		return eachRecord(ctx, d.spill, snap.Partitions, which.IDs, each)
	}
	for list := (dlq.ListOptions{Filter: which.Filter, Limit: 5000}); ; {
		page, err := d.List(ctx, list)
		if err != nil {
			return err
		}
		ids := make([]spillway.ID, len(page.Letters))
		for i, l := range page.Letters {
			ids[i] = l.ID
		}
		if err := eachRecord(ctx, d.spill, snap.Partitions, ids, each); err != nil || page.Next == (spillway.ID{}) {
			return err
		}
		list.After = page.Next
	}
}

func eachRecord(ctx context.Context, sp *store.Spill, parts []*store.Partition, ids []spillway.ID, each func(spillway.Record) error) error {
	wanted := map[spillway.Partition][]int64{}
	for _, id := range ids {
		p := spillway.Partition{Topic: id.Topic, Number: id.Partition}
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
