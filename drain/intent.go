package drain

import (
	"context"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/source"
)

// noOffset stands for the offset of a group that has none.
const noOffset = -1

func offsetOf(g source.Group, p spillway.Partition) int64 {
	if offset, ok := g.Offsets[p]; ok {
		return offset
	}
	return noOffset
}

// rewinding reports whether an undo of the partition was interrupted.
func rewinding(p *store.Partition) bool { return p.Intent != nil && p.Intent.To < p.Intent.From }

// intendedMove is a move of the group whose intent is in the store.
type intendedMove struct {
	Move
	id int64
	// earlier is the intent that was open before. Its commit may still take effect, so no refusal of this one closes it.
	earlier *store.Intent
}

// confirm closes the partition's intent if the group stands at or past its end.
// The application may have got there by itself, which makes the range a repeat.
func (c *ledgerChanges) confirm(p *store.Partition, before int64, justCommitted bool) error {
	intent := p.Intent
	if intent == nil || offsetOf(c.group, p.Partition) < intent.To {
		return nil
	}
	n, err := c.tx.MoveRange(p, spillway.Range(*intent), spillway.Pending, spillway.Unclaimed)
	c.Claimed += n
	c.Moves = append(c.Moves, Move{p.Partition, before, intent.To})
	p.Intent, p.Origin, p.Claim = nil, new(intent.To), c.becameEmpty.claimOf(c.group, p.Partition, intent.To, justCommitted)
	if g := p.Protection; g != nil {
		settled(p, ranges.Of(spillway.Range(*intent)))
		g.Unplaced, g.Active = false, p.Claim.At
		endTracking(p)
	}
	return err
}

// alignWithGroup brings a partition's records in line with where the group stands, and returns that place.
func (r *logRun) alignWithGroup(c *ledgerChanges, s *span, found *obstacles) (position int64, err error) {
	p := c.tx.Partition(s.id)
	if rewinding(p) { // That undo has released nothing, so the records are ours wherever it left the group.
		p.Intent, c.UndoDropped = nil, true
	}
	if p.Intent != nil {
		if err := c.confirm(p, p.Intent.From, false); err != nil {
			return 0, err
		}
	}
	offset := offsetOf(c.group, p.Partition)
	settle := func(behind spillway.Range) (bool, error) {
		return c.settlePassed(p, behind, unknown, s.part.Start, r.opts.IfExpired)
	}
	if g := p.Protection; g != nil {
		settle = func(behind spillway.Range) (bool, error) {
			return c.settleProtected(p, behind, s.part.Start, r.opts.IfExpired)
		}
		if g.Tracking {
			judge(p, sighting{offset, s.part.Start, c.group, time.Now().UTC()})
		}
	}
	if offset != noOffset {
		p.Origin = &offset
	}
	behind := spillway.Range{To: *p.Origin}
	if p.Intent != nil { // An offset in its range may be our own unconfirmed commit, so it does not show that the application consumed the records.
		behind.To = min(behind.To, p.Intent.From)
	}
	inDoubt, err := settle(behind)
	if err != nil {
		return 0, err
	}
	if inDoubt {
		found.expired = append(found.expired, p.String())
	}
	_, err = c.tx.MoveRange(p, spillway.Range{From: *p.Origin, To: store.All.To}, spillway.Unclaimed, spillway.Released)
	return *p.Origin, err
}

// intend settles what the group's offsets settle, and records an intent for each partition that can be claimed.
func (r *logRun) intend(ctx context.Context, spans []*span, group source.Group, found *obstacles) (intended []intendedMove, err error) {
	before := *found
	err = r.updateAndAudit(ctx, idsOf(spans), group, func(c *ledgerChanges) error {
		intended, *found = nil, before
		if r.opts.Follow && len(group.Members) > 0 { // Also where they have left nothing to claim.
			found.active, found.members = true, group.Members
		}
		for _, s := range spans {
			p := c.tx.Partition(s.id)
			position, err := r.alignWithGroup(c, s, found)
			if err != nil {
				return err
			}
			intent, offset := store.Intent{From: position, To: max(position, s.want.To)}, offsetOf(group, p.Partition)
			if position < s.floor && s.floor >= s.want.To { // The options ask for nothing here.
				intent.To = position
			}
			reach := p.Read.Reach(position)
			if r.opts.Follow && reach >= s.floor { // The rest is for the next round.
				intent.To = min(intent.To, reach)
			}
			if open := p.Intent; open != nil {
				intent = store.Intent{From: min(intent.From, open.From), To: max(intent.To, open.To)}
			}
			expired := offset == noOffset && p.Claim != nil && len(group.Members) == 0
			switch {
			case intent.To == position && !expired:
			case s.exact && (position < s.want.From || intent.To > s.want.To):
				found.gaps = append(found.gaps, p.String())
			case reach < intent.To && reach >= s.floor:
				s.want, found.rewound = spillway.Range{From: min(s.want.From, reach), To: intent.To}, true
			case reach < intent.To:
				found.gaps = append(found.gaps, p.String())
			case len(group.Members) > 0:
				found.active, found.members = true, group.Members
			case r.watch.offsetsMoving():
				found.offsetsMoving = true
			default:
				intended = append(intended, intendedMove{Move{p.Partition, offset, intent.To}, p.ID, p.Intent})
				p.Intent = &intent
				keepMetadata(p, group)
			}
		}
		return nil
	})
	if err == nil {
		r.tellExpired(found.expired)
	}
	return intended, err
}

// conclude confirms the moves that the group now stands at or past, and names the
// others. Their intents stay open, unless the commit surely moved nothing.
func (r *logRun) conclude(ctx context.Context, intended []intendedMove, group source.Group, surelyRefused bool) (short []string, err error) {
	var parts []int64
	for _, m := range intended {
		parts = append(parts, m.id)
		r.watch.seen[m.Partition] = offsetOf(group, m.Partition)
		if offsetOf(group, m.Partition) < m.After {
			short = append(short, m.String())
		}
	}
	return short, r.updateAndAudit(ctx, parts, group, func(c *ledgerChanges) error {
		for _, m := range intended {
			p := c.tx.Partition(m.id)
			if surelyRefused && offsetOf(group, p.Partition) == m.Before {
				p.Intent = m.earlier
			} else if err := c.confirm(p, m.Before, true); err != nil {
				return err
			}
		}
		return nil
	})
}
