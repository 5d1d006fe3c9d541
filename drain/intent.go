package drain

import (
	"context"
	"fmt"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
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

// bid is a move of the group whose intent is in the store.
type bid struct {
	Move
	id int64
	// earlier is the intent that was open before. Its commit may yet land, so no refusal of this one closes it.
	earlier *store.Intent
}

// books is one transaction's changes to the ledger, as the audit trail shows them.
type books struct {
	tx    *store.Tx
	group source.Group

	Group    string `json:"group"`
	Moves    []Move `json:"moves"`
	Claimed  int64  `json:"claimed"`
	Released int64  `json:"released"`
}

// keepBooks runs fn in a transaction under the partitions' leases, and adds what it did to the audit trail and the result.
func (r *logRun) keepBooks(ctx context.Context, parts []int64, group source.Group, fn func(*books) error) error {
	var done books
	err := r.spill.Update(ctx, store.Lock{Parts: parts, Worker: r.worker}, func(tx *store.Tx) error {
		b := books{tx: tx, group: group, Group: r.opts.Group, Moves: []Move{}}
		if err := fn(&b); err != nil || len(b.Moves) == 0 && b.Released == 0 {
			return err // A transaction that runs again after its commit ends here, and leaves done as it was.
		}
		done = b
		action := "claim"
		if len(b.Moves) == 0 {
			action = "release"
		}
		_, err := tx.Audit(action, b)
		return err
	})
	if err == nil {
		r.claimed, r.released, r.moves = r.claimed+done.Claimed, r.released+done.Released, append(r.moves, done.Moves...)
	}
	return err
}

// confirm closes the partition's intent if the group stands at or past its end.
// The application may have got there by itself, which makes the range a repeat.
func (b *books) confirm(p *store.Partition, before int64) error {
	intent := p.Intent
	if intent == nil || offsetOf(b.group, p.Partition) < intent.To {
		return nil
	}
	n, err := b.tx.MoveRange(p, spillway.Range(*intent), spillway.Pending, spillway.Unclaimed)
	b.Claimed += n
	b.Moves = append(b.Moves, Move{p.Partition, before, intent.To})
	p.Intent, p.Origin, p.Claim = nil, new(intent.To), &store.Claim{Offset: intent.To, At: time.Now().UTC()}
	if b.group.OffsetRetention > 0 {
		p.Claim.Expires = p.Claim.At.Add(b.group.OffsetRetention)
	}
	return err
}

// follow brings a partition's records in line with where the group stands, and returns that place.
func (b *books) follow(p *store.Partition) (stands int64, err error) {
	if p.Intent != nil {
		if p.Intent.To < p.Intent.From {
			return 0, fmt.Errorf("cannot claim %s: a move of the group back to offset %d is not finished. Finish it with: spillway undo", p.Partition, p.Intent.To)
		}
		if err := b.confirm(p, p.Intent.From); err != nil {
			return 0, err
		}
	}
	if offset := offsetOf(b.group, p.Partition); offset != noOffset {
		consumed := spillway.Range{To: offset}
		if p.Intent != nil { // Within it, the group may stand where it does because of us.
			consumed.To = min(offset, p.Intent.From)
		}
		n, err := b.tx.MoveRange(p, consumed, spillway.Released, spillway.Unclaimed)
		if err != nil {
			return 0, err
		}
		b.Released += n
		p.Origin = &offset
	}
	_, err = b.tx.MoveRange(p, spillway.Range{From: *p.Origin, To: store.All.To}, spillway.Unclaimed, spillway.Released)
	return *p.Origin, err
}

// intend settles what the group's offsets settle, and records an intent for each partition that can be claimed.
func (r *logRun) intend(ctx context.Context, spans []*span, group source.Group, found *obstacles) (bids []bid, err error) {
	before := *found
	err = r.keepBooks(ctx, idsOf(spans), group, func(b *books) error {
		bids, *found = nil, before
		for _, s := range spans {
			p := b.tx.Partition(s.id)
			stands, err := b.follow(p)
			if err != nil {
				return err
			}
			intent, offset := store.Intent{From: stands, To: max(stands, s.want.To)}, offsetOf(group, p.Partition)
			if stands < s.floor && s.floor >= s.want.To { // The options ask for nothing here.
				intent.To = stands
			}
			if open := p.Intent; open != nil {
				intent = store.Intent{From: min(intent.From, open.From), To: max(intent.To, open.To)}
			}
			expired := offset == noOffset && p.Claim != nil && len(group.Members) == 0
			switch reach := p.Read.Reach(stands); {
			case intent.To == stands && !expired:
			case reach < intent.To && reach >= s.floor:
				s.want, found.rewound = spillway.Range{From: min(s.want.From, reach), To: intent.To}, true
			case reach < intent.To:
				found.gaps = append(found.gaps, p.String())
			case len(group.Members) > 0:
				found.active, found.members = true, group.Members
			default:
				bids = append(bids, bid{Move{p.Partition, offset, intent.To}, p.ID, p.Intent})
				p.Intent = &intent
			}
		}
		return nil
	})
	return bids, err
}

// conclude confirms the bids that the group now stands at or past, and names the
// others. Their intents stay open, unless the commit surely moved nothing.
func (r *logRun) conclude(ctx context.Context, bids []bid, group source.Group, refused bool) (short []string, err error) {
	var parts []int64
	for _, bid := range bids {
		parts = append(parts, bid.id)
		if offsetOf(group, bid.Partition) < bid.After {
			short = append(short, bid.String())
		}
	}
	return short, r.keepBooks(ctx, parts, group, func(b *books) error {
		for _, bid := range bids {
			p := b.tx.Partition(bid.id)
			if refused && offsetOf(group, p.Partition) == bid.Before {
				p.Intent = bid.earlier
			} else if err := b.confirm(p, bid.Before); err != nil {
				return err
			}
		}
		return nil
	})
}
