package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/spillway/spillway/internal/database"
)

// Event is one line of the audit trail.
type Event struct {
	ID int64     `json:"id"`
	At time.Time `json:"at"`
	// Who is user@host.
	Who     string `json:"who"`
	Command string `json:"command"`
	// Action is one word, such as claim or redrive.
	Action string          `json:"action"`
	Detail json.RawMessage `json:"detail"`
}

// Audit adds an event that commits with the transaction, and returns its ID.
// The detail is stored as JSON, and must hold no secret.
func (tx *Tx) Audit(action string, detail any) (int64, error) {
	return tx.Conn.InsertID("INSERT INTO spillway_events (spill, happened_at, who, command, action, detail) VALUES (?, {now}, ?, ?, ?, ?)",
		tx.spill.ID, thisProcess().who(), tx.spill.store.command, action, toJSON(detail))
}

// Audit adds an event by itself.
func (s *Spill) Audit(ctx context.Context, action string, detail any) (id int64, err error) {
	err = s.Update(ctx, Lock{}, func(tx *Tx) error {
		id, err = tx.Audit(action, detail)
		return err
	})
	return id, err
}

// Events returns up to limit of the events after an ID, oldest first.
func (s *Spill) Events(ctx context.Context, after int64, limit int) ([]Event, error) {
	return s.readEvents(ctx, "id > ? ORDER BY id LIMIT ?", after, limit)
}

// EachEvent calls visit for every event, oldest first.
func (s *Spill) EachEvent(ctx context.Context, visit func(Event)) error {
	for after := int64(0); ; {
		events, err := s.Events(ctx, after, 1000)
		if err != nil || len(events) == 0 {
			return err
		}
		for _, e := range events {
			visit(e)
		}
		after = events[len(events)-1].ID
	}
}

// LastEvent returns the latest event of either action, or nil.
func (s *Spill) LastEvent(ctx context.Context, action, or string) (*Event, error) {
	events, err := s.readEvents(ctx, "action IN (?, ?) ORDER BY id DESC LIMIT 1", action, or)
	if len(events) == 0 {
		return nil, err
	}
	return &events[0], err
}

func (s *Spill) readEvents(ctx context.Context, where string, args ...any) ([]Event, error) {
	return database.Get(ctx, s.db.Read, func(c *database.Conn) ([]Event, error) {
		var e Event
		var at int64
		var detail string
		return database.List(c, "SELECT id, happened_at, who, command, action, detail FROM spillway_events WHERE spill = ? AND "+where,
			append([]any{s.ID}, args...), []any{&e.ID, &at, &e.Who, &e.Command, &e.Action, &detail}, func() Event {
				e.At, e.Detail = time.UnixMilli(at).UTC(), json.RawMessage(detail)
				return e
			})
	})
}

// Amend replaces an event's detail, so that work done in many transactions is
// one event, whose counts are true wherever the work stops.
func (tx *Tx) Amend(id int64, detail any) error {
	_, err := tx.Conn.Exec("UPDATE spillway_events SET detail = ? WHERE id = ?", toJSON(detail), id)
	return err
}

// Audited reports whether an event has this detail. It tells a transaction that
// runs again whether its first run was committed.
func (tx *Tx) Audited(id int64, detail any) (bool, error) {
	var stored string
	_, err := tx.Conn.Row("SELECT detail FROM spillway_events WHERE id = ? AND spill = ?", []any{id, tx.spill.ID}, &stored)
	return stored == toJSON(detail), err
}
