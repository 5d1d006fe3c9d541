package drain

import (
	"context"
	"encoding/json"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// The events of a skip.
const (
	// eventSkipBegin comes before the claim, and so tells that claim from a drain's.
	eventSkipBegin = "skip_begin"
	// eventSkip commits with the dead letter.
	eventSkip = "skip"
	// eventSkipCommit is a move of the group that no claim has recorded, or that made no dead letter.
	eventSkipCommit = "skip_commit"
	// catchUpHooks goes before stop and start, which alone stand for the application itself.
	catchUpHooks = "skip_"
)

type skipEvent struct {
	Group string      `json:"group"`
	ID    spillway.ID `json:"id"`
	// At is the forwarded copy.
	At     *spillway.ID   `json:"at,omitempty"`
	Reason string         `json:"reason,omitempty"`
	State  spillway.State `json:"state,omitempty"`
	Moves  []Move         `json:"moves,omitempty"`
	// Failed is in the event of a start.
	Failed bool `json:"failed,omitempty"`
}

func (s *skipRun) event() skipEvent {
	e := skipEvent{Group: s.Group, ID: s.ID, Reason: text.Clip(s.reason, 2000)}
	if s.CatchUp {
		e.At = s.At
	}
	return e
}

// skipTrail is what earlier skips of the same ID have left in the audit trail.
type skipTrail struct {
	// begun means that the last of them did not get as far as its dead letter, and done that it did.
	begun, done bool
	// stopped means that one of them was the last to stop the consumers, and that nothing has started them.
	stopped bool
}

func (s *skipRun) readTrail(ctx context.Context) error {
	if s.r.spill == nil {
		return nil
	}
	t := &s.trail
	return s.r.spill.EachEvent(ctx, func(event store.Event) {
		var e skipEvent
		_ = json.Unmarshal(event.Detail, &e) // Other events have other details, and match no ID.
		ours := e.Group == s.Group && (e.ID == s.asked || e.At != nil && *e.At == s.asked)
		switch event.Action {
		case s.r.hookPrefix + "stop":
			t.stopped = e.ID == s.asked
		case s.r.hookPrefix + "start":
			t.stopped = t.stopped && e.Failed
		case eventSkipBegin, eventSkip, eventSkipCommit:
			if ours {
				t.begun, t.done, s.ID = event.Action == eventSkipBegin, event.Action != eventSkipBegin, e.ID
			}
		}
	})
}

// adoptStop takes over the duty to start the consumers that an earlier skip has stopped. Where
// the group has members, someone else has started them, and a second start could double them.
func (s *skipRun) adoptStop(group source.Group) {
	switch {
	case !s.trail.stopped:
	case len(group.Members) == 0:
		s.r.stopped = true
	case s.Head == nil || *s.Head != *s.At: // Otherwise this skip goes on to stop and start them.
		s.r.notify("An earlier skip of %s stopped the consumers, and did not start them. Group %s has members now, so this one starts none: check that they are all running.",
			safeID(s.asked), text.Safe(s.Group))
	}
}
