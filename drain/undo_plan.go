package drain

import (
	"cmp"
	"context"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// plan works out the rewinds and what stands in their way, and returns the group that it went by.
func (u *undoing) plan(ctx context.Context, snap *store.Snapshot) (group source.Group, err error) {
	r := u.r
	for _, n := range r.opts.Partitions {
		if !slices.ContainsFunc(snap.Partitions, func(p *store.Partition) bool { return p.Number == n }) {
			return group, usage("spill %s has no partition %d: check --partition", r.opts.Spill, n)
		}
	}
	if group, err = r.log.Group(ctx, u.Group); err != nil {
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
		if w.Gone, err = u.countGone(ctx, p, w, extents, &progress); err != nil {
			return group, err
		}
		u.Partitions = append(u.Partitions, w)
	}
	switch total := u.Total(); {
	case u.Blocked != "" || len(u.Partitions) == 0:
	case total.Gone > 0:
		u.Blocked = BlockedGone
	case len(group.Members) > 0:
		u.Blocked, u.Members = BlockedLiveMembers, group.Members
	case total.Twice > 0 && !u.ask.Force:
		u.Blocked = BlockedRepeats
	}
	return group, nil
}

func (u *undoing) planRewind(ctx context.Context, p *store.Partition, offset int64) (Rewind, error) {
	stands := offset
	if offset == noOffset {
		stands = *p.Origin
	}
	w := Rewind{Move: Move{p.Partition, offset, stands}, id: p.ID, Undelivered: p.Count(store.Undelivered...)}
	lowest, err := u.r.spill.Offsets(ctx, p.ID, store.All, 1, store.Undelivered...)
	if err != nil || len(lowest) == 0 {
		return w, err
	}
	w.After = min(stands, lowest[0]) // Never forward: what lies between would be skipped.
	again, ahead := spillway.Range{From: w.After, To: stands}, spillway.Range{From: w.After, To: store.All.To}
	behind, err := u.r.spill.CountIn(ctx, p.ID, again)
	if err != nil {
		return w, err
	}
	all, err := u.r.spill.CountIn(ctx, p.ID, ahead)
	if err != nil {
		return w, err
	}
	// Of what is pruned, or was consumed without being staged, only the offsets are known.
	w.Twice = all[spillway.Delivered] + all[spillway.Duplicate] + p.Pruned.Offsets.Within(ahead).Len() +
		behind[spillway.Released] + behind[spillway.Unclaimed] + p.Read.Missing(again).Len()
	w.Dropped = all[spillway.Filtered] + all[spillway.Superseded] + all[spillway.Discarded]
	if rewinding(p) && stands < p.Intent.From { // The application has run since an earlier undo moved the group.
		w.Twice += undelivered(behind)
	}
	return w, nil
}

// countGone reads the broker to be sure of each undelivered record, since compaction leaves holes anywhere.
func (u *undoing) countGone(ctx context.Context, p *store.Partition, w Rewind, extents map[spillway.Partition]source.Partition, progress *Progress) (int64, error) {
	extent, exists := extents[p.Partition]
	if !exists {
		return w.Undelivered, nil
	}
	stored, now := []*store.Partition{p}, []source.Partition{extent}
	if err := u.r.checkExtents(stored, now); err != nil {
		return 0, err
	}
	var found int64
	for _, want := range p.Read.Within(spillway.Range{From: max(w.After, extent.Start), To: extent.End}) {
		if err := u.r.compare(ctx, extent, p.ID, want, func(s sighting) {
			if s.original != nil && slices.Contains(store.Undelivered, s.state) {
				found++
				if progress.Done++; progress.Done%progressEvery == 0 {
					u.r.report(*progress)
				}
			}
		}); err != nil {
			return 0, err
		}
	}
	if u.Blocked == BlockedRunning { // A replay has delivered some meanwhile, so only those before the start are sure.
		expired, err := u.r.spill.CountIn(ctx, p.ID, spillway.Range{To: extent.Start})
		return undelivered(expired), err
	}
	return max(0, w.Undelivered-found), u.r.checkTails(ctx, stored, now)
}

// stillThere blocks the undo if records expired while it waited for an answer.
func (u *undoing) stillThere(ctx context.Context) error {
	extents, err := u.r.extents(ctx)
	if err != nil {
		return err
	}
	for i, w := range u.Partitions {
		expired, err := u.r.spill.CountIn(ctx, w.id, spillway.Range{To: extents[w.Partition].Start})
		if err != nil {
			return err
		}
		if u.Partitions[i].Gone = undelivered(expired); u.Partitions[i].Gone > 0 {
			u.Blocked = BlockedGone
		}
	}
	return nil
}

func undelivered(counts map[spillway.State]int64) (n int64) {
	for _, state := range store.Undelivered {
		n += counts[state]
	}
	return n
}
