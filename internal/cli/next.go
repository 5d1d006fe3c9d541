package cli

import (
	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// statusSteps says what a spill needs, the most urgent first.
func (a *app) statusSteps(s *spillStatus, snap *store.Snapshot, inDoubt bool) []status.Step {
	steps := s.Next
	draining, replaying := len(snap.Live(store.Drainer)) > 0, len(snap.Live(store.Replayer)) > 0
	if inDoubt && !draining {
		steps = append(steps, status.Step{Why: "A move of the group was cut short, and may or may not have been made. Nothing is lost; to settle it:", Command: a.open.suggester(s.Spill).Command("drain")})
	}
	if s.LastReplay != nil {
		steps = append(steps, status.Step{Why: s.LastReplay.String()})
	}
	if s.Paused {
		steps = append(steps, status.Step{Why: "Replay is paused. To go on:", Command: a.open.suggester(s.Spill).Command("resume")})
	}
	if len(s.Stuck) > 0 {
		steps = append(steps, status.Step{Why: "If the target takes other records, and one of these is at fault, set it aside:", Command: a.open.suggester(s.Spill).Command("dlq", "add", text.ShellQuote(s.Stuck[0].ID))})
	}
	if s.States[spillway.Pending] > 0 {
		if s.Group != "" || s.taken {
			steps = append(steps, status.Step{Why: "The broker shows no lag for the pending records. " + orderWarning})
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
func (a *app) restSteps(l staging.Ledger, steps []status.Step) []status.Step {
	if n := l.States[spillway.Unclaimed]; n > 0 {
		steps = append(steps, status.Step{
			Why:     text.Plural(n, "record") + verb(n, " is", " are") + " staged but not claimed, and will not be replayed. To claim, stop the application, then run:",
			Command: a.open.suggester(l.Spill).Command("drain", "--wait", "5m"),
		})
	}
	steps = append(steps, a.deadSteps(l)...)
	if n := l.States[spillway.Degraded]; n > 0 {
		steps = append(steps, status.Step{
			Why:     "The fallback took " + text.Plural(n, "record") + " that the target has not seen. To deliver those, after the later records of their keys:",
			Command: a.open.suggester(l.Spill).Command("replay", "--include", "degraded", "--to", "URL"),
		})
	}
	if n := l.States[spillway.Filtered]; n > 0 && n == l.Staged-l.States[spillway.Released]-l.States[spillway.Unclaimed] {
		steps = append(steps, status.Step{
			Why:     "The filter has passed no record. If it was wrong, have them judged again by another:",
			Command: a.open.suggester(l.Spill).Command("replay", "--include", "filtered", "--filter", "EXPR", "--force", "--to", "URL"),
		})
	}
	if l.States[spillway.Degraded]+l.States[spillway.Pending]+l.States[spillway.Unclaimed]+l.States[spillway.Dead]+l.States[spillway.Held] == 0 {
		settled := "Every staged record is settled."
		if len(l.Lost) > 0 {
			settled += " The offsets that were LOST were never staged, and still need their producer."
		}
		steps = append(steps, status.Step{Why: settled})
	}
	return steps
}
