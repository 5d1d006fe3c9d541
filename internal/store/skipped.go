package store

import (
	"context"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// Skipped is the class of a dead letter that a person has moved a group past. The later records
// of its key have been let through, so it holds none, and does not stand in the way of a hand-back.
const Skipped spillway.Class = "skipped"

// Skip makes a dead letter of a record that is pending or forwarded, and reports whether it was. The spill must be locked.
func (tx *Tx) Skip(ref Ref, reason string) (bool, error) {
	if _, err := tx.dropForwards(func(f Forward) bool { return f.Ref == ref }); err != nil {
		return false, err
	}
	dead, err := tx.DeadLetter([]*Failure{{Ref: ref, History: []Attempt{NewAttempt(time.Now(), Skipped, reason)}}}, spillway.Pending, spillway.Forwarded)
	if len(dead) > 0 {
		tx.Partition(ref.Part).Revision++
	}
	return len(dead) > 0, err
}

// CountSkipped returns how many of the partitions' dead letters are [Skipped].
func (s *Spill) CountSkipped(ctx context.Context, parts []*Partition) (int64, error) {
	return database.Get(ctx, s.db.Read, func(c *database.Conn) (int64, error) { return countSkipped(c, parts) })
}

func countSkipped(c *database.Conn, parts []*Partition) (n int64, err error) {
	if parts = lo.Filter(parts, func(p *Partition, _ int) bool { return p.Count(spillway.Dead) > 0 }); len(parts) > 0 {
		_, err = c.Row("SELECT count(*) FROM spillway_dead_letters WHERE part "+database.In(IDs(parts))+" AND state = ? AND class = ?", []any{string(LetterDead), string(Skipped)}, &n)
	}
	return n, err
}

// SkippedOffsets returns the offsets of a partition's dead letters that are [Skipped].
func (s *Spill) SkippedOffsets(ctx context.Context, part int64) ([]int64, error) {
	return database.Get(ctx, s.db.Read, func(c *database.Conn) ([]int64, error) {
		return c.Numbers("SELECT record_offset FROM spillway_dead_letters WHERE part = ? AND state = ? AND class = ?", part, string(LetterDead), string(Skipped))
	})
}
