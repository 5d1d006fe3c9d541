package drain

import (
	"context"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// extend makes the spans run from where the group stands now to the present
// ends, and adds those of new partitions. With tails, it checks those too.
func (r *logRun) extend(ctx context.Context, tails bool) error {
	snap, err := r.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	var all []source.Partition
	var group source.Group
	if err := r.retry(ctx, func() (err error) {
		if all, err = r.log.Partitions(ctx, r.opts.Topics); err != nil {
			tails = true // A broker that comes back may have lost its last records.
		} else if r.opts.Group != "" {
			group, err = r.fetchGroup(ctx)
		}
		return err
	}); err != nil {
		return err
	}
	if err := r.checkLog(ctx, snap.Partitions, all, tails); err != nil {
		return err
	}
	if len(group.Members) == 0 {
		if err := r.applyTruncations(ctx, group, namesOf(r.spans)); err != nil {
			return err
		}
	}
	rows, spans := byName(snap.Partitions), map[spillway.Partition]*span{}
	for _, s := range r.spans {
		spans[s.part.Partition] = s
	}
	var added []*span
	for _, p := range all {
		switch s, row := spans[p.Partition], rows[p.Partition]; {
		case s == nil && r.wants(p):
			known := store.Checkpoint{Origin: new(int64(0))}
			if row != nil && row.Origin != nil {
				known = row.Checkpoint
			}
			added = append(added, r.place(p, known, group.Offsets, nil))
		case s != nil && row != nil:
			s.part, s.want.To = p, p.End
			if offset, ok := group.Offsets[p.Partition]; ok {
				s.want.From = max(offset, s.floor)
			} else if r.opts.Group != "" {
				s.want.From = max(*row.Origin, s.floor)
			}
		}
	}
	r.partitionCounts = countPartitions(all)
	if len(added) == 0 {
		return nil
	}
	if err := r.register(ctx, added); err != nil {
		return err
	}
	r.spans = append(r.spans, added...)
	return nil
}

func (r *logRun) wants(p source.Partition) bool {
	return len(r.opts.Partitions) == 0 || slices.Contains(r.opts.Partitions, p.Number)
}

// unseen names the partitions that the options ask for, and that came after the spans were worked out.
func (r *logRun) unseen(now []source.Partition) (names []string) {
	for _, p := range now {
		if p.Number >= r.partitionCounts[p.Topic] && r.wants(p) {
			names = append(names, p.String())
		}
	}
	return names
}

func countPartitions(all []source.Partition) map[string]int32 {
	partitionCounts := map[string]int32{}
	for _, p := range all {
		partitionCounts[p.Topic] = max(partitionCounts[p.Topic], p.Number+1)
	}
	return partitionCounts
}

// addedSince reports whether a partition is younger than the spill, so that all of it is backlog.
func addedSince(stored []*store.Partition, p spillway.Partition) bool {
	return slices.ContainsFunc(stored, func(row *store.Partition) bool {
		return row.Topic == p.Topic && row.PartitionCount > 0 && p.Number >= row.PartitionCount
	})
}
