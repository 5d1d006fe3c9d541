package dlq

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const maxLetters = 10_000

// Filter picks the dead letters that meet all its conditions. The zero Filter picks all.
type Filter struct {
	// Where is an expression that is true of the wanted letters. It sees the
	// record, with its correction if it has one, and error, class and attempts.
	// If the record's row has been deleted, its key and value are null.
	Where string `json:"where,omitempty"`
	// Cause is the ID of a [Cause].
	Cause string `json:"cause,omitempty"`
	// Key is the record's whole key. A letter whose record cannot be read counts as [Skipped].
	Key string `json:"key,omitempty"`
	// Since and Until bound the time of the last failure. Until is excluded.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// Selection picks dead letters in exactly one of three ways.
type Selection struct {
	// IDs, 10,000 at most, are changed in one transaction: all of them or none.
	IDs []spillway.ID
	// All and Filter go through the letters in order of ID, a page to a transaction.
	All bool
	Filter
	// AsOf, from a [Summary], a [Detail] or a dry run, leaves out the letters that
	// have died since that was read, also those that have died again. If such a
	// letter is named by ID, nothing is changed. Without AsOf, All and Filter
	// leave out those that die after the call has begun.
	AsOf string
}

// Skipped counts the letters that were left out because an expression failed
// on them, as one that reads a field does on a value that is not JSON, or
// because their records cannot be read.
type Skipped struct {
	Count int64 `json:"count"`
	// First is the first of them, and Error says why.
	First spillway.ID `json:"first"`
	Error string      `json:"error"`
}

// note counts a letter on which a filter failed. It returns an error that is not the record's fault.
func (s *Skipped) note(id spillway.ID, err error) error {
	if spillway.ClassOf(err) != spillway.Rejected {
		return err
	}
	if s.Count == 0 {
		s.First, s.Error = id, text.Safe(err.Error())
	}
	s.Count++
	return nil
}

// Validate returns the error that any use of the selection would, whatever the store holds.
func (s Selection) Validate() error {
	switch ways := ways(len(s.IDs) > 0, s.All, s.Filter != Filter{}); {
	case ways == 0:
		return errors.New("no dead letters are picked: give their IDs, --cause ID, --where EXPR or --all")
	case ways > 1:
		return errors.New("dead letters are picked in two ways: give only one of IDs, --all, and filters such as --cause and --where")
	case s.AsOf != "" && !store.IsMark(s.AsOf):
		return fmt.Errorf("--as-of: %q is not what a count gave. Copy the whole word from a dry run, or from as_of in a summary's JSON", text.Clip(s.AsOf, 40))
	case len(s.IDs) > maxLetters:
		return fmt.Errorf("%s IDs are too many: give at most %s at a time", text.Count(int64(len(s.IDs))), text.Count(maxLetters))
	}
	if s.AsOf != "" && s.readsAge() {
		return errors.New(`the expression reads age, so it may now pick other dead letters than those that were counted. Compare with a fixed time instead, as in timestamp < date("2026-12-25T03:00:00Z")`)
	}
	return s.Filter.Validate()
}

// readsAge reports whether the letters that the filter picks may change with time alone.
func (f Filter) readsAge() bool {
	_, where, err := f.compile()
	return err == nil && where != nil && where.UsesAge()
}

func ways(given ...bool) (n int) {
	for _, is := range given {
		if is {
			n++
		}
	}
	return n
}

// Validate returns the error that any use of the filter would, whatever the store holds.
func (f Filter) Validate() error {
	_, _, err := f.compile()
	return err
}

// compile returns the conditions that the database tests, and the expression if there is one.
func (f Filter) compile() (inSQL store.LetterFilter, where *expression.Program, err error) {
	inSQL = store.LetterFilter{Since: f.Since, Until: f.Until}
	if f.Key != "" {
		inSQL.Key = []byte(f.Key)
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return inSQL, nil, errors.New("--since must be earlier than --until")
	}
	if f.Cause != "" {
		name := strings.TrimSpace(f.Cause)
		id, err := strconv.ParseUint(name, 16, 48)
		if err != nil || len(name) != len(causeName(0)) {
			return inSQL, nil, fmt.Errorf("--cause: %q is not the ID of a cause, which has 12 letters and digits. See them with: spillway dlq summary", text.Clip(name, 40))
		}
		inSQL.Cause = new(int64(id))
	}
	if f.Where == "" {
		return inSQL, nil, nil
	}
	if where, err = expression.CompileDead(f.Where); err == nil {
		err = where.CheckBool()
	}
	if err != nil {
		return inSQL, nil, fmt.Errorf("--where: %w", err)
	}
	return inSQL, where, nil
}
