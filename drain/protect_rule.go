package drain

import (
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/source"
)

// sighting is one look at a partition.
type sighting struct {
	// offset is the group's, or noOffset.
	offset int64
	// start is the log's, read after the offset, so that it shows every expiry that can have caused the commit.
	start int64
	group source.Group
	at    time.Time
}

// judge is the rule for deleting or keeping copies. It moves the origin of a tracked partition to the group's offset.
//
// A consumer that finds its next record gone, or has no offset, jumps and commits as if it had read on. So a move
// proves consumption only if it began at an offset that both the log and the group still had. Any other is skipped as a whole.
func judge(p *store.Partition, s sighting) {
	g := p.Protection
	start, retention := max(g.Start, s.start), s.group.OffsetRetention
	mayHaveLapsed := retention > 0 && s.at.Sub(g.Active) >= retention
	if s.offset > *p.Origin && (*p.Origin < start || g.Unplaced || mayHaveLapsed) {
		g.Skipped = g.Skipped.Add(spillway.Range{From: *p.Origin, To: s.offset})
	}
	if g.Unplaced = s.offset == noOffset; !g.Unplaced {
		if s.offset != *p.Origin || len(s.group.Members) > 0 {
			g.Active = s.at
		}
		p.Origin = new(s.offset)
	}
	noteExpiry(p, s)
}

// noteExpiry counts what has expired uncopied since the last look. It keeps no ranges, which would grow for good beside a full store.
func noteExpiry(p *store.Partition, s sighting) {
	g := p.Protection
	gone := p.Read.Missing(spillway.Range{From: g.Start, To: s.start})
	var ahead ranges.Set
	if g.Tracking {
		ahead = gone.Within(spillway.Range{From: *p.Origin, To: s.start})
	}
	skipped := gone.Intersect(g.Skipped).Without(ahead)
	g.Lost, g.MaybeLost = g.Lost+ahead.Len(), g.MaybeLost+skipped.Len()
	if all := ahead.Add(skipped...).Add(g.LostIn); len(all) > 0 {
		g.LostIn = spillway.Range{From: all[0].From, To: all.End()}
	}
	g.Start, g.Looked = max(g.Start, s.start), s.at
}

// beginTracking starts to judge the group's moves at origin. Nobody saw how it passed the unclaimed records before that,
// so they are judged as a drain would.
func beginTracking(tx *store.Tx, p *store.Partition, origin int64, s sighting) error {
	g := p.Protection
	for _, passed := range g.Skipped.Missing(spillway.Range{To: origin}) {
		if p.Count(spillway.Unclaimed) == 0 {
			break
		}
		if jumped, err := mayHaveJumped(tx, p, passed, s.start); err != nil {
			return err
		} else if jumped {
			g.Skipped = g.Skipped.Add(p.Read.Within(passed)...)
		}
	}
	p.Origin, g.Tracking, g.Unplaced, g.Active = &origin, true, false, s.at
	return nil
}

// hasUnjudged reports whether a partition has copies whose fate nobody follows: those that a watch made
// while an intent was open, or that a drain has staged and could not claim.
func hasUnjudged(tx *store.Tx, p *store.Partition) (bool, error) {
	g := p.Protection
	if g.Tracking || len(g.Copies.Without(g.Skipped)) > 0 {
		return !g.Tracking, nil
	}
	if p.Count(spillway.Unclaimed) == 0 {
		return false, nil
	}
	for _, r := range p.Read.Without(g.Skipped) {
		if first, err := tx.Offsets(p.ID, r, 1, spillway.Unclaimed); err != nil || len(first) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// consumed returns the offsets that the application is proven to have consumed.
func consumed(p *store.Partition) ranges.Set {
	if g := p.Protection; g != nil && g.Tracking && p.Intent == nil {
		return g.Skipped.Missing(spillway.Range{To: *p.Origin})
	}
	return nil
}

// settled notes that a drain has claimed or released the records at the offsets, which are then no watch's to delete or to keep.
// Of a jump, what is still to be copied stays.
func settled(p *store.Partition, offsets ranges.Set) {
	if g := p.Protection; g != nil {
		offsets = offsets.Intersect(p.Read)
		g.Copies, g.Skipped = g.Copies.Without(offsets), g.Skipped.Without(offsets)
	}
}

// endTracking stops judging where no copy depends on it. A long time without looks would otherwise pass for a jump.
func endTracking(p *store.Partition) {
	g := p.Protection
	if g == nil || !g.Tracking {
		return
	}
	drainedAhead := p.Count(spillway.Unclaimed) > 0 && p.Read.Without(g.Skipped).End() > *p.Origin
	if len(g.Copies.Without(g.Skipped)) == 0 && !drainedAhead && (*p.Origin >= g.Start || g.Unplaced) {
		g.Tracking, g.Unplaced = false, false
	}
}

// dropEmptySkips forgets the jumps of which the spill has no unclaimed record, and the broker nothing more to give.
func dropEmptySkips(tx *store.Tx, p *store.Partition) error {
	g := p.Protection
	for _, r := range g.Skipped {
		if len(p.Read.Missing(spillway.Range{From: max(r.From, g.Start), To: r.To})) > 0 {
			continue
		}
		if first, err := tx.Offsets(p.ID, r, 1, spillway.Unclaimed); err != nil {
			return err
		} else if len(first) == 0 {
			g.Skipped = g.Skipped.Without(ranges.Of(r))
		}
	}
	return nil
}

// adoptTopic lets a vacant partition go on with another topic of the same name.
func adoptTopic(p *store.Partition, extent source.Partition) {
	if g := p.Protection; p.Vacant() && (otherTopic(p, extent) || extent.Written < g.Start) {
		counts := &store.Protection{Added: g.Added, Deleted: g.Deleted, Lost: g.Lost, MaybeLost: g.MaybeLost, LostIn: g.LostIn}
		p.Checkpoint = store.Checkpoint{TopicID: extent.TopicID, Origin: new(extent.Start), Protection: counts}
	}
}
