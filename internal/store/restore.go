package store

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/ranges"
)

// Unreadable is the class of a dead letter whose content the store has lost. Its key is not known, so it holds no record.
const Unreadable spillway.Class = "unreadable"

// Originals are the broker's records at offsets whose content the store lacks.
type Originals struct {
	Part int64
	// Records ascend. Those of one [Damage] come together, unless it is Gone.
	Records []spillway.Record
	// SameLogBefore is the offset before which the broker's log is known to be the one that was staged.
	SameLogBefore int64
	// SizesFit means that all the partition's originals have, together, just the bytes that its ledger misses.
	SizesFit bool
}

// vouched reports whether a record may be stored although nothing is left of the one that it replaces.
func (o *Originals) vouched(offset int64) bool { return offset < o.SameLogBefore || o.SizesFit }

// Restored is what became of [Originals]. The rest had become readable, or been deleted, meanwhile.
type Restored struct {
	Records int64
	// Refused are the offsets, in order, of those that cannot be shown to be the records that were staged.
	Refused []int64
}

// restoration is the part of restoring that needs the partition's lock. It returns the offsets that it has stored, and those that it refuses.
type restoration func(*Tx) (stored, refused []int64, err error)

// Restore stores records whose content is missing or unreadable. It changes no state, dead letter or counter, and
// nothing that can be read. If it stores any, it calls audit with their number in the same transaction.
func (s *Spill) Restore(ctx context.Context, o Originals, audit func(tx *Tx, records int64) error) (done Restored, err error) {
	if len(o.Records) == 0 {
		return done, nil
	}
	apply, err := s.content().restore(ctx, o)
	if err != nil {
		return done, err
	}
	err = s.Update(ctx, Lock{Parts: []int64{o.Part}}, func(tx *Tx) error {
		stored, refused, err := apply(tx)
		if done.Refused = refused; err != nil || len(stored) == 0 { // A second try finds nothing to do if the first was committed.
			return err
		}
		done.Records = int64(len(stored))
		p := tx.Partition(o.Part)
		if left := p.SetAside.Without(ranges.OfOffsets(stored)); left.Len() != p.SetAside.Len() {
			p.SetAside = left
			p.Revision++ // A running replay must learn the keys of these dead letters.
		}
		return audit(tx, done.Records)
	})
	return done, err
}

func offsetsOfRecords(records []spillway.Record) []int64 {
	offsets := make([]int64, len(records))
	for i := range records {
		offsets[i] = records[i].Offset
	}
	return offsets
}

// SetAsideUnreadable lets work go on without the records at the ascending offsets. Those that are pending or held become
// dead letters, and reads pass over them all for as long as they are damaged. What those that were dead already held
// becomes pending, since later records of the same keys can no longer be kept behind it. It returns how many of each,
// and whether anything has changed.
func (tx *Tx) SetAsideUnreadable(p *Partition, offsets []int64) (letters, freed int64, changed bool, err error) {
	refs := Refs(p.ID, offsets)
	if freed, err = tx.Free(refs); err != nil {
		return 0, 0, false, err
	}
	dead, err := tx.SetAside(refs, NewAttempt(time.Now(), Unreadable, "its content is damaged or missing in the store, and could not be read from the broker again"))
	if err != nil {
		return 0, 0, false, err
	}
	// One range for each block keeps the checkpoint small, however many gaps the log has.
	marked := p.SetAside.Add(lo.Map(lo.PartitionBy(offsets, func(offset int64) int64 { return offset / blockSize }), func(in []int64, _ int) spillway.Range {
		return spillway.Range{From: in[0], To: in[len(in)-1] + 1}
	})...)
	if changed = marked.Len() != p.SetAside.Len() || len(dead) > 0 || freed > 0; changed {
		p.SetAside = marked
		p.Revision++
	}
	return int64(len(dead)), freed, changed, nil
}

// allSetAside reports whether reads are to pass over all these offsets, where they are damaged.
func (p *Partition) allSetAside(offsets []int64) bool { return lo.EveryBy(offsets, p.SetAside.Has) }

func (rows) nameGaps(*Partition, *Page) {}

// restore replaces a row with unreadable headers only if all else in it is the original's.
func (rows) restore(_ context.Context, o Originals) (restoration, error) {
	offsets := offsetsOfRecords(o.Records)
	return func(tx *Tx) (stored, refused []int64, err error) {
		p := tx.Partition(o.Part)
		states, err := tx.States(Refs(p.ID, offsets))
		if err != nil {
			return nil, nil, err
		}
		readable, damaged := map[int64]bool{}, map[int64]spillway.Record{}
		for some := range slices.Chunk(offsets, blockSize) {
			where, args := atOffsets(p.ID, some)
			if err := tx.Conn.Staged(where, args, func(row *database.StagedRow) bool {
				if r, err := p.record(row); err != nil {
					damaged[r.Offset] = r
				} else {
					readable[r.Offset] = true
				}
				return true
			}); err != nil {
				return nil, nil, err
			}
		}
		var fresh []spillway.Record
		var replaced []int64
		for i, original := range o.Records {
			row, exists := damaged[original.Offset]
			row.Headers = original.Headers
			switch {
			case states[i] == "" || readable[original.Offset]:
			case exists && !row.Equal(&original), !exists && !o.vouched(original.Offset):
				refused = append(refused, original.Offset)
			default:
				if fresh = append(fresh, original); exists {
					replaced = append(replaced, original.Offset)
				}
			}
		}
		for some := range slices.Chunk(replaced, blockSize) {
			if _, err := tx.Conn.Exec("DELETE FROM spillway_staged WHERE part = ? AND "+database.Among("record_offset", some), p.ID); err != nil {
				return nil, nil, err
			}
		}
		if len(fresh) == 0 {
			return nil, refused, nil
		}
		return offsetsOfRecords(fresh), refused, tx.Conn.Copy([]database.Rows{{Part: p.ID, Records: fresh}})
	}, nil
}
