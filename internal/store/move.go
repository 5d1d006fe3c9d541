package store

import (
	"context"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// pageBlocks bounds the memory of a move over any number of records.
const pageBlocks = 256

// set is the one place where a record changes its state.
func (p *Partition) set(b *block, offset int64, to byte) {
	cell := &b.cells[offset%blockSize]
	if from := *cell & stateMask; from != 0 {
		p.counts[from]--
	}
	p.counts[to]++
	*cell = *cell&^stateMask | to
	b.dirty = true
	if states[to] == spillway.Pending {
		if offset < p.Offered {
			p.Revision++
		}
		p.Offered = max(p.Offered, offset+1)
	}
}

// Move puts those of the records that are in one of the from states into the
// to state, and returns them. A caller other than the partition's replay that
// takes records out of Pending must raise the partition's Revision.
func (tx *Tx) Move(refs []Ref, to spillway.State, from ...spillway.State) (moved []Ref, err error) {
	if err := load(tx.Conn, tx.blocks, refs); err != nil {
		return nil, err
	}
	code, of := codeOf(to), stateSetOf(from)
	moved = make([]Ref, 0, len(refs))
	for _, ref := range refs {
		if b := tx.blocks[keyOf(ref.Part, ref.Offset)]; of.has(b.cells[ref.Offset%blockSize]) {
			tx.Partition(ref.Part).set(b, ref.Offset, code)
			moved = append(moved, ref)
		}
	}
	return moved, nil
}

// MoveRange is Move for all records in a range, and returns how many moved.
func (tx *Tx) MoveRange(p *Partition, r spillway.Range, to spillway.State, from ...spillway.State) (moved int64, err error) {
	code, of := codeOf(to), stateSetOf(from)
	for r.Len() > 0 && p.Count(from...) > 0 {
		if len(tx.blocks) >= pageBlocks || tx.caches(p.ID) {
			if err := tx.saveBlocks(); err != nil {
				return 0, err
			}
		}
		blocks, err := findBlocks(tx.Conn, p.ID, r, of, pageBlocks)
		if err != nil {
			return 0, err
		}
		for _, b := range blocks {
			tx.blocks[b.blockKey] = b
			b.each(r, of, func(offset int64) bool {
				p.set(b, offset, code)
				moved++
				return true
			})
		}
		if len(blocks) < pageBlocks {
			break
		}
		r.From = (blocks[len(blocks)-1].number + 1) * blockSize
	}
	return moved, nil
}

// caches reports whether the transaction has blocks of a partition, which may be newer than the store's.
func (tx *Tx) caches(part int64) bool {
	for key := range tx.blocks {
		if key.part == part {
			return true
		}
	}
	return false
}

// States returns the state of each record, or "" for one that is not staged.
// The partitions need not be locked.
func (tx *Tx) States(refs []Ref) ([]spillway.State, error) { return statesOf(tx.Conn, tx.blocks, refs) }

// States is [Tx.States] outside a transaction.
func (s *Spill) States(ctx context.Context, refs []Ref) ([]spillway.State, error) {
	return database.Get(ctx, s.db.readUnchecked, func(c *database.Conn) ([]spillway.State, error) {
		return statesOf(c, map[blockKey]*block{}, refs)
	})
}

func statesOf(c *database.Conn, cache map[blockKey]*block, refs []Ref) ([]spillway.State, error) {
	if err := load(c, cache, refs); err != nil {
		return nil, err
	}
	result := make([]spillway.State, len(refs))
	for i, ref := range refs {
		if code := int(cache[keyOf(ref.Part, ref.Offset)].cells[ref.Offset%blockSize] & stateMask); code < len(states) {
			result[i] = states[code]
		}
	}
	return result, nil
}

// Offsets returns, in order, the first limit offsets within r whose records are in one of the states.
func (s *Spill) Offsets(ctx context.Context, part int64, r spillway.Range, limit int, of ...spillway.State) ([]int64, error) {
	return database.Get(ctx, s.db.readUnchecked, func(c *database.Conn) ([]int64, error) {
		return findOffsets(c, part, r, limit, stateSetOf(of))
	})
}

// Offsets is [Spill.Offsets] within the transaction.
func (tx *Tx) Offsets(part int64, r spillway.Range, limit int, of ...spillway.State) ([]int64, error) {
	if err := tx.saveBlocks(); err != nil {
		return nil, err
	}
	return findOffsets(tx.Conn, part, r, limit, stateSetOf(of))
}

func findOffsets(c *database.Conn, part int64, r spillway.Range, limit int, of stateSet) (offsets []int64, err error) {
	err = eachBlock(c, part, r, of, min(limit/blockSize+2, pageBlocks), func(b *block) bool {
		return b.each(r, of, func(offset int64) bool {
			offsets = append(offsets, offset)
			return len(offsets) < limit
		})
	})
	return offsets, err
}

// eachBlock calls fn for the blocks that touch r and hold one of the states, until it
// returns false. It reads page blocks at first, and more each time, up to pageBlocks.
func eachBlock(c *database.Conn, part int64, r spillway.Range, of stateSet, page int, fn func(*block) bool) error {
	for ; r.Len() > 0; page = min(page*4, pageBlocks) {
		blocks, err := findBlocks(c, part, r, of, page)
		if err != nil {
			return err
		}
		for _, b := range blocks {
			if !fn(b) {
				return nil
			}
		}
		if len(blocks) < page {
			break
		}
		r.From = (blocks[page-1].number + 1) * blockSize
	}
	return nil
}

// Refs returns the offsets of one partition as references.
func Refs(part int64, offsets []int64) []Ref {
	return lo.Map(offsets, func(offset int64, _ int) Ref { return Ref{part, offset} })
}
