package drain

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/source"
)

// plan works out the rewinds and what stands in their way, and returns the group that it went by.
func (u *undoRun) plan(ctx context.Context, snap *store.Snapshot) (group source.Group, err error) {
	r := u.r
	for _, n := range r.opts.Partitions {
		if !slices.ContainsFunc(snap.Partitions, func(p *store.Partition) bool { return p.Number == n }) {
			return group, errkind.Usage("spill %s has no partition %d: check --partition", r.opts.Spill, n)
		}
	}
	if group, err = r.fetchGroup(ctx); err != nil {
		return group, err
	}
	extents, err := r.extents(ctx)
	if err != nil {
		return group, err
	}
	chosen := slices.DeleteFunc(slices.Clone(snap.Partitions), func(p *store.Partition) bool { return !r.wants(source.Partition{Partition: p.Partition}) })
	progress := Progress{Total: (&store.Snapshot{Partitions: chosen}).Count(store.Undelivered...)}
	for _, p := range chosen {
		if p.Intent != nil && !rewinding(p) { // Its records may be behind the group, and not pending yet.
			u.Blocked = cmp.Or(u.Blocked, BlockedOpenIntent)
		}
		if p.Count(store.Undelivered...) == 0 && !rewinding(p) {
			continue
		}
		w, err := u.planRewind(ctx, p, offsetOf(group, p.Partition))
		if err != nil {
			return group, err
		}
		if err := u.planMetadata(ctx, p, &w, extents[p.Partition].Start); err != nil {
			return group, err
		}
		if w.Gone, err = u.countGone(ctx, p, w, extents, &progress); err != nil {
			return group, err
		}
		u.Partitions = append(u.Partitions, w)
	}
	var consumers source.Group
	if (&store.Snapshot{Partitions: chosen}).Count(spillway.Forwarded) > 0 { // On another cluster it has no members here, and Force must do.
		u.ToGroup = snap.Settings.Forwarding.Group
		if consumers, err = withRetry(ctx, r.run, func() (source.Group, error) { return r.log.Group(ctx, u.ToGroup) }); err != nil {
			return group, err
		}
	}
	switch total := u.Total(); {
	case u.Blocked != "" || len(u.Partitions) == 0:
	case total.Gone > 0:
		u.Blocked = BlockedGone
	case len(group.Members) > 0:
		u.Blocked, u.Members = BlockedLiveMembers, group.Members
	case len(consumers.Members) > 0:
		u.Blocked, u.Members = BlockedForwarding, consumers.Members
	case total.Twice > u.excusedRepeats(snap) && !u.opts.Force:
		u.Blocked = BlockedRepeats
	}
	if u.Blocked == "" || u.Blocked == BlockedRepeats {
		u.tellOfMetadata(group, byName(snap.Partitions))
	}
	return group, nil
}

// excusedRepeats counts the repeats that need no Force. Where an undo was cut short and the group stands exactly where
// that found it, its commit most likely never left, though the application may have consumed all since.
func (u *undoRun) excusedRepeats(snap *store.Snapshot) (n int64) {
	rows := byName(snap.Partitions)
	for _, w := range u.Partitions {
		if p := rows[w.Partition]; rewinding(p) && w.Before != noOffset && w.Before != p.Intent.From {
			return 0
		}
		n += w.sinceUndo
	}
	return n
}

func (u *undoRun) planRewind(ctx context.Context, p *store.Partition, offset int64) (Rewind, error) {
	position := offset
	if offset == noOffset {
		position = *p.Origin
	}
	w := Rewind{Move: Move{p.Partition, offset, position}, id: p.ID, Undelivered: p.Count(store.Undelivered...)}
	lowest, err := u.r.spill.Offsets(ctx, p.ID, store.All, 1, store.Undelivered...)
	if err != nil || len(lowest) == 0 {
		return w, err
	}
	w.After = min(position, lowest[0]) // Never forward: what lies between would be skipped.
	again, ahead := spillway.Range{From: w.After, To: position}, spillway.Range{From: w.After, To: store.All.To}
	behind, err := u.r.spill.CountIn(ctx, p.ID, again)
	if err != nil {
		return w, err
	}
	all, err := u.r.spill.CountIn(ctx, p.ID, ahead)
	if err != nil {
		return w, err
	}
	// Of what is pruned, or was consumed without being staged, only the offsets are known.
	w.Twice = all[spillway.Delivered] + all[spillway.Forwarded] + all[spillway.Duplicate] + p.Pruned.Offsets.Within(ahead).Len() +
		behind[spillway.Released] + behind[spillway.Unclaimed] + p.Read.Missing(again).Len()
	w.Dropped = all[spillway.Filtered] + all[spillway.Superseded] + all[spillway.Discarded]
	if rewinding(p) { // The application may have consumed these since an earlier undo moved the group.
		w.sinceUndo = undelivered(behind)
		w.Twice += w.sinceUndo
	}
	return w, nil
}

// countGone reads the broker to be sure of each undelivered record, since compaction leaves holes anywhere.
func (u *undoRun) countGone(ctx context.Context, p *store.Partition, w Rewind, extents map[spillway.Partition]source.Partition, progress *Progress) (int64, error) {
	extent, exists := extents[p.Partition]
	if !exists {
		return w.Undelivered, nil
	}
	truncated, err := u.r.findTruncation(ctx, p, extent)
	if err != nil {
		return 0, err
	}
	if truncated != nil && !u.opts.DryRun {
		if err := u.r.noteTruncation(ctx, truncatedAt{p, *truncated}); err != nil {
			return 0, err
		}
	}
	kept := spillway.Range{From: max(w.After, extent.Start), To: min(extent.End, *cmp.Or(truncated, &extent.End))}
	var found int64
	for _, want := range p.Read.Within(kept) {
		if err := u.r.compare(ctx, extent, p.ID, want, func(s comparison) {
			if s.original != nil && slices.Contains(store.Undelivered, s.state) {
				found++
				progress.Done++
				if progress.Done%progressEvery == 0 {
					u.r.report(*progress)
				}
			}
		}); err != nil {
			return 0, err
		}
	}
	if u.Blocked == BlockedRunning { // A replay has delivered some meanwhile, so only those outside the log are sure.
		return u.countOutside(ctx, p, extent, truncated)
	}
	if gone := w.Undelivered - found; gone > 0 || truncated != nil {
		return max(0, gone), nil
	}
	// Where no epoch tells a damaged last row from a truncation, nothing is given back.
	return 0, u.r.checkLog(ctx, []*store.Partition{p}, []source.Partition{extent}, true)
}

// countOutside counts the undelivered records before the log's start, and from its truncation on.
func (u *undoRun) countOutside(ctx context.Context, p *store.Partition, extent source.Partition, truncated *int64) (n int64, err error) {
	kept := ranges.Of(spillway.Range{From: extent.Start, To: *cmp.Or(truncated, &store.All.To)})
	for _, outside := range kept.Missing(store.All) {
		counts, err := u.r.spill.CountIn(ctx, p.ID, outside)
		if err != nil {
			return 0, err
		}
		n += undelivered(counts)
	}
	return n, nil
}

// stillThere blocks the undo if the broker lost records while it waited for an answer.
func (u *undoRun) stillThere(ctx context.Context, rows map[spillway.Partition]*store.Partition, extents map[spillway.Partition]source.Partition) (err error) {
	for i := range u.Partitions {
		w := &u.Partitions[i]
		row, truncated := rows[w.Partition], new(int64(0))
		extent, exists := extents[w.Partition]
		if exists {
			if truncated, err = u.r.findTruncation(ctx, row, extent); err != nil {
				return err
			}
		}
		if w.Gone, err = u.countOutside(ctx, row, extent, truncated); err != nil {
			return err
		}
		if w.Gone > 0 {
			u.Blocked = BlockedGone
		}
	}
	return nil
}

func undelivered(counts map[spillway.State]int64) int64 {
	return lo.SumBy(store.Undelivered, func(state spillway.State) int64 { return counts[state] })
}
