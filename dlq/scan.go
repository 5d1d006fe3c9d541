package dlq

import (
	"context"
	"errors"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
)

const (
	// pageLetters and pageBytes bound the memory, and the transactions, of work on any number of letters.
	pageLetters = 500
	pageBytes   = 8 << 20
	// maxScanWidth is how many letters one query looks through, where few pass the filter.
	maxScanWidth = 16 * pageLetters
)

// scan gives each, until it returns false, pages of the dead letters after an
// ID that match. It only moves forward, so a letter that is redriven and dies
// again meanwhile is not met twice.
func (d *Desk) scan(ctx context.Context, parts []*store.Partition, after spillway.ID, filter Filter, skipped *Skipped,
	each func(*store.Partition, []*store.Letter) (more bool, err error),
) error {
	inSQL, where, err := filter.compile()
	if err != nil {
		return err
	}
	for _, p := range parts {
		rest, order := store.All, p.Compare(store.PartitionOf(after))
		if order < 0 || p.Count(spillway.Dead) == 0 {
			continue
		}
		if order == 0 {
			rest.From = min(after.Offset, rest.To-1) + 1
		}
		for width := pageLetters; ; {
			// The blocks give the page's end. Without one, PostgreSQL may sort all the
			// rest for each page, until it has statistics of a table that has just filled.
			offsets, err := d.spill.Offsets(ctx, p.ID, rest, width, spillway.Dead)
			if err != nil {
				return err
			}
			if len(offsets) == 0 {
				break
			}
			letters, err := d.spill.DeadAmong(ctx, p, offsets, inSQL, pageLetters)
			if err != nil {
				return err
			}
			if len(letters) == pageLetters {
				rest.From = letters[pageLetters-1].Offset + 1
			} else {
				rest.From, width = offsets[len(offsets)-1]+1, min(2*width, maxScanWidth)
			}
			if letters, err = d.filter(ctx, p, letters, filter.Key, where, skipped); err != nil {
				return err
			}
			if len(letters) == 0 {
				continue
			}
			if more, err := each(p, letters); err != nil || !more {
				return err
			}
		}
	}
	return nil
}

var errKeyUnknown = spillway.Rejected.Wrap(errors.New("its record cannot be read, so its key is not known. See why with: spillway verify"))

// filter tests the conditions that need a letter's record. Either may be zero.
func (d *Desk) filter(ctx context.Context, p *store.Partition, letters []*store.Letter, key string, where *expression.Program, skipped *Skipped) (kept []*store.Letter, err error) {
	if key == "" && where == nil {
		return letters, nil
	}
	err = d.eachRecord(ctx, p, letters, func(l *store.Letter, r *spillway.Record) (err error) {
		match := key == "" || r != nil && string(r.Key) == key
		if match && where != nil {
			match, err = where.Bool(d.view(ctx, current(p, l, r), l))
		} else if !match && r == nil {
			err = errKeyUnknown
		}
		if err != nil {
			return skipped.note(idOf(p, l.Offset), err)
		}
		if match {
			kept = append(kept, l)
		}
		return nil
	})
	return kept, err
}

// eachRecord gives each letter with its record, which is nil if its row has been deleted.
func (d *Desk) eachRecord(ctx context.Context, p *store.Partition, letters []*store.Letter, each func(*store.Letter, *spillway.Record) error) error {
	for len(letters) > 0 {
		records, covered, err := d.spill.Records(ctx, p, store.OffsetsOf(letters), pageBytes)
		if err != nil {
			return err
		}
		for _, l := range letters[:covered] {
			var r *spillway.Record
			if len(records) > 0 && records[0].Offset == l.Offset {
				r, records = &records[0], records[1:]
			}
			if err := each(l, r); err != nil {
				return err
			}
		}
		letters = letters[covered:]
	}
	return nil
}

// current returns a letter's record with the value that a redrive would send.
func current(p *store.Partition, l *store.Letter, r *spillway.Record) *spillway.Record {
	now := spillway.Record{Topic: p.Topic, Partition: p.Number, Offset: l.Offset}
	if r != nil {
		now = *r
	}
	if l.Correction > 0 {
		now.Value = l.Corrected
	}
	return &now
}

func (d *Desk) view(ctx context.Context, r *spillway.Record, l *store.Letter) *expression.View {
	return expression.NewView(ctx, r, d.decoder).Dead(l.Error, l.Class, l.Attempts)
}
