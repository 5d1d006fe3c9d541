package dlq

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const (
	// pageLetters and pageBytes bound the memory, and the transactions, of work on any number of letters.
	pageLetters = 500
	pageBytes   = 8 << 20
	mostAtOnce  = 10_000
)

// Selection picks dead letters. Exactly one of its fields must be set.
type Selection struct {
	// IDs, 10,000 at most, are changed in one transaction: all of them or none.
	IDs []spillway.ID
	// All and Where go through the letters in order of ID, a page to a transaction.
	All bool
	// Where is an expression that is true of the wanted letters. It sees the
	// record, and error, class and attempts. If the record's row has been
	// deleted, its key and value are null.
	Where string
}

// Skipped counts the letters that were left out because Where failed on them,
// as one that reads a field does on a value that is not JSON.
type Skipped struct {
	Count int64 `json:"count"`
	// First is the first of them, and Error says why.
	First spillway.ID `json:"first"`
	Error string      `json:"error"`
}

// Validate returns the error that any use of the selection would, whatever the store holds.
func (s Selection) Validate() error {
	ways := 0
	for _, set := range []bool{len(s.IDs) > 0, s.All, s.Where != ""} {
		if set {
			ways++
		}
	}
	switch {
	case ways == 0:
		return errors.New("no dead letters are picked: give their IDs, --where EXPR or --all")
	case ways > 1:
		return errors.New("dead letters are picked in two ways: give only one of IDs, --where and --all")
	case len(s.IDs) > mostAtOnce:
		return fmt.Errorf("%s IDs are too many: give at most %s at a time", text.Count(int64(len(s.IDs))), text.Count(mostAtOnce))
	}
	_, err := compile(s.Where)
	return err
}

func compile(where string) (*expression.Program, error) {
	if where == "" {
		return nil, nil
	}
	program, err := expression.CompileDead(where)
	if err == nil {
		err = program.CheckBool()
	}
	if err != nil {
		return nil, fmt.Errorf("--where: %w", err)
	}
	return program, nil
}

// scan gives each, until it returns false, pages of the dead letters after an
// ID that match. It only moves forward, so a letter that is redriven and dies
// again meanwhile is not met twice.
func (d *Desk) scan(ctx context.Context, parts []*store.Partition, after spillway.ID, where string, skipped *Skipped,
	each func(*store.Partition, []*store.Letter) (more bool, err error),
) error {
	program, err := compile(where)
	if err != nil {
		return err
	}
	for _, p := range parts {
		rest, order := store.All, p.Compare(partitionOf(after))
		if order < 0 || p.Count(spillway.Dead) == 0 {
			continue
		}
		if order == 0 {
			rest.From = min(after.Offset, rest.To-1) + 1
		}
		for {
			// The blocks give the page's end. Without one, PostgreSQL may sort all the
			// rest for each page, until it has statistics of a table that has just filled.
			offsets, err := d.spill.Offsets(ctx, p.ID, rest, pageLetters, spillway.Dead)
			if err != nil {
				return err
			}
			if len(offsets) == 0 {
				break
			}
			rest.From = offsets[len(offsets)-1] + 1
			page := spillway.Range{From: offsets[0], To: rest.From}
			letters, err := d.spill.Letters(ctx, store.LetterQuery{Part: p.ID, Range: page, State: store.LetterDead, Limit: math.MaxInt32})
			if err != nil {
				return err
			}
			if program != nil {
				if letters, err = d.filter(ctx, p, letters, program, skipped); err != nil {
					return err
				}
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

func (d *Desk) filter(ctx context.Context, p *store.Partition, letters []*store.Letter, program *expression.Program, skipped *Skipped) (kept []*store.Letter, err error) {
	for len(letters) > 0 {
		records, covered, err := d.spill.Records(ctx, p, offsetsOf(letters), pageBytes)
		if err != nil {
			return nil, err
		}
		for _, l := range letters[:covered] {
			r := &spillway.Record{Topic: p.Topic, Partition: p.Number, Offset: l.Offset}
			if len(records) > 0 && records[0].Offset == l.Offset {
				r, records = &records[0], records[1:]
			}
			switch match, err := program.Bool(expression.NewView(ctx, r, nil).Dead(l.Error, l.Class, l.Attempts)); {
			case err != nil && spillway.ClassOf(err) != spillway.Rejected:
				return nil, err
			case err != nil:
				if skipped.Count++; skipped.Count == 1 {
					skipped.First, skipped.Error = r.ID(), text.Safe(err.Error())
				}
			case match:
				kept = append(kept, l)
			}
		}
		letters = letters[covered:]
	}
	return kept, nil
}

func offsetsOf(letters []*store.Letter) []int64 {
	offsets := make([]int64, len(letters))
	for i, l := range letters {
		offsets[i] = l.Offset
	}
	return offsets
}
