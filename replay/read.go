package replay

import (
	"context"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// readers is how many reads of the store may be in progress. Each takes three trips, so a distant store needs many.
const readers = 6

// readersFor returns fewer where records are large, since a read brings at least one whatever the budget.
func readersFor(parts []*store.Partition) int {
	var mean int64
	for _, p := range parts {
		mean = max(mean, p.Bytes/max(p.Staged, 1))
	}
	return int(max(1, min(readers, memory/4/(mean+1))))
}

// read answers one of the scheduler's reads.
func (s *session) read(r *schedule.Read, l lease) {
	items, next, err := s.fetch(r, l)
	s.tellScheduler(err, func() {
		if changed := s.sched.EndRead(r, items, next); changed != nil {
			s.stopLocked(fmt.Errorf("record %s stays pending with the rest: --order-key gave it another key when it was read again, so its order could not be kept. "+
				"Check the decoder, and that the expression depends on the record alone", text.Safe(changed.ID().String())))
		}
	})
}

func (s *session) fetch(r *schedule.Read, l lease) (items []*schedule.Item, next int64, err error) {
	offsets := r.Offsets
	if offsets == nil {
		if offsets, err = s.spill.Offsets(s.callCtx, r.Part, r.Range, s.opts.Batch, spillway.Pending); err != nil {
			return nil, 0, err
		}
	}
	batch, covered, err := s.items(s.callCtx, l.part, offsets, r.Bytes)
	if err != nil {
		return nil, 0, err
	}
	items = make([]*schedule.Item, 0, len(batch))
	for i, offset := range offsets[:covered] {
		if i == len(batch) || batch[i].Offset != offset {
			id := text.ShellQuote(spillway.ID{Topic: l.part.Topic, Partition: l.part.Number, Offset: offset}.String())
			return nil, 0, fmt.Errorf("record %s is pending, but its row is gone from store %s, or is damaged. Read it from the broker again with: spillway verify --repair. "+
				"To go on without it: spillway dlq add %[1]s",
				id, s.spill.Store().DB().Location())
		}
		if it := batch[i]; l.only == nil || l.only[it.KeyID] {
			items = append(items, it)
		}
	}
	if covered < len(offsets) || len(offsets) == s.opts.Batch {
		return items, offsets[covered-1] + 1, nil
	}
	return items, r.To, nil
}

// items reads the first of the records at the offsets, as the scheduler takes them. It also returns how many of the offsets that covers.
func (r *run) items(ctx context.Context, p *store.Partition, offsets []int64, maxBytes int) (batch []*schedule.Item, covered int, err error) {
	// The database sends every row that is asked for, and the ledger does not tell how many headers they have.
	offsets = offsets[:min(int64(len(offsets)), int64(maxBytes)/(r.overhead.Load()+1)+1)]
	records, covered, err := r.spill.Records(ctx, p, offsets, maxBytes)
	if err != nil {
		return nil, 0, err
	}
	batch = make([]*schedule.Item, len(records))
	letters, err := r.spill.Redriven(ctx, p.ID, offsets[:covered])
	if err != nil {
		return nil, 0, err
	}
	var later []*keyFailure
	overhead := 0
	for i := range records {
		record, item := &records[i], &batch[i]
		overhead += store.Weight(record) - record.Size()
		*item, err = r.evaluator.item(ctx, p.ID, *record, letters[record.Offset])
		if err == nil {
			if r.evaluator.orderKey != nil && r.decodable.Load() == nil && (*item).Fault == nil && (*item).Drop == "" && record.Value != nil {
				r.decodable.Store(new(*record))
			}
			continue
		}
		again := r.evaluator.again(p.ID, *record, letters[record.Offset])
		if spillway.ClassOf(err) == spillway.Unavailable {
			err = r.waitForDecoder(ctx, func() (err error) {
				*item, err = again(ctx)
				return err
			})
		}
		if err != nil && spillway.ClassOf(err) == spillway.Failed {
			later = append(later, &keyFailure{item: item, evaluate: again})
		} else if err != nil {
			return nil, 0, fmt.Errorf("record %s stays pending: %w", text.Safe(record.ID().String()), err)
		}
	}
	r.overhead.Store(int64(overhead / max(1, len(records))))
	if len(later) == 0 {
		return batch, covered, nil
	}
	if err := r.retryKeys(ctx, later); err != nil {
		return nil, 0, fmt.Errorf("the records of %s stay pending: %w", text.Safe(p.String()), err)
	}
	return batch, covered, nil
}

// scan calls each, in order, with the records within a range of a partition that are in one of the states.
func (r *run) scan(ctx context.Context, p *store.Partition, within spillway.Range, each func([]*schedule.Item) error, states ...spillway.State) error {
	for p.Count(states...) > 0 {
		offsets, err := r.spill.Offsets(ctx, p.ID, within, r.opts.Batch, states...)
		if err != nil || len(offsets) == 0 {
			return err
		}
		batch, covered, err := r.items(ctx, p, offsets, readBytes)
		if err == nil {
			err = each(batch)
		}
		if err != nil {
			return err
		}
		within.From = offsets[covered-1] + 1
	}
	return nil
}

// scanAt calls each, in order, with the records of a partition at the offsets.
func (r *run) scanAt(ctx context.Context, p *store.Partition, offsets []int64, each func(*schedule.Item) error) error {
	for len(offsets) > 0 {
		batch, covered, err := r.items(ctx, p, offsets[:min(len(offsets), r.opts.Batch)], readBytes)
		if err != nil {
			return err
		}
		for _, it := range batch {
			if err := each(it); err != nil {
				return err
			}
		}
		offsets = offsets[covered:]
	}
	return nil
}

// scanOffsets calls each, a page at a time, with the offsets of a partition's records that are in one of the states.
func (r *run) scanOffsets(ctx context.Context, p *store.Partition, each func([]int64) error, states ...spillway.State) error {
	const page = 50_000
	for rest := store.All; p.Count(states...) > 0; {
		offsets, err := r.spill.Offsets(ctx, p.ID, rest, page, states...)
		if err != nil || len(offsets) == 0 {
			return err
		}
		if err := each(offsets); err != nil || len(offsets) < page {
			return err
		}
		rest.From = offsets[page-1] + 1
	}
	return nil
}
