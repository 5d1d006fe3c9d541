package store

import (
	"context"
	"time"

	"github.com/spillway/spillway/internal/database"
)

// LetterFilter is the conditions on a dead letter that the store can test. Each may be zero.
type LetterFilter struct {
	Cause *int64
	// Key also passes the letters whose keys are not known: see [Spill.MayHaveKey].
	Key []byte
	// Since and Until bound the last failure; Until is excluded.
	Since, Until time.Time
}

// DeadAmong returns, in order, the first limit dead letters at the ascending offsets that pass the filter.
func (s *Spill) DeadAmong(ctx context.Context, p *Partition, offsets []int64, f LetterFilter, limit int) ([]*Letter, error) {
	return s.lettersAmong(ctx, "state = ?", p, offsets, f, limit)
}

// ResolvedFrom returns those of the next limit letters, from an offset on, that pass the filter and are no longer dead.
// The next call is to begin at next, which is from itself where none is left.
func (s *Spill) ResolvedFrom(ctx context.Context, p *Partition, from int64, f LetterFilter, limit int) (letters []*Letter, next int64, err error) {
	offsets, err := database.Get(ctx, s.db.Read, func(c *database.Conn) ([]int64, error) {
		return c.Numbers("SELECT record_offset FROM spillway_dead_letters WHERE part = ? AND record_offset >= ? ORDER BY record_offset LIMIT ?", p.ID, from, limit)
	})
	if err != nil || len(offsets) == 0 {
		return nil, from, err
	}
	letters, err = s.lettersAmong(ctx, "state <> ?", p, offsets, f, limit)
	return letters, offsets[len(offsets)-1] + 1, err
}

// lettersAmong takes a condition that compares a letter's state with that of a dead one.
func (s *Spill) lettersAmong(ctx context.Context, where string, p *Partition, offsets []int64, f LetterFilter, limit int) (_ []*Letter, err error) {
	args := []any{string(LetterDead)}
	if f.Key != nil {
		if offsets, err = s.MayHaveKey(ctx, p, offsets, f.Key); err != nil || len(offsets) == 0 {
			return nil, err
		}
		where += " AND " + database.Among("record_offset", offsets)
	}
	if f.Cause != nil {
		where, args = where+" AND cause_id = ?", append(args, *f.Cause)
	}
	if !f.Since.IsZero() {
		where, args = where+" AND last_at >= ?", append(args, f.Since.UnixMilli())
	}
	if !f.Until.IsZero() {
		where, args = where+" AND last_at < ?", append(args, f.Until.UnixMilli())
	}
	args = append(args, p.ID, offsets[0], offsets[len(offsets)-1], limit)
	return database.Get(ctx, s.db.Read, func(c *database.Conn) ([]*Letter, error) {
		return s.readLetters(c, where+" AND part = ? AND record_offset BETWEEN ? AND ? ORDER BY record_offset LIMIT ?", args...)
	})
}

// Corrections returns, by offset, the letters of those of the records that a person has given a new value. The offsets must ascend.
func (s *Spill) Corrections(ctx context.Context, part int64, offsets []int64) (map[int64]*Letter, error) {
	return s.lettersWhere(ctx, "correction > 0", part, offsets)
}

// Holders returns, for each of the records that is held, the offset of the dead letter that holds it.
func (s *Spill) Holders(ctx context.Context, part int64, offsets []int64) (map[int64]int64, error) {
	return s.sumByKey(ctx, "SELECT record_offset, holder FROM spillway_held WHERE part = ? AND "+database.Among("record_offset", offsets), part)
}

// CauseCount is the dead letters that one cause has in one partition.
type CauseCount struct {
	Cause          int64
	Letters, Holds int64
	// Example is the lowest of their offsets.
	Example     int64
	First, Last time.Time
}

func readCauseCounts(c *database.Conn, part int64) ([]CauseCount, error) {
	var t CauseCount
	var first, last int64
	return database.List(c, "SELECT cause_id, count(*), min(record_offset), min(first_at), max(last_at) FROM spillway_dead_letters WHERE part = ? AND state = ? GROUP BY cause_id",
		[]any{part, string(LetterDead)}, []any{&t.Cause, &t.Letters, &t.Example, &first, &last}, func() CauseCount {
			t.First, t.Last = time.UnixMilli(first).UTC(), time.UnixMilli(last).UTC()
			return t
		})
}

// HeldByCause counts the records that a partition's dead letters hold, by the letters' cause.
func (s *Spill) HeldByCause(ctx context.Context, part int64) (map[int64]int64, error) {
	// A subquery and not a join, whose plan would depend on statistics that a new table lacks.
	const query = `SELECT coalesce((SELECT cause_id FROM spillway_dead_letters l WHERE l.part = ? AND l.record_offset = h.holder), -1), h.n
FROM (SELECT holder, count(*) AS n FROM spillway_held WHERE part = ? GROUP BY holder) h`
	return s.sumByKey(ctx, query, part, part)
}

// sumByKey adds up a query's second column by its first.
func (s *Spill) sumByKey(ctx context.Context, query string, args ...any) (sums map[int64]int64, err error) {
	err = s.db.Read(ctx, func(c *database.Conn) error {
		sums = map[int64]int64{}
		var key, n int64
		return c.Query(query, args, []any{&key, &n}, func() bool {
			sums[key] += n
			return true
		})
	})
	return sums, err
}
