package drain

import (
	"context"
	"math"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// comparison is what the broker and the store have at one offset. At least one has something.
type comparison struct {
	offset int64
	// asked means that the broker was read here, so that a nil original is one that it lacks.
	asked         bool
	original, row *spillway.Record
	// state is empty where the store has none.
	state   spillway.State
	damaged bool
	// unreadable is the damage to a whole range that keeps the store from giving the record.
	unreadable *store.Damage
}

// compare reads a range from the broker and the store side by side, and calls
// see for each offset in order. The range must end within the broker's partition.
func (r *logRun) compare(ctx context.Context, p source.Partition, id int64, want spillway.Range, see func(comparison)) error {
	for want.Len() > 0 {
		if err := r.fetch(ctx, p, want, func(b source.Batch) error {
			want.From = b.To
			return r.scan(ctx, id, b, see)
		}); err != nil {
			return err
		}
	}
	return nil
}

// scan compares the store's rows and states with a batch. One that is Lost stands for a range that was not read from the broker.
func (r *run) scan(ctx context.Context, id int64, b source.Batch, see func(comparison)) error {
	for b.Len() > 0 {
		page, err := r.spill.Scan(ctx, id, b.Range)
		if err != nil {
			return err
		}
		for {
			s := comparison{offset: nextOffset(b.Records, page), asked: !b.Lost}
			if s.offset >= page.To {
				break
			}
			if len(b.Records) > 0 && b.Records[0].Offset == s.offset {
				s.original, b.Records = &b.Records[0], b.Records[1:]
			}
			if len(page.Rows) > 0 && page.Rows[0].Offset == s.offset {
				s.row, s.damaged, page.Rows = &page.Rows[0], page.Damaged[s.offset], page.Rows[1:]
			}
			if len(page.Cells) > 0 && page.Cells[0].Offset == s.offset {
				s.state, page.Cells = page.Cells[0].State, page.Cells[1:]
			}
			for len(page.Unreadable) > 0 && page.Unreadable[0].To <= s.offset {
				page.Unreadable = page.Unreadable[1:]
			}
			if s.lacksContent() && len(page.Unreadable) > 0 && page.Unreadable[0].From <= s.offset {
				s.unreadable = &page.Unreadable[0]
			}
			if s.row != nil || s.state != "" || page.Kept.Has(s.offset) {
				see(s)
			}
		}
		b.From = page.To
	}
	return nil
}

func nextOffset(originals []spillway.Record, page store.Page) int64 {
	next := int64(math.MaxInt64)
	if len(originals) > 0 {
		next = originals[0].Offset
	}
	if len(page.Rows) > 0 {
		next = min(next, page.Rows[0].Offset)
	}
	if len(page.Cells) > 0 {
		next = min(next, page.Cells[0].Offset)
	}
	return next
}

// reopen returns a run on a spill that exists, with its group and topics filled in.
func reopen(ctx context.Context, s *store.Store, src source.Source, opts Options) (*logRun, *store.Snapshot, error) {
	spill, err := s.Spill(ctx, opts.Spill)
	if err != nil {
		return nil, nil, err
	}
	snap, err := spill.Snapshot(ctx)
	if err != nil {
		return nil, nil, err
	}
	opts.Spill, opts.Group, opts.Topics = spill.Name, spill.Group, snap.AllTopics()
	r := &logRun{run: &run{opts: opts, store: s, spill: spill, address: spill.Address}}
	r.log, _ = src.(source.Log)
	if src != nil {
		r.address = src.Address()
	}
	return r, snap, r.opts.check()
}
