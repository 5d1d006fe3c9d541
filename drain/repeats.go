package drain

import (
	"context"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// repeats keeps a group's records from being staged again after a batch was not acknowledged, where their IDs allow that.
type repeats struct {
	staged recent
	// known is the offset before which each record is acknowledged, in staged, or too old to look at.
	known int64
}

// drop takes the records that are staged already out of t, whose others will be numbered from next.
func (r *repeats) drop(ctx context.Context, q *queueRun, p *store.Partition, next int64, t *source.Taken) error {
	// Only the last batch can be unacknowledged, so it is read from its end, and no more than a batch can weigh.
	const step = 500
	first := max(r.known, next-int64(max(q.opts.WriteBatch, defaultWriteBatch)))
	for end, size := next, int64(0); end > first && size < 2*writeBytes; end -= step {
		var offsets []int64
		for offset := max(first, end-step); offset < end; offset++ {
			offsets = append(offsets, offset)
		}
		for len(offsets) > 0 {
			records, covered, err := q.spill.Records(ctx, p, offsets, writeBytes)
			if err != nil {
				return err
			}
			r.staged.add(records)
			offsets, size = offsets[covered:], size+weigh(records)
		}
	}
	t.Records = slices.DeleteFunc(t.Records, func(record spillway.Record) bool { return r.staged.has(record.NativeID) })
	acknowledge, end := t.Acknowledge, next+int64(len(t.Records))
	r.known, t.Acknowledge = next, func(ctx context.Context) error {
		err := acknowledge(ctx)
		if err == nil {
			r.known = end
		}
		return err
	}
	return nil
}
