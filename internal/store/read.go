package store

import (
	"context"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// headerWeight is what a header takes in memory beside its bytes.
const headerWeight = 48

// Weight returns about the memory that a record's content takes. The ledger counts its Size, in which a small header is almost nothing.
func Weight(r *spillway.Record) int { return r.Size() + headerWeight*len(r.Headers) }

// Records returns the staged records at the offsets, which must ascend. To stay
// near maxBytes of [Weight] it may stop early, after at least one: covered is how many of
// the offsets it has dealt with. An offset at which nothing is stored gives no record, and one in a damaged pack
// a [Damage], unless it is in the partition's SetAside. Each record owns its bytes, so keeping one keeps no other in memory.
func (s *Spill) Records(ctx context.Context, p *Partition, offsets []int64, maxBytes int) (records []spillway.Record, covered int, err error) {
	if len(offsets) == 0 {
		return nil, 0, nil
	}
	if p.Bytes > 0 { // The database sends all that is asked for, wanted or not.
		offsets = offsets[:min(int64(len(offsets)), int64(maxBytes)/(p.Bytes/p.Staged+1)+1)]
	}
	return s.content().records(ctx, p, offsets, maxBytes)
}

// MayHaveKey returns, in order, those of the ascending offsets whose records have the key, and those whose keys are
// not known, as their pack is gone or they were set aside.
func (s *Spill) MayHaveKey(ctx context.Context, p *Partition, offsets []int64, key []byte) ([]int64, error) {
	found, err := s.content().mayHaveKey(ctx, p, offsets, key)
	return slices.Compact(slices.Sorted(slices.Values(found))), err
}

// OffsetsOutside returns, in order, those of the ascending offsets whose records have a timestamp before from or after to, in milliseconds.
func (s *Spill) OffsetsOutside(ctx context.Context, p *Partition, offsets []int64, from, to int64) ([]int64, error) {
	return s.content().outside(ctx, p, offsets, from, to)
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
