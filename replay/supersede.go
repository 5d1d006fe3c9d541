package replay

import (
	"context"
	"crypto/sha256"
	"encoding/binary"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// keysPerPass bounds the memory that finding superseded records takes.
const keysPerPass = 500_000

// superseded calls found, in batches, with the pending records within r that a
// later one within r replaces: one of the same key that passes the filter, and
// is on its way to the target or has reached it. With more keys than fit in
// memory it reads the range several times, each for a share of them.
func (r *run) superseded(ctx context.Context, p *store.Partition, within spillway.Range, found func([]store.Outcome) error) error {
	first, err := r.spill.Offsets(ctx, p.ID, within, 1, spillway.Pending)
	if err != nil || len(first) == 0 {
		return err
	}
	within.From = first[0]
	passes := uint64(min(p.Count(spillway.Pending), within.Len())/keysPerPass + 1)
	for pass := range passes {
		waiting := map[[16]byte]int64{} // The last pending record of each key.
		if err := r.scan(ctx, p, within, func(batch []*schedule.Item) error {
			states, err := r.spill.States(ctx, refsOf(p, batch))
			if err != nil {
				return err
			}
			var outcomes []store.Outcome
			for i, it := range batch {
				sum := sha256.Sum256(it.Key)
				key := [16]byte(sum[:16])
				if it.Key == nil || it.Drop != "" || it.Fault != nil || binary.BigEndian.Uint64(sum[16:])%passes != pass {
					continue
				}
				if earlier, ok := waiting[key]; ok {
					outcomes = append(outcomes, store.Outcome{Ref: store.Ref{Part: p.ID, Offset: earlier}, State: spillway.Superseded})
				}
				delete(waiting, key)
				if states[i] == spillway.Pending {
					waiting[key] = it.Offset
				}
			}
			return found(outcomes)
		}, spillway.Pending, spillway.Held, spillway.Forwarded, spillway.Delivered); err != nil {
			return err
		}
	}
	return nil
}

func refsOf(p *store.Partition, items []*schedule.Item) []store.Ref {
	return lo.Map(items, func(it *schedule.Item, _ int) store.Ref { return store.Ref{Part: p.ID, Offset: it.Offset} })
}

// skipSuperseded settles the superseded records of a partition, from an offset below which the scheduler may already have some.
func (s *session) skipSuperseded(p *store.Partition, from int64) error {
	if !s.opts.SkipSuperseded || from >= p.Offered {
		return nil
	}
	var unsaved []store.Outcome
	err := s.superseded(s.storeCtx, p, spillway.Range{From: from, To: p.Offered}, func(outcomes []store.Outcome) (err error) {
		unsaved = append(unsaved, outcomes...)
		if len(unsaved) >= 50_000 {
			unsaved, err = nil, s.worker.Settle(s.storeCtx, unsaved, 0)
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.worker.Settle(s.storeCtx, unsaved, 0)
}
