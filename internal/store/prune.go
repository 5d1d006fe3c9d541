package store

import (
	"context"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/ranges"
)

// prunable are the states whose rows nothing needs. A released record may be
// claimed again, and a person may still want to see a discarded one.
var prunable = stateSetOf([]spillway.State{spillway.Delivered, spillway.Duplicate, spillway.Filtered, spillway.Superseded})

// Pruned is what is left of deleted records.
type Pruned struct {
	Offsets ranges.Set               `json:"offsets"`
	States  map[spillway.State]int64 `json:"states"`
	Bytes   int64                    `json:"bytes"`
	// Counted means that Bytes is exact. The first release estimated it from the records' mean size.
	Counted bool `json:"counted,omitempty"`
}

// Estimated reports whether Bytes is only an estimate, which the next Prune puts right.
func (p Pruned) Estimated() bool { return !p.Counted && len(p.States) > 0 }

// Kept returns how many bytes of records the partition still has rows for: exactly, unless [Pruned.Estimated].
func (p *Partition) Kept() int64 { return p.Bytes - p.Pruned.Bytes }

// Prune deletes the rows of the blocks that have been wholly settled for the
// given time. The ledger keeps counting them. It returns how many rows it deleted.
func (s *Spill) Prune(ctx context.Context, after time.Duration) (pruned int64, err error) {
	snap, err := s.Snapshot(ctx)
	if err != nil {
		return 0, err
	}
	const page = 16
	where := "part = ? AND (kinds & ?) = 0 AND changed_at <= ? ORDER BY block LIMIT ?"
	for _, p := range snap.Partitions {
		if p.Pruned.Estimated() {
			if err := s.correctPruned(ctx, p.ID); err != nil {
				return pruned, err
			}
		}
		args := []any{p.ID, int64(0xffff &^ prunable), snap.Now.Add(-after).UnixMilli()}
		for {
			blocks, err := database.Get(ctx, s.db.Read, func(c *database.Conn) ([]*block, error) { // First without a lock, since mostly there is none.
				return readBlocks(c, where, append(args, 1)...)
			})
			if err != nil {
				return pruned, err
			}
			if len(blocks) == 0 {
				break
			}
			var rows int64
			if err := s.Update(ctx, Lock{Parts: []int64{p.ID}}, func(tx *Tx) error {
				if blocks, err = readBlocks(tx.Conn, where, append(args, page)...); err != nil {
					return err
				}
				rows, err = tx.prune(tx.Partition(p.ID), blocks)
				return err
			}); err != nil {
				return pruned, err
			}
			pruned += rows
		}
	}
	return pruned, nil
}

// correctPruned replaces an estimate of the pruned bytes with what the remaining rows leave over. It measures
// those without a lock: staging and pruning meanwhile change the rows and the counters alike.
func (s *Spill) correctPruned(ctx context.Context, part int64) error {
	var excess int64
	var estimated bool
	if err := s.db.Snapshot(ctx, func(c *database.Conn) error {
		p, err := s.readPartition(c, part)
		if err != nil {
			return err
		}
		held, err := rowBytes(c, part, All)
		excess, estimated = p.Kept()-held, p.Pruned.Estimated()
		return err
	}); err != nil || !estimated {
		return err
	}
	return s.Update(ctx, Lock{Parts: []int64{part}}, func(tx *Tx) error {
		if p := tx.Partition(part); p.Pruned.Estimated() {
			p.Pruned.Bytes, p.Pruned.Counted = p.Pruned.Bytes+excess, true
		}
		return nil
	})
}

func (tx *Tx) prune(p *Partition, blocks []*block) (rows int64, err error) {
	p.Pruned.Counted = !p.Pruned.Estimated()
	if p.Pruned.States == nil {
		p.Pruned.States = map[spillway.State]int64{}
	}
	var numbers []int64
	for _, b := range blocks {
		r := spillway.Range{From: b.number * blockSize, To: (b.number + 1) * blockSize}
		bytes, err := tx.spill.content().remove(tx, p, r)
		if err != nil {
			return 0, err
		}
		p.Pruned.Bytes += bytes
		if _, err := tx.Conn.Exec("DELETE FROM spillway_dead_letters WHERE part = ? AND record_offset >= ? AND record_offset < ?", p.ID, r.From, r.To); err != nil {
			return 0, err
		}
		for _, cell := range b.cells {
			if cell != 0 {
				p.Pruned.States[states[cell&stateMask]]++
				rows++
			}
		}
		p.Pruned.Offsets, numbers = p.Pruned.Offsets.Add(p.Read.Within(r)...), append(numbers, b.number)
	}
	_, err = tx.Conn.Exec("DELETE FROM spillway_blocks WHERE part = ? AND block "+database.In(numbers), p.ID)
	return rows, err
}
