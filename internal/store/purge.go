package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/spillway/spillway/internal/database"
)

// The bounds of one transaction of DeletePurged.
const (
	deleteRows  = 20_000
	deleteBytes = 32 << 20
)

// Remove removes a spill in one small transaction, if allow agrees with how it
// then stands. Its partitions get the negative of its ID, which hides them from
// all but [Store.DeletePurged]. Its events stay, and the last has allow's detail,
// which must give the spill's name as "spill".
func (s *Spill) Remove(ctx context.Context, allow func(*Snapshot) (detail any, err error)) error {
	if err := s.db.UseReserve(ctx); err != nil {
		return err
	}
	allowed := false
	err := s.Update(ctx, Lock{Spill: true}, func(tx *Tx) (err error) {
		snap := Snapshot{Settings: *tx.Settings}
		if err := s.readRows(tx.Conn, &snap, " ORDER BY id"+tx.Conn.ForUpdate()); err != nil {
			return err
		}
		detail, err := allow(&snap)
		if err != nil {
			return err
		}
		if _, err := tx.Audit("purge", detail); err != nil {
			return err
		}
		if _, err := tx.Conn.Exec("UPDATE spillway_partitions SET spill = ? WHERE spill = ?", -s.ID, s.ID); err != nil {
			return err
		}
		if s.Layout.PackTo != "" {
			if _, err := tx.Conn.Exec("INSERT INTO spillway_purged_folders (uuid, address) VALUES (?, ?)", s.UUID, s.Layout.PackTo); err != nil {
				return err
			}
		}
		_, err = tx.Conn.Exec("DELETE FROM spillway_spills WHERE id = ?", s.ID)
		allowed = err == nil
		return err
	})
	if allowed && errors.Is(err, ErrNoSpill) { // It ran again after its commit.
		return nil
	}
	return err
}

// purgedPartition is a partition of a removed spill, whose rows are still to be deleted.
type purgedPartition struct{ id, spill, staged, bytes int64 }

func (s *Store) purgedPartitions(ctx context.Context) ([]purgedPartition, error) {
	if exists, err := s.db.Exists(ctx); err != nil || !exists {
		return nil, err
	}
	return database.Get(ctx, s.db.Read, func(c *database.Conn) ([]purgedPartition, error) {
		var p purgedPartition
		return database.List(c, "SELECT id, -spill, staged, bytes FROM spillway_partitions WHERE spill < 0 ORDER BY id", nil,
			[]any{&p.id, &p.spill, &p.staged, &p.bytes}, func() purgedPartition { return p })
	})
}

// PurgeUnfinished reports whether a removed spill still has rows or objects.
func (s *Store) PurgeUnfinished(ctx context.Context) (bool, error) {
	parts, errParts := s.purgedPartitions(ctx)
	folders, err := s.purgedFolders(ctx)
	return len(parts)+len(folders) > 0, cmp.Or(errParts, err)
}

// DeletePurged deletes what removed spills have left, a little at a time, and returns
// how many records that was. It can be stopped, and run again.
func (s *Store) DeletePurged(ctx context.Context, progress func(done, total int64)) (records int64, err error) {
	parts, err := s.purgedPartitions(ctx)
	if err != nil {
		return 0, err
	}
	if err := s.db.UseReserve(ctx); err != nil {
		return 0, err
	}
	var total int64
	for _, p := range parts {
		total += p.staged
	}
	for _, p := range parts {
		deleted := func(n int64) {
			records += n
			progress(records, total)
		}
		rows := min(deleteRows, deleteBytes/(p.bytes/max(1, p.staged)+1)+1)
		if err := s.deleteAll(ctx, "spillway_staged", "part", "record_offset", p.id, rows, deleted); err != nil {
			return records, err
		}
		if err := s.deletePacks(ctx, p.id, deleted); err != nil {
			return records, err
		}
		for _, t := range []struct {
			table, owner, order string
			id                  int64
		}{
			{"spillway_blocks", "part", "block", p.id},
			{"spillway_dead_letters", "part", "record_offset", p.id},
			{"spillway_held", "part", "holder", p.id},
			{"spillway_conflicts", "part", "record_offset", p.id},
			{"spillway_unique_keys", "spill", "digest", p.spill},
			{"spillway_forwards", "spill", "serial", p.spill},
			{"spillway_samples", "spill", "taken_at", p.spill},
			{"spillway_workers", "spill", "id", p.spill},
			{"spillway_partitions", "id", "id", p.id}, // Last, since it is what leads to the others.
		} {
			if err := s.deleteAll(ctx, t.table, t.owner, t.order, t.id, deleteRows, func(int64) {}); err != nil {
				return records, err
			}
		}
	}
	return records, nil
}

// deletePacks deletes the rows of a partition's packs, and reports their records.
func (s *Store) deletePacks(ctx context.Context, part int64, deleted func(records int64)) error {
	var rows, records, length int64
	if err := s.db.Read(ctx, func(c *database.Conn) error {
		_, err := c.Row("SELECT count(*), coalesce(sum(records), 0), coalesce(sum(length), 0) FROM spillway_packs WHERE part = ?", []any{part}, &rows, &records, &length)
		return err
	}); err != nil || rows == 0 {
		return err
	}
	return s.deleteAll(ctx, "spillway_packs", "part", "first_offset", part, min(deleteRows, deleteBytes/(length/rows+1)+1), func(n int64) {
		share := records * n / max(1, n, rows) // The last step has all that is left.
		rows, records = rows-n, records-share
		deleted(share)
	})
}

// deleteAll deletes an owner's rows in order, about so many in each statement, or fewer if the disk has no room for that.
func (s *Store) deleteAll(ctx context.Context, table, owner, order string, id, rows int64, deleted func(int64)) error {
	// Each step begins where the last ended, or it would read past all that is deleted.
	where, args := " FROM "+table+" WHERE "+owner+" = ?", []any{id}
	after := where + " AND " + order + " > ?"
	for more := true; more; {
		var last any
		var n int64
		err := s.db.Statement(ctx, func(c *database.Conn) (err error) {
			if more, err = c.Row("SELECT "+order+where+" ORDER BY "+order+" LIMIT 1 OFFSET ?", append(slices.Clip(args), rows-1), &last); err != nil {
				return err
			}
			if more {
				n, err = c.Exec("DELETE"+where+" AND "+order+" <= ?", append(slices.Clip(args), last)...)
			} else {
				n, err = c.Exec("DELETE"+where, args...)
			}
			return err
		})
		if s.db.TooLarge(err) && rows > 1 {
			rows, more = max(1, rows/4), true
			continue
		}
		if err != nil {
			return err
		}
		deleted(n)
		where, args = after, []any{id, last}
	}
	return nil
}

// Purged returns the spills that are gone, oldest first. They have only an ID, a name and [Spill.Events].
func (s *Store) Purged(ctx context.Context) (spills []*Spill, err error) {
	if exists, err := s.db.Exists(ctx); err != nil || !exists {
		return nil, err
	}
	err = s.db.Read(ctx, func(c *database.Conn) error {
		spills = nil
		var id int64
		var detail string
		return c.Query("SELECT spill, detail FROM spillway_events WHERE action = 'purge' ORDER BY id", nil, []any{&id, &detail}, func() bool {
			var was struct{ Spill string }
			if json.Unmarshal([]byte(detail), &was) == nil {
				spills = append(spills, s.bind(Spill{ID: id, Name: was.Spill}))
			}
			return true
		})
	})
	return spills, err
}
