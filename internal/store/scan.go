package store

import (
	"context"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/ranges"
)

// The bounds of a [Page].
const (
	scanBlocks = 8
	scanBytes  = 4 << 20
)

// Page is all that the store has in a range of offsets at one moment, whether or not it fits together.
type Page struct {
	spillway.Range
	Rows []spillway.Record
	// Damaged holds the offsets of rows whose headers cannot be read.
	Damaged map[int64]bool
	// Unreadable are the damaged and missing packs that touch the page, in order. Rows has none of their records.
	Unreadable []Damage
	// Cells are the offsets that have a state, in order.
	Cells []Cell
	// Kept holds the offsets that have been read, and neither pruned nor deleted since.
	Kept ranges.Set
}

// Cell is a record's state.
type Cell struct {
	Offset int64
	State  spillway.State
}

// Scan returns a page that begins where r does, and ends within it. r must not be empty.
func (s *Spill) Scan(ctx context.Context, part int64, r spillway.Range) (page Page, err error) {
	var p *Partition
	var blocks []*block
	if err := s.content().scan(ctx, &page, func(c *database.Conn) (_ *Partition, err error) {
		if p, err = s.readPartition(c, part); err != nil {
			return nil, err
		}
		page = Page{Range: r, Kept: p.Read.Without(p.Pruned.Offsets), Damaged: map[int64]bool{}}
		blocks, err = readBlocks(c, "part = ? AND block BETWEEN ? AND ? ORDER BY block LIMIT ?", part, r.From/blockSize, (r.To-1)/blockSize, scanBlocks)
		if len(blocks) == scanBlocks {
			page.To = min(page.To, (blocks[scanBlocks-1].number+1)*blockSize)
		}
		return p, err
	}); err != nil {
		return page, err
	}
	every := stateSetOf(states[1:])
	page.Cells = make([]Cell, 0, len(page.Rows))
	for _, b := range blocks {
		b.each(page.Range, every, func(offset int64) bool {
			page.Cells = append(page.Cells, Cell{offset, states[b.cells[offset%blockSize]&stateMask]})
			return true
		})
	}
	s.content().nameGaps(p, &page)
	return page, nil
}

func (s *Spill) readPartition(c *database.Conn, id int64) (*Partition, error) {
	parts, err := s.readPartitions(c, " AND id "+database.In([]int64{id}))
	if err != nil {
		return nil, err
	}
	if len(parts) == 0 {
		return nil, s.purged()
	}
	return parts[0], nil
}

// Recount counts a partition's states, dead letters and held rows at one moment,
// and returns a phrase for each way in which its counters differ.
func (s *Spill) Recount(ctx context.Context, part int64) (faults []string, err error) {
	err = s.db.Snapshot(ctx, func(c *database.Conn) error {
		faults = nil
		p, err := s.readPartition(c, part)
		if err != nil {
			return err
		}
		differ := func(what string, counter, found int64) {
			if counter != found {
				faults = append(faults, fmt.Sprintf("the ledger counts %d %s, and the store holds %d", counter, what, found))
			}
		}
		found, hidden, err := countCells(c, part)
		if err != nil {
			return err
		}
		var total int64
		for code, state := range states {
			if code > 0 {
				n := found[code] + p.Pruned.States[state]
				differ(string(state), p.counts[code], n)
				total += n
			}
		}
		differ("staged", p.Staged, total)
		if hidden > 0 {
			faults = append(faults, fmt.Sprintf("%d of its blocks list their states wrongly, so a replay may pass over records", hidden))
		}
		var letters, held int64
		if _, err := c.Row("SELECT count(*) FROM spillway_dead_letters WHERE part = ? AND state = ?", []any{part, string(LetterDead)}, &letters); err != nil {
			return err
		}
		if _, err := c.Row("SELECT count(*) FROM spillway_held WHERE part = ?", []any{part}, &held); err != nil {
			return err
		}
		differ("rows in spillway_dead_letters", p.Count(spillway.Dead), letters)
		differ("rows in spillway_held", p.Count(spillway.Held), held)
		return nil
	})
	return faults, err
}

// countCells counts cells by their code, and the blocks whose kinds are not those of their cells.
func countCells(c *database.Conn, part int64) (found [stateMask + 1]int64, wrong int64, err error) {
	var listed int64
	var cells []byte
	err = c.Query("SELECT kinds, states FROM spillway_blocks WHERE part = ?", []any{part}, []any{&listed, &cells}, func() bool {
		var have int64
		for _, cell := range cells {
			found[cell&stateMask]++
			have |= 1 << (cell & stateMask)
		}
		if have&^1 != listed {
			wrong++
		}
		return true
	})
	return found, wrong, err
}

// CountIn counts the records within r by state. Pruned ones are left out.
func (s *Spill) CountIn(ctx context.Context, part int64, r spillway.Range) (counts map[spillway.State]int64, err error) {
	every := stateSetOf(states[1:])
	err = s.db.Read(ctx, func(c *database.Conn) error {
		var found [stateMask + 1]int64
		err := eachBlock(c, part, r, every, pageBlocks, func(b *block) bool {
			return b.each(r, every, func(offset int64) bool {
				found[b.cells[offset%blockSize]&stateMask]++
				return true
			})
		})
		counts = map[spillway.State]int64{}
		for i, state := range states[1:] {
			counts[state] = found[i+1]
		}
		return err
	})
	return counts, err
}
