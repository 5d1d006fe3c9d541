package store

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// OffsetsOutside returns, in no order, the offsets within r whose records have a
// timestamp before from or after to, in milliseconds. The database reads every
// row of the range, and sends none of their bytes.
func (s *Spill) OffsetsOutside(ctx context.Context, part int64, r spillway.Range, from, to int64) (offsets []int64, err error) {
	err = s.db.Read(ctx, func(c *database.Conn) error {
		var offset int64
		offsets = offsets[:0]
		return c.Query("SELECT record_offset FROM spillway_staged WHERE part = ? AND record_offset >= ? AND record_offset < ? AND record_time NOT BETWEEN ? AND ?",
			[]any{part, r.From, r.To, from, to}, []any{&offset}, func() bool {
				offsets = append(offsets, offset)
				return true
			})
	})
	return offsets, err
}
