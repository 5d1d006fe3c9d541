package drain

import (
	"context"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// The values of [Options.IfExpired].
const (
	ExpiredClaim   = "claim"
	ExpiredRelease = "release"
)

// passage is what is known of how the group passed a range.
type passage int

const (
	unknown passage = iota
	proven          // a watch saw it consumed
	doubted         // a watch saw what may have been a jump
)

// settlePassed settles the unclaimed records that the group has moved past by itself.
//
// That proves them consumed only if the broker still has them all. A consumer whose next
// record has expired jumps ahead, by default to the very end, and commits as if it had read on.
func (c *ledgerChanges) settlePassed(p *store.Partition, behind spillway.Range, how passage, start int64, ifExpired string) (inDoubt bool, err error) {
	jumped := how == doubted
	if how == unknown && p.Count(spillway.Unclaimed) > 0 {
		if jumped, err = mayHaveJumped(c.tx, p, behind, start); err != nil {
			return false, err
		}
	}
	to, count := spillway.Released, &c.Released
	switch {
	case how == unknown && !jumped && offsetOf(c.group, p.Partition) == noOffset: // A missing offset shows nothing consumed.
		return false, nil
	case jumped && ifExpired == "":
		return true, nil
	case jumped && ifExpired == ExpiredClaim:
		to, count = spillway.Pending, &c.Claimed
	}
	n, err := c.tx.MoveRange(p, behind, to, spillway.Unclaimed)
	*count += n
	settled(p, ranges.Of(behind))
	return false, err
}

// mayHaveJumped reports whether the first unclaimed record behind the group has expired, or is the first after a lost range.
func mayHaveJumped(tx *store.Tx, p *store.Partition, behind spillway.Range, start int64) (bool, error) {
	first, err := tx.Offsets(p.ID, behind, 1, spillway.Unclaimed)
	if err != nil || len(first) == 0 {
		return false, err
	}
	lost := p.Lost.Within(spillway.Range{To: first[0]})
	if first[0] < start || len(lost) == 0 {
		return first[0] < start, nil
	}
	between, err := tx.Offsets(p.ID, spillway.Range{From: lost.End(), To: first[0]}, 1, spillway.States()...)
	return len(between) == 0, err
}

// readStarts brings the spans' starts up to date if the group has moved. Read
// after the group, they show every expiry that can have made it jump.
func (r *logRun) readStarts(ctx context.Context, spans []*span, group source.Group, rows map[spillway.Partition]*store.Partition) error {
	if !slices.ContainsFunc(spans, func(s *span) bool {
		p := rows[s.part.Partition]
		return p != nil && (p.Count(spillway.Unclaimed) > 0 || p.Protecting()) && offsetOf(group, p.Partition) > *p.Origin
	}) {
		return nil
	}
	now, err := r.log.Partitions(ctx, r.opts.Topics)
	extents := extentsByName(now)
	for _, s := range spans {
		s.part.Start = max(s.part.Start, extents[s.part.Partition].Start)
	}
	return err
}

// tellExpired names, once, the partitions where the application may have skipped staged records.
func (r *logRun) tellExpired(names []string) {
	if len(names) > 0 {
		r.notifyOnce("expired", "Group %s has passed records of %s that have expired at the broker, so the application may have skipped staged ones. Those stay unclaimed until a drain with --if-expired claim or --if-expired release.",
			text.Safe(r.opts.Group), listOf(names))
	}
}
