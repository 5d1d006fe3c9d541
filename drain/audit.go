package drain

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// eventEvery is for how long Follow adds its claims to one event of the audit trail.
const eventEvery = time.Minute

// ledgerChanges is one transaction's changes to the ledger, as the audit trail shows them.
type ledgerChanges struct {
	tx          *store.Tx
	group       source.Group
	becameEmpty emptyTime

	Group    string `json:"group"`
	Moves    []Move `json:"moves"`
	Claimed  int64  `json:"claimed"`
	Released int64  `json:"released"`
	// UndoDropped means that an undo had been cut short, and no longer counts.
	UndoDropped bool `json:"undo_dropped,omitempty"`
}

// auditEvent is an event of the audit trail.
type auditEvent struct {
	id     int64
	action string
	began  time.Time
	sum    ledgerChanges
}

// updateAndAudit runs fn in a transaction under the partitions' leases, and adds what it did to the audit trail and the result.
func (r *logRun) updateAndAudit(ctx context.Context, parts []int64, group source.Group, fn func(*ledgerChanges) error) error {
	var done ledgerChanges
	var written auditEvent
	err := r.spill.Update(ctx, store.Lock{Spill: r.afterClaim != nil, Parts: parts, Worker: r.worker}, func(tx *store.Tx) (err error) {
		c := ledgerChanges{tx: tx, group: group, becameEmpty: r.becameEmpty, Group: r.opts.Group, Moves: []Move{}}
		if err := fn(&c); err != nil {
			return err
		}
		// A transaction that runs again after its commit changes nothing, and leaves done as it was.
		if len(c.Moves) > 0 || c.Claimed+c.Released > 0 || c.UndoDropped {
			done = c
			written, err = r.writeEvent(c)
		}
		if err != nil || r.afterClaim == nil {
			return err
		}
		return r.afterClaim(tx, group)
	})
	if err != nil {
		return err
	}
	r.claimed, r.released = r.claimed+done.Claimed, r.released+done.Released
	if r.opts.Follow {
		r.moves = merge(r.moves, done.Moves)
		r.openEvents[written.action] = written
	} else {
		r.moves = append(r.moves, done.Moves...)
	}
	if done.UndoDropped {
		r.notify("An undo of this spill was cut short, and had given nothing back. Its records stay Spillway's to deliver; to give them back, run undo again.")
	}
	return nil
}

// writeEvent writes the changes into the audit trail: as a new event, or into a recent one of Follow.
func (r *logRun) writeEvent(c ledgerChanges) (e auditEvent, err error) {
	action := "claim"
	if len(c.Moves) == 0 && c.Claimed == 0 {
		action = "release"
	}
	e = r.openEvents[action]
	if e.id != 0 && time.Since(e.began) < eventEvery && !c.UndoDropped {
		e.sum.Moves, e.sum.Claimed, e.sum.Released = merge(e.sum.Moves, c.Moves), e.sum.Claimed+c.Claimed, e.sum.Released+c.Released
		return e, c.tx.Amend(e.id, e.sum)
	}
	e = auditEvent{action: action, began: time.Now(), sum: c}
	e.id, err = c.tx.Audit(action, c)
	return e, err
}

// merge returns one move for each partition, from where the earlier began to where the later ended.
func merge(earlier, later []Move) []Move {
	moves := append([]Move{}, earlier...)
	for _, m := range later {
		if i, found := slices.BinarySearchFunc(moves, m, func(a, b Move) int { return a.Compare(b.Partition) }); found {
			moves[i].After = m.After
		} else {
			moves = slices.Insert(moves, i, m)
		}
	}
	return moves
}
