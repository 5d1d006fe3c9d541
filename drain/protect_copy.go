package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/text"
)

// protectBatch is the most records in one transaction of a pass, and so bounds how long another command can wait for a lock.
const protectBatch = 10_000

// write is [protector.update] for transactions that follow each other closely. One pass of this process writes
// at a time, so that passes side by side cannot exceed MaxStore together.
func (p *protector) write(ctx context.Context, parts []int64, fn func(*store.Tx) error) error {
	defer p.store.TakeProtectTurn()()
	began := time.Now()
	if err := p.update(ctx, parts, fn); err != nil || p.store.DB().Dialect().Writers > 1 {
		return err
	}
	// A database with one writer keeps no queue for other processes: they try now and then, and must find it free.
	return sleep(ctx, min(time.Since(began)/2, 60*time.Millisecond))
}

// deleteConsumed deletes the copies that the application is proven to have consumed.
func (p *protector) deleteConsumed(ctx context.Context) error {
	snap, err := p.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	left := lo.Filter(snap.Partitions, func(row *store.Partition, _ int) bool { return len(deletable(row)) > 0 })
	for began := time.Now(); len(left) > 0 && (p.Limit == 0 || time.Since(began) < p.Limit); {
		some := left[:min(len(left), lookBatch)]
		var unfinished []*store.Partition
		var deleted int64
		if err := p.write(ctx, store.IDs(some), func(tx *store.Tx) error {
			unfinished, deleted = nil, 0
			for _, row := range tx.Partitions {
				n, err := deleteCopies(tx, row, deletable(row), batchFor(row)-deleted)
				if err != nil {
					return err
				}
				if deleted += n; len(deletable(row)) > 0 {
					unfinished = append(unfinished, row)
				} else if p.CaughtUp {
					endTracking(row)
				}
			}
			return nil
		}); err != nil {
			return err
		}
		p.result.Deleted += deleted
		left = append(unfinished, left[len(some):]...)
	}
	return nil
}

func deletable(row *store.Partition) ranges.Set {
	return consumed(row).Intersect(lo.FromPtr(row.Protection).Copies)
}

// batchFor returns how many of a partition's records one transaction may delete.
func batchFor(row *store.Partition) int64 {
	return min(protectBatch, writeBytes/(row.Bytes/max(1, row.Staged)+1)+1)
}

// deleteCopies deletes up to limit of a watch's copies at the offsets.
func deleteCopies(tx *store.Tx, row *store.Partition, offsets ranges.Set, limit int64) (deleted int64, err error) {
	for _, r := range offsets {
		if deleted >= limit {
			break
		}
		done, n, err := tx.Forget(row, r, int(limit-deleted))
		if err != nil {
			return 0, err
		}
		g := row.Protection
		g.Copies, g.Deleted, deleted = g.Copies.Without(ranges.Of(done)), g.Deleted+n, deleted+n
	}
	return deleted, nil
}

// toCopy returns what the spill lacks, and the broker still has, of the backlog and of the group's jumps.
func (p *protector) toCopy(snap *store.Snapshot) (copies []*partitionCopy) {
	for _, row := range snap.Partitions {
		extent, listed := p.extents[row.Partition]
		if !listed || row.Protection == nil || row.Origin == nil {
			continue
		}
		want := row.Protection.Skipped
		if slices.Contains(p.Topics, row.Topic) && (row.Protection.Tracking || row.Intent != nil) {
			want = want.Add(spillway.Range{From: max(*row.Origin, p.offsetIn(extent)), To: extent.End})
		}
		if missing := want.Within(spillway.Range{From: extent.Start, To: extent.End}).Without(row.Read); len(missing) > 0 {
			copies = append(copies, &partitionCopy{span: &span{part: extent, id: row.ID}, missing: missing})
		}
	}
	// The share of its log that retention must take to reach a partition's first uncopied record.
	margin := func(c *partitionCopy) float64 {
		return float64(c.missing[0].From-c.part.Start) / float64(c.part.End-c.part.Start)
	}
	slices.SortStableFunc(copies, func(a, b *partitionCopy) int { return cmp.Compare(margin(a), margin(b)) })
	return copies
}

// copyMissing copies until nothing is missing, the store is full, or the pass's time is over.
func (p *protector) copyMissing(ctx context.Context) error {
	snap, err := p.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	copies := p.toCopy(snap)
	if len(copies) == 0 {
		return nil
	}
	failed := p.copyInShares(ctx, copies)
	if failed != nil && !errors.Is(failed, errYield) {
		return failed
	}
	if snap, err = p.spill.Snapshot(ctx); err != nil {
		return err
	}
	p.result.Uncopied = lo.SumBy(p.toCopy(snap), func(c *partitionCopy) int64 { return c.missing.Len() })
	switch left := text.Plural(p.result.Uncopied, "offset"); {
	case failed != nil || p.result.Uncopied == 0:
	case p.isFull.Load():
		p.result.Uncovered = "" // This matters more than any other reason.
		p.uncover(UncoveredFull, "The protected spills have reached --max-store (%s), so %s of the backlog %s not copied, and can expire. Raise it, or deliver a spill and purge it.",
			text.Bytes(p.MaxStore), left, text.Verb(p.result.Uncopied, "is", "are"))
	default:
		p.uncover(UncoveredCopying, "The copy goes on, with %s left.", left)
	}
	return failed
}

// copyInShares shares the room evenly, and what a partition does not need among the others. So
// where it will not do for all, each gets its oldest records in.
func (p *protector) copyInShares(ctx context.Context, copies []*partitionCopy) error {
	pipe := &pipeline{logRun: p.logRun, stage: p.stageCopies}
	p.opts.Full = p.isFull.Load
	if p.Limit > 0 {
		defer time.AfterFunc(p.Limit, func() { pipe.stopping.Store(true) }).Stop()
	}
	for len(copies) > 0 && !pipe.stopping.Load() && !p.isFull.Load() {
		if p.MaxStore > 0 {
			used, err := p.spill.ProtectedBytes(ctx)
			if err != nil {
				return err
			}
			p.isFull.Store(used >= p.MaxStore)
			for _, c := range copies {
				c.share, c.taken = max(1, (p.MaxStore-used)/int64(len(copies))), 0
			}
		}
		pipe.writers = nil
		if err := pipe.run(ctx, slices.Clone(copies)); err != nil {
			return err
		}
		copies = slices.DeleteFunc(copies, func(c *partitionCopy) bool { return len(c.missing) == 0 })
	}
	return nil
}

// stageCopies stages as much of the batches as MaxStore has room for.
func (p *protector) stageCopies(ctx context.Context, batches []store.Batch, epochs map[int64]*store.Epoch) error {
	batches = slices.DeleteFunc(batches, func(b store.Batch) bool { return b.Lost }) // The next look counts those.
	if len(batches) == 0 || p.isFull.Load() {
		return nil
	}
	if err := p.spill.Prepare(ctx, nil, batches); err != nil {
		return err
	}
	defer p.spill.Unprepare(ctx, batches)
	var added int64
	err := p.write(ctx, lo.UniqMap(batches, func(b store.Batch, _ int) int64 { return b.Part }), func(tx *store.Tx) error {
		fitting := batches
		if p.MaxStore > 0 {
			used, err := tx.ProtectedBytes()
			if err != nil {
				return err
			}
			var full bool
			if fitting, full = fit(batches, p.MaxStore-used); full {
				p.isFull.Store(true)
			}
		}
		for _, b := range fitting {
			row := tx.Partition(b.Part)
			row.Protection.Copies = row.Protection.Copies.Add(row.Read.Missing(b.Range)...)
		}
		n, err := tx.Stage(fitting, spillway.Unclaimed)
		added = max(added, n)
		advance(tx, fitting, lo.PickBy(epochs, func(part int64, e *store.Epoch) bool {
			return slices.ContainsFunc(fitting, func(b store.Batch) bool { return b.Part == part && b.To == e.End })
		}))
		return err
	})
	if err == nil {
		p.added.Add(added)
	}
	return err
}

// fit returns the start of the batches that takes no more than room, and whether that is less than all.
func fit(batches []store.Batch, room int64) (fitting []store.Batch, cut bool) {
	for _, b := range batches {
		for i := range b.Records {
			if room -= int64(b.Records[i].Size()); room < 0 {
				b.To, b.Records = b.Records[i].Offset, b.Records[:i]
				return append(fitting, b), true
			}
		}
		fitting = append(fitting, b)
	}
	return fitting, false
}
