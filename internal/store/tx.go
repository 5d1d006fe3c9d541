package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
)

// ErrLeaseLost is in the chain of the error of a worker that another has
// replaced. It has written nothing; it may join again.
var ErrLeaseLost = errors.New("the lease was lost")

// Lock says what a transaction locks, and so what it may change.
type Lock struct {
	// Spill locks the settings, the dead-letter budget and the unique keys.
	Spill bool
	// Parts are IDs of partitions.
	Parts []int64
	// Worker, if set, must hold the lease of each of the Parts.
	Worker *Worker
}

// Tx is a transaction on a spill.
type Tx struct {
	// Conn is for statements that must commit together with the rest.
	Conn *database.Conn
	// Partitions are those that are locked, in order.
	Partitions []*Partition
	// Settings is set if the spill is locked, and is saved at the commit.
	Settings *Settings

	ctx    context.Context
	spill  *Spill
	byID   map[int64]*Partition
	blocks map[blockKey]*block
	// freed are the objects that have lost a row.
	freed []string
}

// Update runs fn in a transaction, and commits it durably. As with
// [database.DB.Write], fn may run again after it has in fact been committed.
func (s *Spill) Update(ctx context.Context, lock Lock, fn func(*Tx) error) error {
	var tx *Tx
	err := s.db.DB.Write(ctx, func(c *database.Conn) error {
		tx = &Tx{Conn: c, ctx: ctx, spill: s, byID: map[int64]*Partition{}, blocks: map[blockKey]*block{}}
		locked := s.expireWhileWaiting(ctx)
		err := tx.lock(lock)
		locked()
		if _, refused := errors.AsType[*errkind.Error](err); err != nil && !refused {
			return err
		}
		// One trip, made once the locks are held, shows that this is still the spill and how its fence stands.
		// In another store the rows that were locked are another spill's, whatever they seemed to say.
		stored, gone := s.checkPresent(c)
		if err := cmp.Or(gone, err); err != nil {
			return err
		}
		if err := s.checkFence(ctx, stored); err != nil {
			return err
		}
		settings := toJSON(tx.Settings)
		before := lo.Map(tx.Partitions, func(p *Partition, _ int) []any { return p.row(s.ID) })
		if err := fn(tx); err != nil {
			return err
		}
		return tx.save(settings, before)
	})
	if err != nil {
		return err
	}
	if err := s.checkSerials(tx.Partitions, 0); err != nil {
		return err
	}
	s.content().committed(ctx, tx)
	return nil
}

// Partition returns a locked partition.
func (tx *Tx) Partition(id int64) *Partition {
	p := tx.byID[id]
	if p == nil {
		panic(fmt.Sprintf("store: partition %d is not locked", id))
	}
	return p
}

// lock always takes the spill first and then partitions by ID, so that transactions do not deadlock.
func (tx *Tx) lock(lock Lock) (err error) {
	if lock.Spill {
		settings, _, err := tx.spill.readSettings(tx.Conn, tx.Conn.ForUpdate())
		if err != nil {
			return err
		}
		tx.Settings = &settings
	}
	if len(lock.Parts) == 0 {
		return nil
	}
	rest := " AND id " + database.In(slices.Sorted(slices.Values(lock.Parts))) + " ORDER BY id" + tx.Conn.ForUpdate()
	if tx.Partitions, err = tx.spill.readPartitions(tx.Conn, rest); err != nil {
		return err
	}
	for _, p := range tx.Partitions {
		if w := lock.Worker; w != nil && *p.lease(w.role) != w.ID {
			return errkind.Errorf(ErrLeaseLost, "another %s has taken over %s", w.role, p.Partition)
		}
		tx.byID[p.ID] = p
	}
	for _, id := range lock.Parts {
		if tx.byID[id] == nil {
			return tx.spill.purged()
		}
	}
	return nil
}

func (tx *Tx) save(settings string, before [][]any) error {
	if err := tx.saveBlocks(); err != nil {
		return err
	}
	var changed [][]any
	for i, p := range tx.Partitions {
		if !slices.Equal(p.row(tx.spill.ID), before[i]) {
			p.serial++
			changed = append(changed, p.row(tx.spill.ID))
		}
	}
	if err := tx.Conn.Insert(partitionTable, changed); err != nil {
		return err
	}
	if now := toJSON(tx.Settings); now != settings {
		_, err := tx.Conn.Exec("UPDATE spillway_spills SET settings = ? WHERE id = ?", now, tx.spill.ID)
		return err
	}
	return nil
}
