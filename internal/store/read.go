package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/record/jsonl"
)

// headerWeight is what a header takes in memory beside its bytes.
const headerWeight = 48

// Weight returns about the memory that a record's content takes. The ledger counts its Size, in which a small header is almost nothing.
func Weight(r *spillway.Record) int { return r.Size() + headerWeight*len(r.Headers) }

// Records returns the staged records at the offsets, which must ascend. To stay
// near maxBytes of [Weight] it may stop early, after at least one: covered is how many of
// the offsets it has dealt with. An offset that has no row gives no record.
// Each record owns its bytes, so keeping one keeps no other in memory.
func (s *Spill) Records(ctx context.Context, p *Partition, offsets []int64, maxBytes int) (records []spillway.Record, covered int, err error) {
	if len(offsets) == 0 {
		return nil, 0, nil
	}
	if p.Bytes > 0 { // The database sends every row that is asked for, wanted or not.
		offsets = offsets[:min(int64(len(offsets)), int64(maxBytes)/(p.Bytes/p.Staged+1)+1)]
	}
	var damaged error
	err = s.db.readUnchecked(ctx, func(c *database.Conn) error {
		records, covered = make([]spillway.Record, 0, len(offsets)), len(offsets)
		where, args := atOffsets(p.ID, offsets)
		next, size := 0, 0
		return c.Staged(where, args, func(row *database.StagedRow) bool {
			for offsets[next] < row.Offset {
				next++
			}
			if offsets[next] != row.Offset {
				return true
			}
			r, err := p.record(row)
			if err != nil {
				damaged = fmt.Errorf("store %s: the headers of record %s are damaged (%w). Check the spill with: spillway verify", s.db.Location(), r.ID(), err)
				return false
			}
			records = append(records, r)
			size += Weight(&r)
			if size >= maxBytes {
				covered = next + 1
			}
			return size < maxBytes
		})
	})
	return records, covered, cmp.Or(err, damaged)
}

// record returns a row as a record with bytes of its own. An error means that its headers are damaged.
func (p *Partition) record(row *database.StagedRow) (r spillway.Record, err error) {
	r = spillway.Record{Topic: p.Topic, Partition: p.Number, Offset: row.Offset, Timestamp: time.UnixMilli(row.Millis), NativeID: string(row.NativeID)}
	own, cut := append(append(make([]byte, 0, len(row.Key)+len(row.Value)), row.Key...), row.Value...), len(row.Key)
	if row.Key != nil {
		r.Key = own[:cut:cut]
	}
	if row.Value != nil {
		r.Value = own[cut:]
	}
	r.Headers, err = jsonl.ParseHeaders(row.Headers)
	return r, err
}

// atOffsets returns a condition that finds, in order, at least the rows at the
// ascending offsets, and none past the last. A range is cheaper than a list
// where most of it is wanted.
func atOffsets(part int64, offsets []int64) (where string, args []int64) {
	first, last := offsets[0], offsets[len(offsets)-1]
	if last-first < 2*int64(len(offsets)) {
		return "part = ? AND record_offset BETWEEN ? AND ? ORDER BY record_offset", []int64{part, first, last}
	}
	return "part = ? AND " + database.Among("record_offset", offsets) + " ORDER BY record_offset", []int64{part}
}

// keepAmong drops the found offsets that are not among the wanted ones, which must ascend.
func keepAmong(found, wanted []int64) []int64 {
	return slices.DeleteFunc(found, func(offset int64) bool {
		_, isWanted := slices.BinarySearch(wanted, offset)
		return !isWanted
	})
}

// OffsetsOutside returns, in order, those of the ascending offsets whose records have
// a timestamp before from or after to, in milliseconds. The database reads every row
// from the first offset to the last, and sends none of their bytes.
func (s *Spill) OffsetsOutside(ctx context.Context, part int64, offsets []int64, from, to int64) ([]int64, error) {
	found, err := database.Get(ctx, s.db.Read, func(c *database.Conn) ([]int64, error) {
		return c.Numbers("SELECT record_offset FROM spillway_staged WHERE part = ? AND record_offset >= ? AND record_offset < ? AND record_time NOT BETWEEN ? AND ?",
			part, offsets[0], offsets[len(offsets)-1]+1, from, to)
	})
	slices.Sort(found)
	return keepAmong(found, offsets), err
}
