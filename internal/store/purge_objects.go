package store

import (
	"context"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/text"
)

// purgedFolder is the folder of a removed spill, whose objects are still to be deleted.
type purgedFolder struct{ uuid, address string }

func (s *Store) purgedFolders(ctx context.Context) ([]purgedFolder, error) {
	if exists, err := s.db.Exists(ctx); err != nil || !exists {
		return nil, err
	}
	return database.Get(ctx, s.db.Read, func(c *database.Conn) ([]purgedFolder, error) {
		var f purgedFolder
		return database.List(c, "SELECT uuid, address FROM spillway_purged_folders ORDER BY uuid", nil, []any{&f.uuid, &f.address}, func() purgedFolder { return f })
	})
}

// Cleared is what [Store.ClearPurged] did.
type Cleared struct {
	Objects, Bytes int64
	// Left says, for each folder that was given up, where it is and why.
	Left []string
}

// ClearPurged deletes the folders of removed spills, with the objects that never got a row. It can be stopped, and run again.
// With giveUp, it forgets a folder that it cannot delete.
func (s *Store) ClearPurged(ctx context.Context, giveUp bool) (cleared Cleared, err error) {
	folders, err := s.purgedFolders(ctx)
	if err != nil {
		return cleared, err
	}
	for _, f := range folders {
		err := s.atPlace(ctx, f.address, func(place objects.Place) error {
			count, bytes, err := place.Clear(ctx, folderOf(f.uuid))
			cleared.Objects, cleared.Bytes = cleared.Objects+count, cleared.Bytes+bytes
			return err
		})
		if err != nil && (!giveUp || ctx.Err() != nil) {
			return cleared, err
		} else if err != nil {
			cleared.Left = append(cleared.Left, folderOf(f.uuid)+" in "+text.Safe(f.address)+": "+err.Error())
		}
		if err := s.db.Statement(ctx, func(c *database.Conn) error {
			_, err := c.Exec("DELETE FROM spillway_purged_folders WHERE uuid = ?", f.uuid)
			return err
		}); err != nil {
			return cleared, err
		}
	}
	return cleared, nil
}
