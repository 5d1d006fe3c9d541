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
	// Event is the change's ID in the audit trail, or 0 if nothing was changed.
	Event int64 `json:"event"`
	// Letters counts the dead letters that were added, redriven or discarded.
	Letters int64 `json:"letters"`
	// Freed counts the records that they held, which are pending now.
	Freed int64 `json:"freed"`
	// Corrected counts the letters that got another value than they had.
	Corrected int64   `json:"corrected,omitempty"`
	Skipped   Skipped `json:"skipped,omitzero"`
	// Uncorrected are the letters on which the correction failed. They stay dead.
	Uncorrected Skipped `json:"uncorrected,omitzero"`
	// Unsendable are the letters that [Sendable] has refused, or whose records cannot be read. They stay dead, as they were.
	Unsendable Skipped `json:"unsendable,omitzero"`
	// Newer counts the letters that were found to match, and stay dead because they died too late: see [Selection.AsOf].
	Newer int64 `json:"newer,omitempty"`
	// Outlook and Resolved need [WithOutlook]. Outlook is nil where nothing becomes pending.
	// Resolved is set where no letter is found, and records that match were dead letters once.
	Outlook  *Outlook  `json:"outlook,omitempty"`
	Resolved *Resolved `json:"resolved,omitempty"`
	// DryRun means that the counts are what would be changed. Samples then holds
	// the first few letters, and AsOf is for the [Selection] of the real change, unless that reads age.
	DryRun  bool     `json:"dry_run,omitempty"`
	Samples []Sample `json:"samples,omitempty"`
	AsOf    string   `json:"as_of,omitempty"`
}

// Sample is a letter that a dry run picked.
type Sample struct {
	ID spillway.ID `json:"id"`
	// Before and After are the start of a corrected value, decoded and safe to print.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// Add sets pending or held records aside as rejected dead letters, all of them
// or none. A call that a running replay has begun for one may still reach the target.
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
	return d.change(ctx, Selection{IDs: ids}, nil, &change{
		auditEntry: auditEntry{action: "add", detail: detail{Reason: reason}},
		from:       []spillway.State{spillway.Pending, spillway.Held}, next: "Only a pending or a held record can be set aside",
		apply: func(tx *store.Tx, refs []store.Ref, _ int64) (int64, int64, error) {
			added, err := tx.SetAside(refs, store.NewAttempt(time.Now(), spillway.Rejected, message))
			return int64(len(added)), 0, err
		},
	})
}

// Redrive makes dead letters, and the records that they hold, pending for a
// replay that is running or for the next. A replay that is given the result's
// Event, if that is not 0, delivers only these letters and the records of their keys.
func (d *Desk) Redrive(ctx context.Context, which Selection, opts ...Option) (Result, error) {
	return d.change(ctx, which, opts, &change{
		auditEntry: auditEntry{action: "redrive"}, apply: (*store.Tx).Redrive,
		from: []spillway.State{spillway.Dead}, next: "Only a dead letter can be redriven: see them with spillway dlq list",
	})
}

// Discard gives up on dead letters, which are then never delivered, and makes
// the records that they hold pending. Their rows stay in the store.
func (d *Desk) Discard(ctx context.Context, which Selection, reason string, opts ...Option) (Result, error) {
	reason, err := cleanReason(reason)
	if err != nil {
		return Result{}, err
	}
	return d.change(ctx, which, opts, &change{
		auditEntry: auditEntry{action: "discard", detail: detail{Reason: reason}},
		from:       []spillway.State{spillway.Dead}, next: "Only a dead letter can be discarded: see them with spillway dlq list",
		apply: func(tx *store.Tx, refs []store.Ref, _ int64) (int64, int64, error) { return tx.Discard(refs, reason) },
	})
}

// auditEntry is one event of the audit trail, made in one transaction or in many.
type auditEntry struct {
	action string
	event  int64
	detail detail
}

// detail is what the audit trail keeps of a change.
type detail struct {
	IDs []spillway.ID `json:"ids,omitempty"`
	All bool          `json:"all,omitempty"`
	Filter
	// CauseText is the words of the filter's cause. A letter forgets them when it dies of something else.
	CauseText  string          `json:"cause_text,omitempty"`
	From       string          `json:"from,omitempty"`
	Reason     string          `json:"reason,omitempty"`
	Correction *correctionNote `json:"correction,omitempty"`
	Letters    int64           `json:"letters"`
	Freed      int64           `json:"freed"`
	Corrected  int64           `json:"corrected,omitempty"`
}

// commit runs one transaction of an event, in which work adds to the event's counts.
func (d *Desk) commit(ctx context.Context, lock store.Lock, e *auditEntry, work func(tx *store.Tx, event int64, counts *detail) error) error {
	var event int64
	var after *detail
	err := d.spill.Update(ctx, lock, func(tx *store.Tx) (err error) {
		if after != nil { // The last run reached its commit, whose answer was lost.
			if done, err := tx.Audited(event, after); err != nil || done {
				return err
			}
			after = nil
		}
		event = e.event
		if event == 0 {
			if event, err = tx.Audit(e.action, nil); err != nil {
				return err
			}
		}
		counts := e.detail
		if err := work(tx, event, &counts); err != nil {
			return err
		}
		after = &counts
		return tx.Amend(event, after)
	})
	if err == nil {
		e.event, e.detail = event, *after
	}
	return err
}
