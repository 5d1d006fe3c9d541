package status

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// endWithin is how long a replay that has released its leases may take to record its end.
const endWithin = 20 * time.Second

// Stop is why the last replay left records pending.
type Stop struct {
	// Reason is error, interrupted, killed, unknown, or one of replay's Stopped constants.
	Reason string    `json:"reason"`
	At     time.Time `json:"at"`
	// Why and Next are sentences, safe to print.
	Why  string `json:"why"`
	Next string `json:"next"`
}

// lastStop returns nil while a replay runs, where nothing is pending or forwarded, and where the last replay finished its work.
func lastStop(ctx context.Context, sp *store.Spill, snap *store.Snapshot) (*Stop, error) {
	if len(snap.Live(store.Replayer)) > 0 || snap.Count(spillway.Pending, spillway.Forwarded) == 0 {
		return nil, nil
	}
	e, err := sp.LastEvent(ctx, "replay", "replay_end")
	if err != nil || e == nil {
		return nil, err
	}
	if e.Action == "replay" {
		return killed(ctx, sp, snap, e)
	}
	var d ReplayEnd
	if json.Unmarshal(e.Detail, &d) != nil {
		d = ReplayEnd{Ended: "unknown"}
	}
	reason, what, next := d.Explain()
	if reason == "" {
		return nil, nil
	}
	return &Stop{reason, e.At, text.Safe("The last replay " + what), next}, nil
}

// killed returns the stop of a replay that began and recorded no end, unless it may be just starting or ending.
func killed(ctx context.Context, sp *store.Spill, snap *store.Snapshot, began *store.Event) (*Stop, error) {
	last, err := sp.LastWorker(ctx, store.Replayer)
	if err != nil || last != nil && last.Live {
		return nil, err
	}
	seen, expired := began.At, false
	if last != nil && !last.Started.Before(began.At) {
		seen = last.Seen.UTC()
		expired = slices.ContainsFunc(snap.Workers, func(w store.WorkerInfo) bool { return w.ID == last.ID })
	}
	if !expired && snap.Now.Sub(seen) < endWithin {
		return nil, nil
	}
	return &Stop{
		"killed", seen, "The last replay did not record its end: it was killed or is frozen, or it lost the store.",
		"Run it again. It repeats at most what was in flight and a second of progress, with the same idempotency keys.",
	}, nil
}

// ReplayEnd is the part of a replay_end event's detail that says why the replay ended.
type ReplayEnd struct {
	Ended, Stopped, Error string
	LastError             string `json:"last_error"`
	LastErrorUnsent       bool   `json:"last_error_unsent"`
	MissingField          string `json:"missing_field"`
	ToGroup               string `json:"to_group"`
	InDoubt               int64  `json:"in_doubt"`
	States                map[spillway.State]int64
}

// Explain says how a replay ended, as the rest of a sentence about it, and what to do. All are empty if it finished its work.
func (d ReplayEnd) Explain() (reason, what, next string) {
	lastError := sentence(" The last error was: ", d.LastError)
	reason = cmp.Or(d.Ended, d.Stopped)
	switch reason {
	case "done":
		return "", "", ""
	case "error":
		return reason, "stopped on an error: " + sentence("", strings.TrimPrefix(d.Error, "replay stopped ")), "Fix that, then run it again."
	case "interrupted":
		return reason, "was interrupted, with its progress saved.", "To go on, run it again."
	case replay.StoppedLimit:
		return reason, "stopped at --limit.", "If the target did right by those records, run it again without --limit."
	case replay.StoppedMaxOutage:
		return reason, "stopped at --max-outage, since the target took nothing for so long." + lastError, "Run it again when the target is back."
	case replay.StoppedMaxDead:
		return reason, "stopped at --max-dead, the spill's budget of dead letters." + lastError, "Redrive or discard them, or raise --max-dead, then run it again."
	case replay.StoppedMaxDeadStreak:
		check := "--to"
		if d.LastErrorUnsent {
			check = "--decode, the schemas and the expressions"
		}
		return reason, "stopped at --max-dead-streak, since records died with no delivery between." + lastError,
			"Check " + check + "; if the records really are bad, raise --max-dead-streak."
	case replay.StoppedNoOffsets:
		return reason, "stopped, since group " + d.ToGroup + " has members and a partition without an offset to go on from. They could start at its end and skip records.",
			"Stop them, and run it again: it commits where they start. Start them once it waits for them."
	case replay.StoppedInDoubt:
		return reason, "stopped with " + text.Plural(d.InDoubt, "forwarded record") + " in doubt: the topic lost records before group " + d.ToGroup + " was seen to commit them, so a commit proves nothing.",
			"See to the topic's retention. Then run it again with --if-in-doubt resend, which gives up order, since later records of their keys may have been handled; or with --if-in-doubt accept, if you know that they were handled."
	case replay.StoppedUncommitted:
		return reason, "stopped at --max-outage, since group " + d.ToGroup + " committed nothing for so long. That leaves " + text.Plural(d.States[spillway.Forwarded], "record") + " forwarded and not delivered.",
			"Start its consumers, or stop them cleanly if they commit only every so many records; then run it again."
	case replay.StoppedMissingField:
		return reason, "did not begin: " + d.MissingField, ""
	case "": // The first release recorded no reason but a limit.
		if d.States[spillway.Pending] == 0 {
			return "", "", ""
		}
	}
	return "unknown", "left records pending, for a reason that is not on record." + lastError, "Look at what it printed, then run it again."
}

// sentence returns s after lead and with one full stop, or nothing if s is empty.
func sentence(lead, s string) string {
	if s == "" {
		return ""
	}
	return lead + strings.TrimSuffix(s, ".") + "."
}

// String returns the reason, its time and the next step as one paragraph.
func (s *Stop) String() string {
	return s.Why + strings.TrimSuffix(" "+s.Next, " ") + " (" + s.At.UTC().Format(time.DateTime) + " UTC)"
}

// step is the stop as a next step. Only a terminal can start a replay.
func (s *Stop) step() Step {
	step := Step{Why: s.String()}.inTerminal()
	if s.Reason == replay.StoppedMaxDead || s.Reason == replay.StoppedMaxDeadStreak {
		step.page.Control, step.onlyLooks = DeadLettersPage, true
	}
	return step
}
