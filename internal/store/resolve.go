package store

import (
	"context"
	"fmt"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// SetAside makes dead letters of those of the records that are pending or held,
// for a caller other than their replay, and returns them.
func (tx *Tx) SetAside(refs []Ref, why Attempt) ([]Ref, error) {
	failures := lo.Map(refs, func(ref Ref, _ int) *Failure { return &Failure{Ref: ref, History: []Attempt{why}} })
	dead, err := tx.DeadLetter(failures, spillway.Pending, spillway.Held)
	if err != nil {
		return nil, err
	}
	for part, offsets := range byPart(dead) {
		tx.Partition(part).Revision++
		if _, err := tx.Conn.Exec("DELETE FROM spillway_held WHERE part = ? AND "+database.Among("record_offset", offsets), part); err != nil {
			return nil, err
		}
	}
	return dead, nil
}

// Redrive makes pending those of the records that are dead, and what they hold,
// and marks their letters with the redrive's event. It returns how many of each.
func (tx *Tx) Redrive(refs []Ref, event int64) (letters, freed int64, err error) {
	return tx.resolve(refs, spillway.Pending, "state = ?, redrive = ?", string(LetterRedriven), event)
}

// Discard gives up on those of the records that are dead, and makes pending
// what they hold. It returns how many of each.
func (tx *Tx) Discard(refs []Ref, reason string) (letters, freed int64, err error) {
	return tx.resolve(refs, spillway.Discarded, "state = ?, reason = ?", string(LetterDiscarded), reason)
}

func (tx *Tx) resolve(refs []Ref, to spillway.State, set string, args ...any) (letters, freed int64, err error) {
	moved, err := tx.Move(refs, to, spillway.Dead)
	if err != nil {
		return 0, 0, err
	}
	for part, offsets := range byPart(moved) {
		// Also where nothing becomes pending: a running replay must stop holding these keys.
		tx.Partition(part).Revision++
		if _, err := tx.Conn.Exec("UPDATE spillway_dead_letters SET "+set+" WHERE part = ? AND "+database.Among("record_offset", offsets), append(args, part)...); err != nil {
			return 0, 0, err
		}
	}
	freed, err = tx.Free(moved)
	return int64(len(moved)), freed, err
}

// HeldCounts returns, by offset, how many records each of the dead letters holds.
func (s *Spill) HeldCounts(ctx context.Context, part int64, holders []int64) (map[int64]int64, error) {
	return s.sumByKey(ctx, "SELECT holder, count(*) FROM spillway_held WHERE part = ? AND "+database.Among("holder", holders)+" GROUP BY holder", part)
}

// HeldBy returns the offsets of the first limit records that a dead letter holds.
func (s *Spill) HeldBy(ctx context.Context, holder Ref, limit int) ([]int64, error) {
	return database.Get(ctx, s.db.Read, func(c *database.Conn) ([]int64, error) {
		return c.Numbers("SELECT record_offset FROM spillway_held WHERE part = ? AND holder = ? ORDER BY record_offset LIMIT ?", holder.Part, holder.Offset, limit)
	})
}

// HeldAmong returns, by holder and in order, the offsets of at most limit records that the dead letters hold.
func (s *Spill) HeldAmong(ctx context.Context, part int64, holders []int64, limit int) (held map[int64][]int64, err error) {
	err = s.db.Read(ctx, func(c *database.Conn) error {
		held = map[int64][]int64{}
		var holder, offset int64
		return c.Query("SELECT holder, record_offset FROM spillway_held WHERE part = ? AND "+database.Among("holder", holders)+" ORDER BY holder, record_offset LIMIT ?",
			[]any{part, limit}, []any{&holder, &offset}, func() bool {
				held[holder] = append(held[holder], offset)
				return true
			})
	})
	return held, err
}

// Correction is a new value for a dead letter.
type Correction struct {
	Ref
	// After is the letter's count of corrections when Value was made from it.
	After int
	Value []byte
}

// Correct gives new values to those of the letters that are dead, and returns
// how many that is. Their staged rows stay as they are.
func (tx *Tx) Correct(corrections []Correction) (int64, error) {
	refs := lo.Map(corrections, func(c Correction, _ int) Ref { return c.Ref })
	letters, err := tx.Letters(refs)
	if err != nil {
		return 0, err
	}
	var changed []*Letter
	for _, c := range corrections {
		l := letters[c.Ref]
		if l == nil || l.State != LetterDead {
			continue
		}
		if l.Correction != c.After {
			return 0, fmt.Errorf("someone else has just corrected %s:%d. See it with spillway dlq show, and then try again", tx.Partition(c.Part).Partition, c.Offset)
		}
		l.Correction, l.Corrected = l.Correction+1, c.Value
		changed = append(changed, l)
	}
	return int64(len(changed)), tx.SaveLetters(changed)
}
