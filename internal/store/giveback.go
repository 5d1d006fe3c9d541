package store

import (
	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// Undelivered are the states of claimed records whose work is still to be done.
var Undelivered = []spillway.State{spillway.Pending, spillway.Forwarded, spillway.Held, spillway.Dead, spillway.Degraded}

// GiveBack releases the undelivered records from an offset on, deletes their
// dead letters and holds, and returns how many they are. The spill must be locked.
func (tx *Tx) GiveBack(p *Partition, from int64) (released int64, err error) {
	if p.Count(spillway.Forwarded) > 0 {
		gone, err := tx.dropForwards(func(f Forward) bool { return f.Part == p.ID && f.Offset >= from })
		if err != nil {
			return 0, err
		}
		tx.Settings.Forwarding.Undone = tx.Settings.Forwarding.Undone || len(gone) > 0
	}
	if released, err = tx.MoveRange(p, spillway.Range{From: from, To: All.To}, spillway.Released, Undelivered...); err != nil || released == 0 {
		return 0, err
	}
	p.Revision++
	if _, err := tx.Conn.Exec("DELETE FROM spillway_held WHERE part = ? AND record_offset >= ?", p.ID, from); err != nil {
		return 0, err
	}
	const page = 1000
	for after := from - 1; ; {
		letters, err := tx.Conn.Numbers("SELECT record_offset FROM spillway_dead_letters WHERE part = ? AND record_offset > ? ORDER BY record_offset LIMIT ?", p.ID, after, page)
		if err != nil {
			return 0, err
		}
		now, err := tx.States(Refs(p.ID, letters))
		if err != nil {
			return 0, err
		}
		var gone []int64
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
		if len(letters) < page {
			return released, nil
		}
		after = letters[page-1]
	}
}
