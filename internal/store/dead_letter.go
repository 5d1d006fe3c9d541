package store

import (
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// historyLength bounds a letter's row, however often it is redriven.
const historyLength = 20

// Failure is why a record becomes a dead letter.
type Failure struct {
	Ref
	// KeyID identifies the record's ordering key, for the replay's own use.
	KeyID uint64
	// Attempts is how many calls were blamed on the record: none where a person has set it aside.
	Attempts int
	// History holds at least one failure, and ends with the one that made it a dead letter.
	History []Attempt
	// KeepsError means that the failure says nothing of why the record died before, so that its letter keeps that error.
	KeepsError bool
}

// DeadLetter makes dead letters of those of the records that are in one of the from
// states, and returns them. As with [Tx.Move], a caller other than the
// partition's replay must raise its Revision.
func (tx *Tx) DeadLetter(failures []*Failure, from ...spillway.State) ([]Ref, error) {
	refs := make([]Ref, len(failures))
	byRef := make(map[Ref]*Failure, len(failures))
	for i, d := range failures {
		refs[i], byRef[d.Ref] = d.Ref, d
	}
	dead, err := tx.Move(refs, spillway.Dead, from...)
	if err != nil {
		return nil, err
	}
	earlier, err := tx.Letters(dead)
	if err != nil {
		return nil, err
	}
	letters := make([]*Letter, len(dead))
	for i, ref := range dead {
		d, l := byRef[ref], earlier[ref]
		if l == nil {
			l = &Letter{Ref: ref, First: d.History[0].At}
		}
		last := d.History[len(d.History)-1]
		if l.State, l.Last = LetterDead, last.At; !d.KeepsError || l.Error == "" {
			l.Class, l.Error, l.Cause = last.Class, last.Error, causeOf(last.Error)
		}
		l.Attempts += d.Attempts
		if l.Deaths++; d.Attempts == 0 {
			l.Deaths = 0
		}
		l.History = slices.Concat(l.History, d.History)
		l.History = l.History[max(0, len(l.History)-historyLength):]
		letters[i] = l
	}
	return dead, tx.SaveLetters(letters)
}

var heldTable = database.Table{Name: "spillway_held", Keys: []string{"part", "holder", "record_offset"}}

// Free makes pending what the dead letters hold, and returns how many records
// that is. A replay holds again those that are still behind another dead letter.
func (tx *Tx) Free(holders []Ref) (freed int64, err error) {
	const page = 50_000
	for part, offsets := range byPart(holders) {
		if tx.Partition(part).Count(spillway.Held) == 0 {
			continue
		}
		where := " FROM spillway_held WHERE part = ? AND " + database.Among("holder", offsets)
		for holder, offset, more := int64(-1), int64(-1), true; more; {
			refs, err := database.List(tx.Conn, "SELECT holder, record_offset"+where+" AND (holder, record_offset) > (?, ?) ORDER BY holder, record_offset LIMIT ?",
				[]any{part, holder, offset, page}, []any{&holder, &offset}, func() Ref { return Ref{part, offset} })
			if err != nil {
				return 0, err
			}
			moved, err := tx.Move(refs, spillway.Pending, spillway.Held)
			if err != nil {
				return 0, err
			}
			freed, more = freed+int64(len(moved)), len(refs) == page
		}
		if _, err := tx.Conn.Exec("DELETE"+where, part); err != nil {
			return 0, err
		}
	}
	return freed, nil
}

// FreeAll makes pending all that is held in a partition.
func (tx *Tx) FreeAll(p *Partition) (freed int64, err error) {
	if freed, err = tx.MoveRange(p, All, spillway.Pending, spillway.Held); err != nil || freed == 0 {
		return 0, err
	}
	_, err = tx.Conn.Exec("DELETE FROM spillway_held WHERE part = ?", p.ID)
	return freed, err
}
