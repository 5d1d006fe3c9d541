package store

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// rowForwards is the most records in a row of spillway_forwards, and pageRows the most rows in memory.
const rowForwards, pageRows = 2048, 128

// Forward is a forwarded record, and its offset in the partition that it was written to.
type Forward struct {
	Ref
	At      int64
	InDoubt bool
}

// forwardRow is records that were written to one partition, in order of their offsets there.
type forwardRow struct {
	serial, first int64
	to            spillway.Partition
	inDoubt       bool
	forwards      []Forward
}

var forwardTable = database.Table{
	Name: "spillway_forwards", Keys: []string{"spill", "serial"}, Columns: []string{"topic", "number", "first_offset", "in_doubt", "records"},
}

// encodeForwards writes, as varints, how each record's place in the target, partition ID and offset differ from the last one's.
func encodeForwards(list []Forward) (b []byte) {
	var last Forward
	for _, f := range list {
		b = binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(b, f.At-last.At), f.Part-last.Part), f.Offset-last.Offset)
		last = f
	}
	return b
}

func (r *forwardRow) decode(b []byte) (whole bool) {
	r.forwards = make([]Forward, 0, len(b)/3)
	for f := (Forward{InDoubt: r.inDoubt}); len(b) > 0; r.forwards = append(r.forwards, f) {
		for _, field := range [...]*int64{&f.At, &f.Part, &f.Offset} {
			step, width := binary.Varint(b)
			if width <= 0 {
				return false
			}
			*field, b = *field+step, b[width:]
		}
	}
	return true
}

// listForwards returns the spill's rows without their records, oldest first.
func (s *Spill) listForwards(c *database.Conn) ([]*forwardRow, error) {
	var row forwardRow
	var inDoubt int64
	return database.List(c, "SELECT serial, topic, number, first_offset, in_doubt FROM spillway_forwards WHERE spill = ? ORDER BY serial", []any{s.ID},
		[]any{&row.serial, &row.to.Topic, &row.to.Number, &row.first, &inDoubt}, func() *forwardRow {
			row.inDoubt = inDoubt != 0
			return new(row)
		})
}

// readForwards gives the rows their records.
func (s *Spill) readForwards(c *database.Conn, rows []*forwardRow) error {
	bySerial := lo.KeyBy(rows, func(r *forwardRow) int64 { return r.serial })
	var serial int64
	var records []byte
	whole := true
	err := c.Query("SELECT serial, records FROM spillway_forwards WHERE spill = ? AND "+database.Among("serial", lo.Keys(bySerial)), []any{s.ID}, []any{&serial, &records}, func() bool {
		whole = bySerial[serial].decode(records)
		return whole
	})
	if !whole {
		return fmt.Errorf("store %s: row %d of spillway_forwards in spill %s is damaged. Restore the store from a backup", s.db.Location(), serial, s.Name)
	}
	return err
}

// insertForwards writes rows, and numbers those that are new.
func (tx *Tx) insertForwards(rows []*forwardRow) error {
	return tx.Conn.Insert(forwardTable, lo.Map(rows, func(r *forwardRow, _ int) []any {
		if r.serial == 0 {
			tx.Settings.Forwarding.Serial++
			r.serial = tx.Settings.Forwarding.Serial
		}
		return []any{tx.spill.ID, r.serial, r.to.Topic, r.to.Number, r.forwards[0].At, flag(r.inDoubt), encodeForwards(r.forwards)}
	}))
}

// rewriteForwards reads the rows, lets shorten take records out of each, and saves what is left.
func (tx *Tx) rewriteForwards(rows []*forwardRow, shorten func(*forwardRow)) error {
	for page := range slices.Chunk(rows, pageRows) {
		if err := tx.spill.readForwards(tx.Conn, page); err != nil {
			return err
		}
		var empty []int64
		var shortened []*forwardRow
		for _, r := range page {
			before := len(r.forwards)
			if shorten(r); len(r.forwards) == 0 {
				empty = append(empty, r.serial)
			} else if len(r.forwards) < before {
				shortened = append(shortened, new(*r))
			}
			r.forwards = nil
		}
		if len(empty) > 0 {
			if _, err := tx.Conn.Exec("DELETE FROM spillway_forwards WHERE spill = ? AND "+database.Among("serial", empty), tx.spill.ID); err != nil {
				return err
			}
		}
		if err := tx.insertForwards(shortened); err != nil {
			return err
		}
	}
	return nil
}

// EachForward calls visit with the forwarded records of the partitions that want chooses, or of all if it is nil.
// The records of one call are in order, and the calls mostly are.
func (s *Spill) EachForward(ctx context.Context, want func(spillway.Partition) bool, visit func(to spillway.Partition, some []Forward)) error {
	rows, err := database.Get(ctx, s.db.Read, s.listForwards)
	if err != nil {
		return err
	}
	for page := range slices.Chunk(lo.Filter(rows, func(r *forwardRow, _ int) bool { return want == nil || want(r.to) }), pageRows) {
		if err := s.db.Read(ctx, func(c *database.Conn) error { return s.readForwards(c, page) }); err != nil {
			return err
		}
		for _, r := range page {
			if len(r.forwards) > 0 { // It may have been confirmed since the list was read.
				visit(r.to, r.forwards)
			}
			r.forwards = nil
		}
	}
	return nil
}
