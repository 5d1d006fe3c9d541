package store

import (
	"context"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// Outcome is what a replay has made of a pending record.
type Outcome struct {
	Ref
	State spillway.State
	// Holder is, for a held record, the offset of the dead letter that holds it.
	Holder int64
	// Failure is set for a dead one.
	Failure *Failure
	// Unique is the unique key, if any, of a duplicate, or of a record that is delivered or forwarded.
	Unique *Unique
	// To and At are the partition and the offset that a forwarded record was written to.
	To *spillway.Partition
	At int64
	// Expired means that it is filtered for its age. That is for the replay's own use.
	Expired bool
}

// Settle saves outcomes, all or none, for partitions that the worker holds.
// Records that are no longer pending stay as they are. So do those that
// would take the spill past maxDead dead letters, if that is positive, and
// those whose holder is not dead: the partition's Revision then rises.
func (w *Worker) Settle(ctx context.Context, outcomes []Outcome, maxDead int64) error {
	if len(outcomes) == 0 {
		return nil
	}
	lock := Lock{Worker: w}
	parts := map[int64]bool{}
	plain := map[spillway.State][]Ref{}
	var failures []*Failure
	var held, forwarded, unique []Outcome
	refs := make([]Ref, len(outcomes))
	for i, o := range outcomes {
		refs[i], parts[o.Part] = o.Ref, true
		switch o.State {
		case spillway.Dead:
			failures, lock.Spill = append(failures, o.Failure), lock.Spill || maxDead > 0
		case spillway.Held:
			held = append(held, o)
		case spillway.Forwarded:
			forwarded, lock.Spill = append(forwarded, o), true
		default:
			plain[o.State] = append(plain[o.State], o.Ref)
		}
		if o.Unique != nil {
			unique = append(unique, o)
		}
	}
	lock.Parts = slices.Collect(maps.Keys(parts))
	return w.spill.Update(ctx, lock, func(tx *Tx) error {
		if err := load(tx.Conn, tx.blocks, refs); err != nil {
			return err
		}
		for state, refs := range plain {
			if _, err := tx.Move(refs, state, spillway.Pending); err != nil {
				return err
			}
		}
		if err := tx.forward(forwarded); err != nil {
			return err
		}
		if err := tx.deadLetterWithin(failures, maxDead); err != nil {
			return err
		}
		if err := tx.hold(held); err != nil {
			return err
		}
		return tx.settleUnique(unique)
	})
}

func (tx *Tx) deadLetterWithin(failures []*Failure, maxDead int64) error {
	if len(failures) > 0 && maxDead > 0 {
		var dead int64
		if _, err := tx.Conn.Row("SELECT coalesce(sum(dead), 0) FROM spillway_partitions WHERE spill = ?", []any{tx.spill.ID}, &dead); err != nil {
			return err
		}
		room := min(max(0, maxDead-dead), int64(len(failures)))
		for _, over := range failures[room:] {
			tx.Partition(over.Part).Revision++
		}
		failures = failures[:room]
	}
	_, err := tx.DeadLetter(failures, spillway.Pending)
	return err
}

func (tx *Tx) hold(outcomes []Outcome) error {
	holders := lo.Map(outcomes, func(o Outcome, _ int) Ref { return Ref{o.Part, o.Holder} })
	states, err := tx.States(holders)
	if err != nil {
		return err
	}
	var rows [][]any
	for i, o := range outcomes {
		if states[i] != spillway.Dead {
			tx.Partition(o.Part).Revision++
			continue
		}
		moved, err := tx.Move([]Ref{o.Ref}, spillway.Held, spillway.Pending)
		if err != nil {
			return err
		}
		if len(moved) > 0 {
			rows = append(rows, []any{o.Part, o.Holder, o.Offset})
		}
	}
	return tx.Conn.Insert(heldTable, rows)
}

// MarkPublished notes that the dead-letter topic has these letters.
func (w *Worker) MarkPublished(ctx context.Context, part int64, offsets []int64) error {
	return w.spill.Update(ctx, Lock{Worker: w, Parts: []int64{part}}, func(tx *Tx) error {
		_, err := tx.Conn.Exec("UPDATE spillway_dead_letters SET published = 1 WHERE part = ? AND "+database.Among("record_offset", offsets), part)
		return err
	})
}
