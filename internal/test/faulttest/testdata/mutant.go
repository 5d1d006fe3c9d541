package drain

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/gate"
	"github.com/spillway/spillway/internal/store"
)

// copy is wrong on purpose in the mutant: it moves the group before the rows are committed.
// Nothing shows unless the process dies in between.
func (r *logRun) copy(ctx context.Context) error {
	if !gate.Mutant("hasty") {
		return r.copyOriginal(ctx)
	}
	group, err := r.readGroup(ctx)
	for err == nil && len(group.Members) > 0 {
		if err = sleep(ctx, poll); err == nil {
			group, err = r.readGroup(ctx)
		}
	}
	if err != nil {
		return err
	}
	ends := map[spillway.Partition]int64{}
	for _, s := range r.spans {
		ends[s.part.Partition] = max(s.want.To, offsetOf(group, s.part.Partition))
	}
	if err := r.log.Commit(ctx, r.opts.Group, ends); err != nil {
		return err
	}
	if err := r.at(stepCommitted); err != nil {
		return err
	}
	if err := r.copyOriginal(ctx); err != nil {
		return err
	}
	return r.spill.Update(ctx, store.Lock{Parts: idsOf(r.spans)}, func(tx *store.Tx) error {
		for _, p := range tx.Partitions {
			p.Intent = &store.Intent{From: max(0, offsetOf(group, p.Partition)), To: ends[p.Partition]}
		}
		return nil
	})
}
