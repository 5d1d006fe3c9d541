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
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		if s.calls.Err() == nil {
			s.stopLocked(err)
		}
		return
	}
	s.sched.Answer(r, items, next)
	s.pump(s.changed())
}

func (s *session) fetch(r *schedule.Read, l lease) (items []*schedule.Item, next int64, err error) {
	offsets := r.Offsets
	if offsets == nil {
		if offsets, err = s.spill.Offsets(s.calls, r.Part, r.Range, s.opts.Batch, spillway.Pending); err != nil {
			return nil, 0, err
		}
	}
	batch, err := s.items(s.calls, l.part, offsets, r.Bytes)
	if err != nil {
		return nil, 0, err
	}
	for i, offset := range offsets[:batch.covered] {
		if i == len(batch.items) || batch.items[i].Offset != offset {
			id := text.ShellQuote(spillway.ID{Topic: l.part.Topic, Partition: l.part.Number, Offset: offset}.String())
			return nil, 0, fmt.Errorf("record %s is pending, but its row is gone from store %s. Find the damage with: spillway verify. To go on without it: spillway dlq add %[1]s",
				id, s.spill.Store().DB().Location())
		}
		if it := batch.items[i]; l.only == nil || l.only[it.Lane] {
			items = append(items, it)
		}
	}
	if next = r.To; batch.covered < len(offsets) || len(offsets) == s.opts.Batch {
		next = offsets[batch.covered-1] + 1
	}
	return items, next, nil
}

// judged is records as the scheduler takes them.
type judged struct {
	items []*schedule.Item
	// covered is how many of the offsets that were asked for have been dealt with.
	covered int
}

func (r *run) items(ctx context.Context, p *store.Partition, offsets []int64, maxBytes int) (judged, error) {
	// The database sends every row that is asked for, and the ledger does not tell how many headers they have.
	offsets = offsets[:min(int64(len(offsets)), int64(maxBytes)/(r.overhead.Load()+1)+1)]
	records, covered, err := r.spill.Records(ctx, p, offsets, maxBytes)
	if err != nil {
		return judged{}, err
	}
	batch := judged{items: make([]*schedule.Item, len(records)), covered: covered}
	letters, err := r.spill.Redriven(ctx, p.ID, offsets[:covered])
	if err != nil {
		return judged{}, err
	}
	var later []*unplaced
	overhead := 0
	for i := range records {
		record, item := &records[i], &batch.items[i]
		overhead += store.Weight(record) - record.Size()
		*item, err = r.judge.item(ctx, p.ID, *record, letters[record.Offset])
		if err == nil {
			if r.judge.orderKey != nil && r.decodable.Load() == nil && (*item).Fault == nil && (*item).Drop == "" && record.Value != nil {
				r.decodable.Store(new(*record))
			}
			continue
		}
		again := r.judge.again(p.ID, *record, letters[record.Offset])
		if spillway.ClassOf(err) == spillway.Unavailable {
			err = r.waitForDecoder(ctx, func() (err error) {
				*item, err = again(ctx)
				return err
			})
		}
		if err != nil && spillway.ClassOf(err) == spillway.Failed {
			later = append(later, &unplaced{item: item, judge: again})
		} else if err != nil {
			return judged{}, fmt.Errorf("record %s stays pending: %w", text.Safe(record.ID().String()), err)
		}
	}
	r.overhead.Store(int64(overhead / max(1, len(records))))
	if len(later) == 0 {
		return batch, nil
	}
	if err := r.placeAll(ctx, later); err != nil {
		return judged{}, fmt.Errorf("the records of %s stay pending: %w", text.Safe(p.String()), err)
	}
	return batch, nil
}

// scan calls each, in order, with the records within a range of a partition that are in one of the states.
func (r *run) scan(ctx context.Context, p *store.Partition, within spillway.Range, each func(judged) error, states ...spillway.State) error {
	for p.Count(states...) > 0 {
		offsets, err := r.spill.Offsets(ctx, p.ID, within, r.opts.Batch, states...)
		if err != nil || len(offsets) == 0 {
			return err
		}
		batch, err := r.items(ctx, p, offsets, memory/32)
		if err == nil {
			err = each(batch)
		}
		if err != nil {
			return err
		}
		within.From = offsets[batch.covered-1] + 1
	}
	return nil
}
