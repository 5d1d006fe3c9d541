package drain

import (
	"context"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// remembered is the least number of IDs that a recent keeps.
const remembered = 50_000

// recent is a set that forgets its oldest members.
type recent struct{ now, before map[string]bool }

func (r *recent) has(id string) bool { return r.now[id] || r.before[id] }

func (r *recent) add(records []spillway.Record) {
	if r.now == nil || len(r.now) >= remembered {
		r.now, r.before = map[string]bool{}, r.now
	}
	for i := range records {
		if id := records[i].NativeID; id != "" {
			r.now[id] = true
		}
	}
}

// repeats keeps a queue's messages from being staged twice, where each has an ID of its own.
type repeats struct {
	spill *store.Spill
	// most is the size of the largest batch.
	most int
	// ours and inherited hold the IDs that this run and others staged last, before the offset known.
	ours, inherited recent
	known           int64
}

// drop leaves out the records that are staged already. The others will be numbered from
// next, and the function that it returns in place of acknowledge takes them to be staged.
func (r *repeats) drop(ctx context.Context, p *store.Partition, next int64, records []spillway.Record, acknowledge func(context.Context) error) ([]spillway.Record, func(context.Context) error, error) {
	if err := r.inherit(ctx, p, next); err != nil {
		return nil, nil, err
	}
	records = slices.DeleteFunc(records, func(record spillway.Record) bool {
		return r.ours.has(record.NativeID) || r.inherited.has(record.NativeID)
	})
	return records, func(ctx context.Context) error {
		r.ours.add(records)
		r.known = next + int64(len(records))
		return acknowledge(ctx)
	}, nil
}

// inherit reads the IDs that another run staged. Only its last batch can be
// unacknowledged, so it reads from the end, and no more than a batch can weigh.
func (r *repeats) inherit(ctx context.Context, p *store.Partition, next int64) error {
	const step = 500
	first := max(r.known, next-int64(r.most))
	for end, size := next, int64(0); end > first && size < 2*writeBytes; end -= step {
		var offsets []int64
		for offset := max(first, end-step); offset < end; offset++ {
			offsets = append(offsets, offset)
		}
		for len(offsets) > 0 {
			records, covered, err := r.spill.Records(ctx, p, offsets, writeBytes)
			if err != nil {
				return err
			}
			r.inherited.add(records)
			offsets, size = offsets[covered:], size+weigh(records)
		}
	}
	r.known = next
	return nil
}
