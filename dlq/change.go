package dlq

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// Result is what a call has changed. After an error it counts the pages that
// are known to be committed, and the same call goes on with the rest.
type Result struct {
	// Event is the change's ID in the audit trail, or 0 if no letter was picked.
	Event int64 `json:"event"`
	// Letters counts the dead letters that were added, redriven or discarded.
	Letters int64 `json:"letters"`
	// Freed counts the records that they held, which are pending now.
	Freed   int64   `json:"freed"`
	Skipped Skipped `json:"skipped,omitzero"`
}

// Add sets pending or held records aside as rejected dead letters, all of them
// or none. A call that a running replay has begun for one may still land.
func (d *Desk) Add(ctx context.Context, ids []spillway.ID, reason string) (Result, error) {
	if len(ids) == 0 {
		return Result{}, errors.New("no records are named: give their IDs, such as orders:3:1042")
	}
	reason, err := cleanReason(reason)
	if err != nil {
		return Result{}, err
	}
	message := "set aside by hand"
	if reason != "" {
		message += ": " + reason
	}
	return d.change(ctx, Selection{IDs: ids}, &change{
		action: "add", detail: detail{Reason: reason},
		from: []spillway.State{spillway.Pending, spillway.Held}, next: "Only a pending or a held record can be set aside",
		apply: func(tx *store.Tx, refs []store.Ref, _ int64) (int64, int64, error) {
			added, err := tx.SetAside(refs, store.NewAttempt(time.Now(), spillway.Rejected, message))
			return int64(len(added)), 0, err
		},
	})
}

// Redrive makes dead letters, and the records that they hold, pending for a
// replay that is running or for the next. A replay that is given the result's
// Event, if that is not 0, delivers only these letters and the records of their keys.
func (d *Desk) Redrive(ctx context.Context, which Selection) (Result, error) {
	return d.change(ctx, which, &change{
		action: "redrive", apply: (*store.Tx).Redrive,
		from: []spillway.State{spillway.Dead}, next: "Only a dead letter can be redriven: see them with spillway dlq list",
	})
}

// Discard gives up on dead letters, which are then never delivered, and makes
// the records that they hold pending. Their rows stay in the store.
func (d *Desk) Discard(ctx context.Context, which Selection, reason string) (Result, error) {
	reason, err := cleanReason(reason)
	if err != nil {
		return Result{}, err
	}
	return d.change(ctx, which, &change{
		action: "discard", detail: detail{Reason: reason},
		from: []spillway.State{spillway.Dead}, next: "Only a dead letter can be discarded: see them with spillway dlq list",
		apply: func(tx *store.Tx, refs []store.Ref, _ int64) (int64, int64, error) { return tx.Discard(refs, reason) },
	})
}

// change is one event of the audit trail, made in one transaction or in many.
type change struct {
	action string
	// from are the states in which records named by ID must be, and next is the advice if one is not.
	from  []spillway.State
	next  string
	apply func(tx *store.Tx, refs []store.Ref, event int64) (letters, freed int64, err error)

	event  int64
	detail detail
}

// detail is what the audit trail keeps of a change.
type detail struct {
	IDs []spillway.ID `json:"ids,omitempty"`
	All bool          `json:"all,omitempty"`
	Filter
	Reason  string `json:"reason,omitempty"`
	Letters int64  `json:"letters"`
	Freed   int64  `json:"freed"`
}

func (d *Desk) change(ctx context.Context, which Selection, c *change) (Result, error) {
	if err := which.Validate(); err != nil {
		return Result{}, err
	}
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return Result{}, err
	}
	c.detail.IDs, c.detail.All, c.detail.Filter = which.IDs, which.All, which.Filter
	var skipped Skipped
	if len(which.IDs) > 0 {
		err = d.changeNamed(ctx, snap.Partitions, c)
	} else {
		err = d.scan(ctx, snap.Partitions, spillway.ID{}, which.Filter, &skipped, func(p *store.Partition, letters []*store.Letter) (bool, error) {
			return true, d.commit(ctx, []int64{p.ID}, store.Refs(p.ID, offsetsOf(letters)), c)
		})
	}
	return Result{Event: c.event, Letters: c.detail.Letters, Freed: c.detail.Freed, Skipped: skipped}, err
}

func (d *Desk) changeNamed(ctx context.Context, parts []*store.Partition, c *change) error {
	var refs []store.Ref
	var lock []int64
	for _, id := range c.detail.IDs {
		p, err := d.locate(parts, id)
		if err != nil {
			return err
		}
		refs, lock = append(refs, store.Ref{Part: p.ID, Offset: id.Offset}), append(lock, p.ID)
	}
	return d.commit(ctx, lock, refs, c)
}

// commit changes one page, and adds it to the event's counts.
func (d *Desk) commit(ctx context.Context, parts []int64, refs []store.Ref, c *change) error {
	var event int64
	var after *detail
	err := d.spill.Update(ctx, store.Lock{Parts: parts}, func(tx *store.Tx) (err error) {
		if after != nil { // The last run reached its commit, whose answer was lost.
			if done, err := tx.Audited(event, after); err != nil || done {
				return err
			}
			after = nil
		}
		if len(c.detail.IDs) > 0 {
			if err := d.require(tx, refs, c.next, c.from...); err != nil {
				return err
			}
		}
		if event = c.event; event == 0 {
			if event, err = tx.Audit(c.action, nil); err != nil {
				return err
			}
		}
		letters, freed, err := c.apply(tx, refs, event)
		if err != nil {
			return err
		}
		after = new(c.detail)
		after.Letters, after.Freed = after.Letters+letters, after.Freed+freed
		return tx.Amend(event, after)
	})
	if err == nil {
		c.event, c.detail = event, *after
	}
	return err
}
