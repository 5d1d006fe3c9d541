package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/spillway/spillway/internal/database"
)

// LastEvent returns the latest event of either action, or nil.
func (s *Spill) LastEvent(ctx context.Context, action, or string) (last *Event, err error) {
	err = s.db.Read(ctx, func(c *database.Conn) error {
		var e Event
		var at int64
		var detail string
		found, err := c.Row("SELECT id, happened_at, who, command, action, detail FROM spillway_events WHERE spill = ? AND action IN (?, ?) ORDER BY id DESC LIMIT 1",
			[]any{s.ID, action, or}, &e.ID, &at, &e.Who, &e.Command, &e.Action, &detail)
		if found {
			e.At, e.Detail, last = time.UnixMilli(at).UTC(), json.RawMessage(detail), &e
		}
		return err
	})
	return last, err
}
