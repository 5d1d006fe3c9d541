package status

import (
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// Unclaimed returns how many unclaimed records are neither a watch's spare copies nor missed.
func Unclaimed(l staging.Ledger) int64 { return l.Awaiting() - lo.FromPtr(l.Protected).Missed }

// MissedSteps says how to deliver the records that a watch has kept, if there are any.
func MissedSteps(suggest Suggester, l staging.Ledger) []Step {
	return lo.Map(drain.MissedSteps(l), func(s drain.Step, _ int) Step { return suggest.Step(s.Why, s.Words...) })
}

// protectedSteps says what a watch's copies are, and what they need.
func protectedSteps(suggest Suggester, l staging.Ledger) []Step {
	p := lo.FromPtr(l.Protected)
	if p.Missed > 0 {
		return append(MissedSteps(suggest, l), suggest.Step("Or, if you know that the application has consumed them, give them up:", "drain", "--missed", drain.ExpiredRelease))
	}
	if p.Spare == 0 || p.Behind {
		return MissedSteps(suggest, l)
	}
	return []Step{{Why: "A watch has copied " + text.Plural(p.Spare, "record") + " against retention, and deletes " + text.Verb(p.Spare, "it", "them") +
		" once consumed. The broker still had " + text.Verb(p.Spare, "that one", "those") + " at its last look, at " + p.LookedAt.UTC().Format(time.RFC3339) + ". Keep it running."}}
}

// Meanings says what each state of a ledger is, to someone who sees one for the first time.
func Meanings(l staging.Ledger) map[spillway.State]string {
	p, unclaimed := lo.FromPtr(l.Protected), meanings[spillway.Unclaimed]
	const missed = "missed: the application may never read "
	switch rest := l.States[spillway.Unclaimed] - p.Missed; {
	case p.Missed > 0 && rest <= 0:
		unclaimed = "copied, and " + text.Verb(p.Missed, "", "all ") + missed + text.Verb(p.Missed, "it", "them")
	case p.Missed > 0:
		unclaimed = "copied, and " + text.Count(p.Missed) + " of them " + missed + text.Verb(p.Missed, "that one", "those")
	case p.Behind:
		unclaimed = "copied, and the group may be about to jump over them"
	}
	return lo.Assign(meanings, map[spillway.State]string{spillway.Unclaimed: unclaimed})
}
