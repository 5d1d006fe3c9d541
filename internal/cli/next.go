package cli

import (
	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// statusSteps says what a spill needs, the most urgent first.
func (a *app) statusSteps(s *status, snap *store.Snapshot, inDoubt bool) []step {
	steps := s.Next
	draining, replaying := len(snap.Live(store.Drainer)) > 0, len(snap.Live(store.Replayer)) > 0
	if inDoubt && !draining {
		steps = append(steps, step{"A move of the group was cut short, and may or may not have been made. Nothing is lost; to settle it:", a.open.suggest(s.Spill, "drain")})
	}
	if s.LastReplay != nil {
		steps = append(steps, step{Why: s.LastReplay.String()})
	}
	if s.Paused {
		steps = append(steps, step{"Replay is paused. To go on:", a.open.suggest(s.Spill, "resume")})
	}
	if len(s.Stuck) > 0 {
		steps = append(steps, step{"If the target takes other records, and one of these is at fault, set it aside:", a.open.suggest(s.Spill, "dlq", "add", text.ShellQuote(s.Stuck[0].ID))})
	}
	if s.States[spillway.Pending] > 0 {
		if s.Group != "" || s.taken {
			steps = append(steps, step{Why: "The broker shows no lag for the pending records. " + orderWarning})
		}
		if !replaying {
			steps = append(steps, a.pendingStep(s.Ledger))
		}
	}
	steps = append(steps, a.expirySteps(s)...)
	if draining {
		return append(steps, a.deadSteps(s.Ledger)...)
	}
	return a.restSteps(s.Ledger, steps)
}

// restSteps adds what to do about the records that are neither pending nor settled.
func (a *app) restSteps(l staging.Ledger, steps []step) []step {
	if n := l.States[spillway.Unclaimed]; n > 0 {
		steps = append(steps, step{
			text.Plural(n, "record") + verb(n, " is", " are") + " staged but not claimed, and will not be replayed. To claim, stop the application, then run:",
			a.open.suggest(l.Spill, "drain", "--wait", "5m"),
		})
	}
	steps = append(steps, a.deadSteps(l)...)
	if n := l.States[spillway.Degraded]; n > 0 {
		steps = append(steps, step{
			"The fallback took " + text.Plural(n, "record") + " that the target has not seen. To deliver those, after the later records of their keys:",
			a.open.suggest(l.Spill, "replay", "--include", "degraded", "--to", "URL"),
		})
	}
	if n := l.States[spillway.Filtered]; n > 0 && n == l.Staged-l.States[spillway.Released]-l.States[spillway.Unclaimed] {
		steps = append(steps, step{
			"The filter has passed no record. If it was wrong, have them judged again by another:",
			a.open.suggest(l.Spill, "replay", "--include", "filtered", "--filter", "EXPR", "--force", "--to", "URL"),
		})
	}
	if l.States[spillway.Degraded]+l.States[spillway.Pending]+l.States[spillway.Unclaimed]+l.States[spillway.Dead]+l.States[spillway.Held] == 0 {
		settled := "Every staged record is settled."
		if len(l.Lost) > 0 {
			settled += " The offsets that were LOST were never staged, and still need their producer."
		}
		steps = append(steps, step{Why: settled})
	}
	return steps
}
