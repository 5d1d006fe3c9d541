package drain

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/store"
)

// minRecent is the least number of IDs that a recentIDs keeps.
const minRecent = 50_000

// recentIDs is a set that forgets its oldest members.
type recentIDs struct{ now, before map[string]bool }

func (r *recentIDs) has(id string) bool { return r.now[id] || r.before[id] }

func (r *recentIDs) add(records []spillway.Record) {
	if r.now == nil || len(r.now) >= minRecent {
		r.now, r.before = map[string]bool{}, r.now
	}
	for i := range records {
		if id := records[i].NativeID; id != "" {
			r.now[id] = true
		}
	}
}

// deduplicator keeps a queue's messages from being staged twice, where each has an ID of its own.
type deduplicator struct {
	run *run
	// maxBatch is the size of the largest batch.
	maxBatch int
	// ours and others hold the IDs that this run and other runs staged last, before the offset known.
	ours, others recentIDs
	known        int64
}

// drop leaves out the records that are staged already. The others will be numbered
// from next, and count as staged once the batch's acknowledge is called.
func (d *deduplicator) drop(ctx context.Context, p *store.Partition, next int64, b batch) (batch, error) {
	if err := d.loadOthers(ctx, p, next); err != nil {
		return batch{}, err
	}
	fresh := slices.DeleteFunc(b.records, func(r spillway.Record) bool { return d.ours.has(r.NativeID) || d.others.has(r.NativeID) })
	return batch{records: fresh, acknowledge: func(ctx context.Context) error {
		d.ours.add(fresh)
		d.known = next + int64(len(fresh))
		return b.acknowledge(ctx)
	}}, nil
}

// loadOthers reads the IDs that another run staged. Only its last batch can be
// unacknowledged, so it reads from the end, and no more than a batch can weigh.
func (d *deduplicator) loadOthers(ctx context.Context, p *store.Partition, next int64) error {
	const step = 500
	first := max(d.known, next-int64(d.maxBatch))
	for end, size := next, int64(0); end > first && size < 2*writeBytes; end -= step {
		var offsets []int64
		for offset := max(first, end-step); offset < end; offset++ {
			offsets = append(offsets, offset)
		}
		for len(offsets) > 0 {
			records, covered, err := d.run.spill.Records(ctx, p, offsets, writeBytes)
			if damage, damaged := errors.AsType[*store.Damage](err); damaged { // A repeat is better than a queue that cannot be drained.
				d.run.passOver(damage, "A message that the queue delivers again may be staged twice")
				offsets = slices.DeleteFunc(offsets, func(offset int64) bool { return damage.From <= offset && offset < damage.To })
				continue
			}
			if err != nil {
				return err
			}
			d.others.add(records)
			offsets, size = offsets[covered:], size+fetch.Weigh(records)
		}
	}
	d.known = next
	return nil
}
