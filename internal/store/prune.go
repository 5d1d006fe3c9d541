package store

import (
	"context"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/ranges"
)

// prunable are the states whose rows nothing needs. A released record may be
// claimed again, and a person may still want to see a discarded one.
var prunable = kindsOf([]spillway.State{spillway.Delivered, spillway.Duplicate, spillway.Filtered, spillway.Superseded})

// Pruned is what is left of deleted records.
type Pruned struct {
	Offsets ranges.Set               `json:"offsets"`
	States  map[spillway.State]int64 `json:"states"`
	Bytes   int64                    `json:"bytes"`
}

// Kept returns about how many bytes of records the partition still has rows for.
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
		args := []any{p.ID, int64(0xffff &^ prunable), snap.Now.Add(-after).UnixMilli()}
		for {
			var blocks []*block
			if err := s.db.Read(ctx, func(c *database.Conn) (err error) { // First without a lock, since mostly there is none.
				blocks, err = readBlocks(c, where, append(args, 1)...)
				return err
			}); err != nil {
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

func (tx *Tx) prune(p *Partition, blocks []*block) (rows int64, err error) {
	kept := p.Staged
	for _, n := range p.Pruned.States {
		kept -= n
	}
	if p.Pruned.States == nil {
		p.Pruned.States = map[spillway.State]int64{}
	}
	var numbers []int64
	for _, b := range blocks {
		r := spillway.Range{From: b.number * blockSize, To: (b.number + 1) * blockSize}
		for _, table := range []string{"spillway_staged", "spillway_dead_letters"} {
			if _, err := tx.Conn.Exec("DELETE FROM "+table+" WHERE part = ? AND record_offset >= ? AND record_offset < ?", p.ID, r.From, r.To); err != nil {
				return 0, err
			}
		}
		for _, cell := range b.cells {
			if cell != 0 {
				p.Pruned.States[states[cell&stateMask]]++
				rows++
			}
		}
		p.Pruned.Offsets, numbers = p.Pruned.Offsets.Add(p.Read.Within(r)...), append(numbers, b.number)
	}
	p.Pruned.Bytes += int64(float64(p.Kept()) * float64(rows) / float64(max(kept, 1)))
	_, err = tx.Conn.Exec("DELETE FROM spillway_blocks WHERE part = ? AND block "+database.In(numbers), p.ID)
	return rows, err
}
