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

// Protection is what a partition remembers of the copies that a watch makes against retention.
type Protection struct {
	// Tracking means that each move of the group is judged, from [Checkpoint.Origin] on.
	// An unclaimed record before the origin has then been consumed, unless it is in Skipped.
	Tracking bool `json:"tracking,omitempty"`
	// Unplaced means that the group was last seen without a usable offset, so its next one comes from a reset.
	Unplaced bool `json:"unplaced,omitempty"`
	// Start is the highest start of the log that has been seen.
	Start int64 `json:"start,omitempty"`
	// Copies holds the offsets that a watch has read, and that no other command has settled. Only these may be deleted.
	Copies ranges.Set `json:"copies,omitempty"`
	// Skipped holds the offsets that the group may have jumped over. They stay until a person decides.
	Skipped ranges.Set `json:"skipped,omitempty"`
	// Lost counts the offsets that expired uncopied ahead of the group, and MaybeLost those in Skipped. All lie within LostIn.
	Lost      int64          `json:"lost,omitempty"`
	MaybeLost int64          `json:"maybe_lost,omitempty"`
	LostIn    spillway.Range `json:"lost_in,omitzero"`
	// Looked is when the broker was last asked, and Active when the group last had members or moved.
	Looked time.Time `json:"looked,omitzero"`
	Active time.Time `json:"active,omitzero"`
	// Added means that the partition is in the spill only because of a watch.
	Added bool `json:"added,omitempty"`
	// Deleted counts the copies that were consumed and deleted. The ledger no longer has them.
	Deleted int64 `json:"deleted,omitempty"`
}

// Missed returns the offsets that the application may have skipped, or is about to since they have expired.
func (p *Partition) Missed() ranges.Set {
	switch g := p.Protection; {
	case g == nil:
		return nil
	case g.Tracking:
		return g.Skipped.Add(spillway.Range{From: *p.Origin, To: g.Start})
	default:
		return g.Skipped
	}
}

// Vacant reports whether a watch has left nothing in the partition, so that its row ties the spill to no topic.
func (p *Partition) Vacant() bool {
	return p.Protection != nil && p.Staged == 0 && len(p.Read) == 0 && p.Intent == nil
}

// OnlyWatched reports whether the partition is in the spill only because of a watch.
func (p *Partition) OnlyWatched() bool { return p.Protection != nil && p.Protection.Added }

// AddWatched is [Spill.AddPartitions] for a watch.
func (s *Spill) AddWatched(ctx context.Context, add []spillway.Partition) ([]*Partition, error) {
	return s.addPartitions(ctx, add, Checkpoint{Protection: &Protection{Added: true}})
}

// Protecting reports whether a watch still has work in the partition. It also looks after what a drain has left unclaimed there.
func (p *Partition) Protecting() bool {
	g := p.Protection
	return g != nil && (g.Tracking || len(g.Copies)+len(g.Skipped) > 0 || p.Count(spillway.Unclaimed) > 0)
}

// Draining reports whether a drain of the spill is running. One that starts later needs the transaction's locks for its leases.
func (tx *Tx) Draining() (bool, error) {
	workers, err := tx.spill.readWorkers(tx.Conn, " AND ended = 0")
	return len((&Snapshot{Workers: workers}).Live(Drainer)) > 0, err
}

// Forget deletes the unclaimed records at the start of r, about limit at most, and returns the range that it has dealt
// with. Unlike pruned records they leave the ledger and the checkpoint, so that a drain after a rewind reads them again.
// Where the range also holds records in other states, the unclaimed ones are released instead.
func (tx *Tx) Forget(p *Partition, r spillway.Range, limit int) (done spillway.Range, deleted int64, err error) {
	offsets, err := tx.Offsets(p.ID, r, limit, spillway.Unclaimed)
	if err != nil {
		return r, 0, err
	}
	if len(offsets) == limit {
		r.To = offsets[limit-1] + 1
	}
	others, err := tx.Offsets(p.ID, r, 1, lo.Without(spillway.States(), spillway.Unclaimed)...)
	if err != nil {
		return r, 0, err
	}
	if len(others) > 0 || len(p.Pruned.Offsets.Within(r)) > 0 {
		_, err := tx.MoveRange(p, r, spillway.Released, spillway.Unclaimed)
		return r, 0, err
	}
	bytes, err := tx.spill.content().remove(tx, p, r)
	if err != nil {
		return r, 0, err
	}
	if err := tx.clearCells(p, offsets); err != nil {
		return r, 0, err
	}
	deleted = int64(len(offsets))
	p.counts[codeOf(spillway.Unclaimed)] -= deleted
	p.Staged, p.Bytes, p.Read = p.Staged-deleted, p.Bytes-bytes, p.Read.Without(ranges.Of(r))
	p.SetAside = p.SetAside.Without(ranges.Of(r))
	if len(p.Read) == 0 {
		p.Tail, p.LastEpoch = 0, nil
	}
	return r, deleted, nil
}

// clearCells takes the states of records away, and deletes the blocks that are then empty.
func (tx *Tx) clearCells(p *Partition, offsets []int64) error {
	if len(offsets) == 0 {
		return nil
	}
	if err := load(tx.Conn, tx.blocks, Refs(p.ID, offsets)); err != nil {
		return err
	}
	for _, offset := range offsets {
		b := tx.blocks[keyOf(p.ID, offset)]
		b.cells[offset%blockSize], b.dirty = 0, true
	}
	var empty []int64
	for key, b := range tx.blocks {
		if key.part == p.ID && b.cells == [blockSize]byte{} {
			empty = append(empty, key.number)
			delete(tx.blocks, key)
		}
	}
	if len(empty) == 0 {
		return nil
	}
	_, err := tx.Conn.Exec("DELETE FROM spillway_blocks WHERE part = ? AND block "+database.In(empty), p.ID)
	return err
}

// CountUnclaimed counts a partition's unclaimed records at the offsets.
func (s *Spill) CountUnclaimed(ctx context.Context, p *Partition, offsets ranges.Set) (n int64, err error) {
	offsets = offsets.Intersect(p.Read)
	if len(offsets) == 0 || p.Count(spillway.Unclaimed) == 0 {
		return 0, nil
	}
	of := stateSetOf([]spillway.State{spillway.Unclaimed})
	err = s.db.Read(ctx, func(c *database.Conn) error {
		n = 0
		for _, r := range offsets {
			if err := eachBlock(c, p.ID, r, of, pageBlocks, func(b *block) bool {
				return b.each(r, of, func(int64) bool {
					n++
					return true
				})
			}); err != nil {
				return err
			}
		}
		return nil
	})
	return min(n, p.Count(spillway.Unclaimed)), err
}

// TakeProtectTurn waits until no other caller in this process has the turn, and returns the function that ends it.
func (s *Store) TakeProtectTurn() (end func()) {
	s.protectTurn.Lock()
	return s.protectTurn.Unlock
}

// isProtected finds the rows of partitions that have a [Protection].
const isProtected = `checkpoint LIKE '%"protection":%'`

// ProtectedBytes returns how many bytes of records the spills that a watch has protected hold together.
func (tx *Tx) ProtectedBytes() (total int64, err error) { return tx.spill.protectedBytes(tx.Conn) }

// ProtectedBytes is [Tx.ProtectedBytes] outside a transaction.
func (s *Spill) ProtectedBytes(ctx context.Context) (int64, error) {
	return database.Get(ctx, s.db.Read, s.protectedBytes)
}

func (s *Spill) protectedBytes(c *database.Conn) (total int64, err error) {
	const rows = " FROM spillway_partitions WHERE bytes > 0 AND spill IN (SELECT spill FROM spillway_partitions WHERE spill > 0 AND " + isProtected + ")"
	var bytes int64
	var checkpoint string
	var damaged error
	if err := c.Query(`SELECT bytes, CASE WHEN checkpoint LIKE '%"pruned":%' THEN checkpoint ELSE '{}' END`+rows, nil, []any{&bytes, &checkpoint}, func() bool {
		var stored Checkpoint
		if checkpoint != "{}" {
			damaged = s.fromJSON("a checkpoint that counts toward --max-store", checkpoint, &stored)
		}
		total += bytes - stored.Pruned.Bytes
		return damaged == nil
	}); err != nil {
		return 0, err
	}
	return total, damaged
}

// Protecting returns the spills in which a watch still has work.
func (s *Store) Protecting(ctx context.Context) ([]*Spill, error) {
	spills, err := s.Spills(ctx)
	if err != nil || len(spills) == 0 {
		return nil, err
	}
	ids, err := database.Get(ctx, s.db.Read, func(c *database.Conn) ([]int64, error) {
		return c.Numbers("SELECT DISTINCT spill FROM spillway_partitions WHERE " + isProtected +
			` AND (unclaimed > 0 OR checkpoint LIKE '%"tracking":%' OR checkpoint LIKE '%"copies":%' OR checkpoint LIKE '%"skipped":%')`)
	})
	return slices.DeleteFunc(spills, func(sp *Spill) bool { return !slices.Contains(ids, sp.ID) }), err
}
