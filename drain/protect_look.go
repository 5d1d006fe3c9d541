package drain

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

// lookBatch is how many partitions one transaction of a pass locks.
const lookBatch = 64

// look reads the store, then the group, then the log, and judges the group's moves. The rule depends on that order.
func (p *protector) look(ctx context.Context) (err error) {
	snap := &store.Snapshot{Now: time.Now()}
	if p.spill != nil {
		if snap, err = p.spill.Snapshot(ctx); err != nil {
			return err
		}
		if len(snap.Live(store.Drainer)) > 0 {
			return errYield
		}
	}
	if p.group, err = p.log.Group(ctx, p.Group); err != nil {
		return err
	}
	if len(p.Topics) == 0 {
		p.Topics = naming.TopicsOf(p.group)
	}
	if p.CaughtUp {
		p.Topics = nil
	}
	protecting := &store.Snapshot{Partitions: lo.Filter(snap.Partitions, func(row *store.Partition, _ int) bool { return row.Protecting() })}
	p.opts.Topics = lo.Union(p.Topics, protecting.AllTopics())
	if p.extents, err = p.listPartitions(ctx); err != nil {
		return err
	}
	if p.spill != nil && !p.sameCluster(snap) {
		p.refuse(p.spill, "is from "+text.Safe(p.spill.Address)+", which may be another cluster than "+p.address)
		return nil
	}
	replaced, err := p.findReplaced(ctx, snap)
	if err != nil {
		return err
	}
	origins := p.origins(snap)
	if p.spill == nil && !lo.SomeBy(lo.Entries(origins), func(e lo.Entry[spillway.Partition, int64]) bool { return e.Value < p.extents[e.Key].End }) {
		return nil
	}
	rows, err := p.addPartitions(ctx, snap, slices.SortedFunc(maps.Keys(origins), spillway.Partition.Compare))
	if err != nil {
		return err
	}
	rows = slices.DeleteFunc(rows, func(row *store.Partition) bool { return !row.Protecting() && !lo.HasKey(origins, row.Partition) })
	seen, counts := byName(snap.Partitions), countPartitions(lo.Values(p.extents))
	for some := range slices.Chunk(rows, lookBatch) {
		if err := p.update(ctx, store.IDs(some), func(tx *store.Tx) error {
			for _, row := range tx.Partitions {
				extent, listed := p.extents[row.Partition]
				switch {
				case changedSince(seen[row.Partition], row):
					return errYield
				case replaced[row.Partition]:
					keepAll(row, snap.Now)
				case listed:
					if err := p.lookAt(tx, row, extent, origins, snap.Now); err != nil {
						return err
					}
					row.PartitionCount = lo.CoalesceOrEmpty(row.PartitionCount, counts[row.Topic])
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// listPartitions leaves out the topics that are gone.
func (p *protector) listPartitions(ctx context.Context) (map[spillway.Partition]source.Partition, error) {
	if len(p.opts.Topics) == 0 {
		return nil, nil
	}
	all, err := p.log.Partitions(ctx, p.opts.Topics)
	if _, gone := errors.AsType[*source.UnknownTopicError](err); gone {
		return p.logRun.extents(ctx)
	}
	return extentsByName(all), err
}

// sameCluster reports whether the spill is known to be of this cluster, which may have many addresses.
func (p *protector) sameCluster(snap *store.Snapshot) bool {
	return p.spill.Address == p.address || p.trusted || slices.ContainsFunc(snap.Partitions, func(row *store.Partition) bool {
		return row.TopicID != "" && row.TopicID == p.extents[row.Partition].TopicID
	})
}

// findReplaced returns the partitions whose offsets name other records now, or none. It takes them out of the extents.
func (p *protector) findReplaced(ctx context.Context, snap *store.Snapshot) (map[spillway.Partition]bool, error) {
	topics := lo.KeyBy(lo.Values(p.extents), func(e source.Partition) string { return e.Topic })
	replaced := map[spillway.Partition]bool{}
	var listed []*store.Partition
	var unlisted []string
	for _, row := range snap.Partitions {
		switch {
		case !slices.Contains(p.opts.Topics, row.Topic):
		case lo.HasKey(p.extents, row.Partition):
			listed = append(listed, row)
		case lo.HasKey(topics, row.Topic) && row.TopicID == "": // Some clusters do not list a broker that is down.
			unlisted = append(unlisted, row.String())
		default:
			replaced[row.Partition] = true
		}
	}
	if err := p.checkLog(ctx, listed, lo.Values(p.extents), true); errors.Is(err, errReplaced) {
		for _, row := range listed {
			if err := p.checkLog(ctx, []*store.Partition{row}, []source.Partition{p.extents[row.Partition]}, true); errors.Is(err, errReplaced) {
				replaced[row.Partition] = true
			} else if err != nil {
				return nil, err
			}
		}
	} else if err != nil {
		return nil, err
	}
	var stuck []string
	for _, row := range snap.Partitions {
		if replaced[row.Partition] && lo.HasKey(p.extents, row.Partition) {
			stuck = append(stuck, row.String())
			delete(p.extents, row.Partition)
		}
	}
	if len(stuck) > 0 && !p.CaughtUp {
		p.uncover(UncoveredReplaced, "The log of %s was truncated or created again, and spill %s holds records of the old one, so nothing more is copied there. Deliver those, as spillway status says, then purge the spill.",
			listOf(stuck), p.opts.Spill)
	}
	if len(unlisted) > 0 {
		p.uncover(UncoveredNoOffset, "%s does not list %s, so nothing is copied there. Check whether a broker is down.", p.address, listOf(unlisted))
	}
	return replaced, nil
}

// origins returns where the backlog begins in each partition that is to be copied.
func (p *protector) origins(snap *store.Snapshot) map[spillway.Partition]int64 {
	rows, origins := byName(snap.Partitions), map[spillway.Partition]int64{}
	var unplaced []string
	for name, extent := range p.extents {
		switch row, offset := rows[name], p.offsetIn(extent); {
		case !slices.Contains(p.Topics, name.Topic):
		case offset != noOffset && offset+1 == extent.Start && extent.Start == extent.Written && (row == nil || row.Vacant() && !row.Protecting()):
			// No consumer need commit past a last marker, which expires one day. That is no loss, and nothing waits.
		case offset != noOffset:
			origins[name] = offset
		case row != nil && row.Origin != nil && (row.Protecting() || !row.Vacant()):
			origins[name] = *row.Origin
		case extent.Start == extent.Written || (row == nil || row.Origin == nil) && addedSince(snap.Partitions, name):
			origins[name] = extent.Start
		default:
			unplaced = append(unplaced, name.String())
		}
	}
	if len(unplaced) > 0 {
		slices.Sort(unplaced)
		p.uncover(UncoveredNoOffset, "The group has no offset for %s, so its backlog there is unknown, and is not copied. To copy it, run spillway drain --copy-only with --from.", listOf(unplaced))
	}
	return origins
}

// offsetIn returns the group's offset. One past the log's end is as good as none, since its consumer will reset.
func (p *protector) offsetIn(extent source.Partition) int64 {
	if offset := offsetOf(p.group, extent.Partition); offset <= extent.Written {
		return offset
	}
	return noOffset
}

// addPartitions creates the spill if need be. A spill's whole protection has one event, so that its audit trail does not grow.
func (p *protector) addPartitions(ctx context.Context, snap *store.Snapshot, names []spillway.Partition) (rows []*store.Partition, err error) {
	if p.spill == nil {
		spill, err := p.store.Create(ctx, p.Group, p.Group, p.address)
		if err != nil {
			return nil, err
		}
		if spill.Group != p.Group || spill.Address != p.address { // Another command has just made it.
			return nil, errYield
		}
		p.spill = spill
	}
	if len(names) > 0 && !slices.ContainsFunc(snap.Partitions, func(row *store.Partition) bool { return row.Protection != nil }) {
		if _, err := p.spill.Audit(ctx, "protect", map[string]any{"group": p.Group, "topics": p.Topics}); err != nil {
			return nil, err
		}
	}
	if known := byName(snap.Partitions); lo.EveryBy(names, func(name spillway.Partition) bool { return known[name] != nil }) {
		return slices.Clone(snap.Partitions), nil
	}
	return p.spill.AddWatched(ctx, names)
}

// changedSince reports whether another command or pass has been at the partition, so that what this pass saw of the broker may be older than the row.
func changedSince(seen, now *store.Partition) bool {
	if seen == nil {
		seen = &store.Partition{Checkpoint: store.Checkpoint{Protection: &store.Protection{Added: true}}}
	}
	return !reflect.DeepEqual([]any{seen.Origin, seen.Intent, seen.Claim, seen.Protection}, []any{now.Origin, now.Intent, now.Claim, now.Protection})
}

// keepAll keeps every copy of a log that has been replaced: no commit says anything about those records any more.
func keepAll(row *store.Partition, at time.Time) {
	if g := row.Protection; g != nil {
		g.Skipped = g.Skipped.Intersect(row.Read).Add(row.Read.Without(consumed(row))...)
		g.Copies = g.Copies.Intersect(g.Skipped)
		g.Tracking, g.Unplaced, g.Looked = false, false, at
		if row.Count(spillway.Unclaimed) == 0 {
			g.Copies, g.Skipped = nil, nil
		}
	}
}

// lookAt brings a partition's row in line with the group and the log.
func (p *protector) lookAt(tx *store.Tx, row *store.Partition, extent source.Partition, origins map[spillway.Partition]int64, at time.Time) error {
	adoptTopic(row, extent)
	if row.Protection == nil {
		row.Protection = &store.Protection{}
	}
	row.TopicID = lo.CoalesceOrEmpty(row.TopicID, extent.TopicID)
	g, s := row.Protection, sighting{p.offsetIn(extent), extent.Start, p.group, at}
	if row.Intent != nil { // The group's offset may be Spillway's own commit, and only a drain can settle that.
		p.uncover(UncoveredOpenIntent, "A commit of the group's offsets by Spillway was interrupted. Copying goes on, but what expires is not reported until you settle that with spillway drain.")
		return nil
	}
	unjudged, err := hasUnjudged(tx, row)
	if err != nil {
		return err
	}
	if origin, wanted := origins[row.Partition]; !g.Tracking && (wanted || unjudged) {
		if !wanted {
			origin = lo.Ternary(s.offset == noOffset, *row.Origin, s.offset)
		}
		if err := beginTracking(tx, row, origin, s); err != nil {
			return err
		}
	}
	if !g.Tracking {
		noteExpiry(row, s)
		return dropEmptySkips(tx, row)
	}
	judge(row, s)
	// After a rewind or an undo, released records are the application's to consume again, and can expire.
	if _, err := tx.MoveRange(row, spillway.Range{From: *row.Origin, To: store.All.To}, spillway.Unclaimed, spillway.Released); err != nil {
		return err
	}
	for _, r := range consumed(row).Intersect(row.Read).Without(g.Copies) { // A person's copies are not deleted.
		if _, err := tx.MoveRange(row, r, spillway.Released, spillway.Unclaimed); err != nil {
			return err
		}
	}
	if p.CaughtUp {
		if err := dropEmptyCopies(tx, row); err != nil {
			return err
		}
		endTracking(row)
	}
	return dropEmptySkips(tx, row)
}

// dropEmptyCopies forgets the copied ranges ahead of the group that hold no record. No consumer need ever commit past a last marker.
func dropEmptyCopies(tx *store.Tx, row *store.Partition) error {
	ahead := spillway.Range{From: *row.Origin, To: store.All.To}
	if first, err := tx.Offsets(row.ID, ahead, 1, spillway.Unclaimed); err != nil || len(first) > 0 {
		return err
	}
	_, err := deleteCopies(tx, row, row.Protection.Copies.Within(ahead), 1)
	return err
}
