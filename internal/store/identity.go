package store

import (
	"context"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
)

// spillDB is the database as one spill uses it. A store that is deleted and made
// again gives out the same IDs, to spills, partitions and workers alike, so each
// use first checks that the spill's ID still has the spill's UUID.
type spillDB struct {
	*database.DB
	spill *Spill
}

// bind returns the spill as one of this store's.
func (s *Store) bind(spill Spill) *Spill {
	spill.store, spill.db = s, spillDB{s.db, &spill}
	return &spill
}

func (d spillDB) Write(ctx context.Context, fn func(*database.Conn) error) error {
	return d.DB.Write(ctx, d.spill.ifPresent(fn))
}

func (d spillDB) Statement(ctx context.Context, fn func(*database.Conn) error) error {
	return d.DB.Statement(ctx, d.spill.ifPresent(fn))
}

func (d spillDB) Read(ctx context.Context, fn func(*database.Conn) error) error {
	return d.DB.Read(ctx, d.spill.ifPresent(fn))
}

func (d spillDB) Snapshot(ctx context.Context, fn func(*database.Conn) error) error {
	return d.DB.Snapshot(ctx, d.spill.ifPresent(fn))
}

// readUnchecked is Read without the trip for that check, which would halve the pace of a replay from a distant
// database. Records, Redriven, States and Offsets use it, for every command, with partitions that a checked read has
// given. If the store is replaced after that read, they may return another spill's rows or none. Nothing wrong is
// stored because of that, since each transaction checks. A replay sends nothing unless its heartbeat, which checks
// too, is recent; a command that only prints may show such rows once.
func (d spillDB) readUnchecked(ctx context.Context, fn func(*database.Conn) error) error {
	return d.DB.Read(ctx, fn)
}

func (s *Spill) ifPresent(fn func(*database.Conn) error) func(*database.Conn) error {
	return func(c *database.Conn) error {
		if _, err := s.checkPresent(c); err != nil {
			return err
		}
		return fn(c)
	}
}

// checkPresent also returns the spill's settings as they are stored, which saves a transaction a trip.
func (s *Spill) checkPresent(c *database.Conn) (settings string, err error) {
	if s.UUID == "" { // It comes from Store.Purged.
		return "{}", nil
	}
	var uuid string
	if _, err := c.Row("SELECT uuid, settings FROM spillway_spills WHERE id = ?", []any{s.ID}, &uuid, &settings); err != nil {
		return "", err
	}
	if uuid != s.UUID {
		return "", s.whyGone(c, uuid != "")
	}
	return settings, nil
}

// whyGone tells a purge, which leaves an event and never frees the spill's ID, from another store in this one's place.
func (s *Spill) whyGone(c *database.Conn, idTaken bool) error {
	var event int64
	purged, err := c.Row("SELECT id FROM spillway_events WHERE spill = ? AND action = 'purge'", []any{s.ID}, &event)
	if err != nil {
		return err
	}
	if purged && !idTaken {
		return s.purged()
	}
	return errkind.Errorf(ErrNoSpill, "store %s has been deleted and made again, or replaced, since this command opened spill %s. %s",
		s.db.Location(), s.Name, database.AfterDeletion)
}
