package store

import (
	"context"
	"errors"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/objects"
)

// ReachPacks reads a byte of the first object of a spill whose packs have a place, and reports whether it has any. It does not wait out an outage.
func (s *Spill) ReachPacks(ctx context.Context) (has bool, err error) {
	place, err := s.store.OpenPlace(ctx, s.Layout.PackTo)
	if err != nil {
		return false, err
	}
	var tried string
	var missing error
	for {
		var name string
		if err := s.db.Read(ctx, func(c *database.Conn) (err error) {
			has, err = c.Row("SELECT object FROM spillway_packs WHERE part IN (SELECT id FROM spillway_partitions WHERE spill = ?) ORDER BY part, first_offset LIMIT 1",
				[]any{s.ID}, &name)
			return err
		}); err != nil || !has {
			return false, err
		}
		if missing != nil && name == tried { // Otherwise it was pruned in between.
			return true, missing
		}
		if _, err = place.Get(ctx, s.objectPath(name), 0, 1); !errors.Is(err, objects.ErrMissing) {
			return true, err
		}
		tried, missing = name, err
	}
}
