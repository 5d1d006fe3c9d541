package dlq

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// Letter is a dead letter. A record has one at most, however often it dies.
type Letter struct {
	ID spillway.ID `json:"id"`
	// Class and Error are those of the last failure. Error is safe to print.
	Class spillway.Class `json:"class"`
	Error string         `json:"error"`
	// Cause is Error with its IDs, numbers, times and quoted values masked, so
	// that the letters of one problem share it.
	Cause   string `json:"cause"`
	CauseID string `json:"cause_id"`
	// Attempts counts the calls that failed through the record's own fault, over all its deaths.
	Attempts int `json:"attempts"`
	// First and Last are when it failed.
	First time.Time `json:"first_at"`
	Last  time.Time `json:"last_at"`
	// Holds counts the later records of its key that wait behind it.
	Holds int64 `json:"holds"`
	// Corrections counts how often a person has given it a new value.
	Corrections int `json:"corrections,omitempty"`
}

// Detail is all that is known of a dead letter.
type Detail struct {
	Letter
	// State is where the record stands now: no longer dead after a redrive or a discard.
	State spillway.State `json:"state"`
	// Reason is why it was discarded, if it was.
	Reason string `json:"reason,omitempty"`
	// History holds its latest 20 failures, oldest first.
	History []Attempt `json:"history"`
	// Held names the first 100 of the records that it holds.
	Held []spillway.ID `json:"held"`
	// Record is nil if its row has been deleted from the store.
	Record *spillway.Record `json:"-"`
	// Corrected is the value that is sent in the place of the record's, if there are Corrections.
	Corrected []byte `json:"-"`
	// Origin is set if the record's headers, or the import's expression, say where it died.
	Origin *Origin `json:"origin,omitempty"`
	// AsOf, in a [Selection] of this ID, has the change refused if the letter has died again since.
	AsOf string `json:"as_of"`
}

// Attempt is one failure.
type Attempt struct {
	At    time.Time      `json:"at"`
	Class spillway.Class `json:"class"`
	Error string         `json:"error"`
}

const (
	maxHeldIDs   = 100
	defaultLimit = 100
)

func newLetter(p *store.Partition, l *store.Letter, holds int64) Letter {
	return Letter{
		ID: idOf(p, l.Offset), Class: l.Class, Error: l.Error, Cause: l.Cause, CauseID: causeName(store.CauseID(l.Cause)),
		Attempts: l.Attempts, First: l.First, Last: l.Last, Holds: holds, Corrections: l.Correction,
	}
}

// Get returns a dead letter, also one that has since been redriven or discarded.
func (d *Desk) Get(ctx context.Context, id spillway.ID) (*Detail, error) {
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	p, err := d.locate(snap.Partitions, id)
	if err != nil {
		return nil, err
	}
	ref, offsets := store.Ref{Part: p.ID, Offset: id.Offset}, []int64{id.Offset}
	states, err := d.spill.States(ctx, []store.Ref{ref})
	if err != nil {
		return nil, err
	}
	letters, err := d.spill.Letters(ctx, store.LetterQuery{Part: p.ID, Range: spillway.Range{From: id.Offset, To: id.Offset + 1}, Limit: 1})
	if err != nil {
		return nil, err
	}
	if len(letters) == 0 {
		return nil, errkind.Errorf(ErrWrongState, "in spill %s, %s, and has no dead letter. See those that there are with: spillway dlq list", d.spill.Name, describeState(id, states[0]))
	}
	holds, err := d.spill.HeldCounts(ctx, p.ID, offsets)
	if err != nil {
		return nil, err
	}
	held, err := d.spill.HeldBy(ctx, ref, maxHeldIDs)
	if err != nil {
		return nil, err
	}
	records, _, err := d.spill.Records(ctx, p, offsets, pageBytes)
	if err != nil {
		return nil, err
	}
	l := letters[0]
	detail := &Detail{Letter: newLetter(p, l, holds[id.Offset]), State: states[0], Reason: l.Reason, Corrected: l.Corrected, Held: []spillway.ID{}}
	detail.AsOf = d.spill.FormatMark(l.Mark())
	for _, a := range l.History {
		detail.History = append(detail.History, Attempt(a))
	}
	for _, offset := range held {
		detail.Held = append(detail.Held, idOf(p, offset))
	}
	if len(records) > 0 {
		detail.Record, detail.Origin = &records[0], d.originOf(ctx, snap.Settings, records[0])
	}
	return detail, nil
}

// ListOptions picks a page of dead letters.
type ListOptions struct {
	// After, unless it is zero, is the ID after which the page begins.
	After spillway.ID
	// Limit is the size of the page: 100 if it is 0, and 10,000 at most.
	Limit int
	// Keys fills in the page's Keys, for which its records are read.
	Keys bool
	Filter
}

// Validate returns the error that any use of the options would, whatever the store holds.
func (o ListOptions) Validate() error {
	if o.Limit < 0 || o.Limit > maxLetters {
		return fmt.Errorf("a page cannot hold %s dead letters: give --limit a number from 1 to %s", text.Count(int64(o.Limit)), text.Count(maxLetters))
	}
	return o.Filter.Validate()
}

// Page is dead letters in order of ID: by topic, then partition, then offset.
type Page struct {
	Letters []Letter `json:"dead_letters"`
	// Total counts all the spill's dead letters, whatever the options.
	Total int64 `json:"total"`
	// Next is the After of the next page, or zero on the last.
	Next    spillway.ID `json:"next_after,omitzero"`
	Skipped Skipped     `json:"skipped,omitzero"`
	// Keys has no entry for a record whose row has been deleted from the store.
	Keys map[spillway.ID][]byte `json:"-"`
}

// List returns a page of the letters that are neither redriven nor discarded.
func (d *Desk) List(ctx context.Context, opts ListOptions) (*Page, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	opts.Limit = cmp.Or(opts.Limit, defaultLimit)
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	page := &Page{Letters: []Letter{}, Total: snap.Count(spillway.Dead), Keys: map[spillway.ID][]byte{}}
	err = d.scan(ctx, snap.Partitions, opts.After, opts.Filter, &page.Skipped, func(p *store.Partition, letters []*store.Letter) (bool, error) {
		room := opts.Limit - len(page.Letters)
		shown := letters[:min(room, len(letters))]
		holds, err := d.spill.HeldCounts(ctx, p.ID, store.OffsetsOf(shown))
		for _, l := range shown {
			page.Letters = append(page.Letters, newLetter(p, l, holds[l.Offset]))
		}
		if err == nil && opts.Keys {
			err = d.eachRecord(ctx, p, shown, func(_ *store.Letter, r *spillway.Record) error {
				if r != nil {
					page.Keys[r.ID()] = bytes.Clone(r.Key) // It shares its memory with the value.
				}
				return nil
			})
		}
		if len(letters) > room {
			page.Next = page.Letters[opts.Limit-1].ID
		}
		return len(letters) <= room, err
	})
	if err != nil {
		return nil, err
	}
	return page, nil
}
