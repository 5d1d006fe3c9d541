package store

import (
	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// Undelivered are the states of claimed records whose work is still to be done.
var Undelivered = []spillway.State{spillway.Pending, spillway.Held, spillway.Dead, spillway.Degraded}

// GiveBack releases the undelivered records from an offset on, deletes their
// dead letters and holds, and returns how many they are.
func (tx *Tx) GiveBack(p *Partition, from int64) (released int64, err error) {
	if released, err = tx.MoveRange(p, spillway.Range{From: from, To: All.To}, spillway.Released, Undelivered...); err != nil || released == 0 {
		return 0, err
	}
	p.Revision++
	if _, err := tx.Conn.Exec("DELETE FROM spillway_held WHERE part = ? AND record_offset >= ?", p.ID, from); err != nil {
		return 0, err
	}
	const page = 1000
	for offset, more := from-1, true; more; {
		var letters, gone []int64
		if err := tx.Conn.Query("SELECT record_offset FROM spillway_dead_letters WHERE part = ? AND record_offset > ? ORDER BY record_offset LIMIT ?",
			[]any{p.ID, offset, page}, []any{&offset}, func() bool {
				letters = append(letters, offset)
				return true
			}); err != nil {
			return 0, err
		}
		now, err := tx.States(Refs(p.ID, letters))
		if err != nil {
			return 0, err
		}
		for i, state := range now {
			if state == spillway.Released {
				gone = append(gone, letters[i])
			}
		}
		if _, err := tx.Conn.Exec("DELETE FROM spillway_dead_letters WHERE part = ? AND "+database.Among("record_offset", gone), p.ID); err != nil {
			return 0, err
		}
		if err := tx.saveBlocks(); err != nil {
			return 0, err
		}
		more = len(letters) == page
	}
	return released, nil
}
