package status

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// Change is a spill after a change to its dead letters.
type Change struct {
	staging.Ledger
	Result dlq.Result `json:"change"`
	Next   []Step     `json:"next"`
}

// ReadChange returns the spill's ledger and next steps after a change, or after its dry run.
func ReadChange(ctx context.Context, st *staging.Store, sp *store.Spill, suggest Suggester, r dlq.Result) (*Change, error) {
	ledger, errLedger := st.Ledger(ctx, sp.Name)
	snap, errSnap := sp.Snapshot(ctx)
	if err := cmp.Or(errLedger, errSnap); err != nil {
		return nil, err
	}
	steps := append(UnchangedSteps(r), OutlookSteps(r)...)
	if r.DryRun {
		steps = append(steps, Step{Why: "Nothing was changed, because of --dry-run."})
		if r.Letters > 0 && r.AsOf == "" {
			steps = append(steps, Step{Why: "The expression reads age, so without --dry-run it may pick other letters than these. To keep to them, compare timestamp with a fixed time."})
		} else if r.Letters > 0 {
			steps = append(steps, Step{Why: "To change these and none that dies meanwhile, run it with this in the place of --dry-run: --as-of " + r.AsOf})
		}
		return &Change{ledger, r, steps}, nil
	}
	if ledger.States[spillway.Pending] > 0 && len(snap.Live(store.Replayer)) > 0 {
		steps = append(steps, suggest.Step("A replay is running. To follow it:", "status", "--watch"))
	} else {
		steps = append(steps, PendingSteps(suggest, ledger)...)
	}
	return &Change{ledger, r, append(steps, RestSteps(suggest, ledger)...)}, nil
}

// skippedSteps say what to do with records that the application has gone on without.
func (s *Status) skippedSteps(suggest Suggester) []Step {
	n := s.States[spillway.Dead]
	them := text.Verb(n, "it", "them")
	settled := "All is settled but for " + text.Plural(n, "skipped record") + ", which the application need not wait for."
	return []Step{
		suggest.Step(settled+" To see "+them+":", "dlq", "list").toSee(settled),
		suggest.Step("Once the application can handle "+them+", this writes "+them+" to the end of the topic, where every group reads "+them+" again, after later records:",
			"dlq", "redrive", "--all", "--to", text.ShellQuote("kafka://"+s.Broker+"/{topic}"), "--force"),
		suggest.Step("Or give "+them+" up:", "dlq", "discard", "--all", "--reason", "TEXT").onPage("Or give "+them+" up, with Discard.", DeadLettersPage),
	}
}

// UnchangedSteps say which dead letters a change left out.
func UnchangedSteps(r dlq.Result) []Step {
	steps := append(SkippedSteps(r.Skipped), LeftOutSteps(r.Uncorrected, "that cannot be corrected")...)
	steps = append(steps, LeftOutSteps(r.Unsendable, "that cannot be sent back, and "+text.Verb(r.Unsendable.Count, "stays as it was", "stay as they were"))...)
	if r.Newer > 0 {
		steps = append(steps, Step{Why: "Left out " + text.Plural(r.Newer, "dead letter") + " that died after the count."})
	}
	return steps
}

// SkippedSteps say on which dead letters --where or --key failed.
func SkippedSteps(s dlq.Skipped) []Step { return LeftOutSteps(s, "on which the filter failed") }

// LeftOutSteps say how many dead letters were left out, and why. The result is never nil.
func LeftOutSteps(s dlq.Skipped, why string) []Step {
	if s.Count == 0 {
		return []Step{}
	}
	return []Step{{Why: fmt.Sprintf("Left out %s %s. The first is %s: %s",
		text.Plural(s.Count, "dead letter"), why, text.Safe(s.First.String()), text.Clip(s.Error, 300))}}
}

// ImportSteps say what to do after an import.
func ImportSteps(suggest Suggester, ledger staging.Ledger, done dlq.Imported) []Step {
	steps := []Step{}
	if done.Lost > 0 {
		steps = append(steps, Step{Why: text.Plural(done.Lost, "offset") + " expired or were trimmed before they were imported. Import more often than the broker deletes them."})
	}
	for i, failed := range []dlq.Skipped{done.ErrorFailed, done.OriginFailed} {
		if failed.Count > 0 {
			steps = append(steps, Step{Why: fmt.Sprintf("%s failed on %s, where only the headers count. The first is %s: %s",
				[]string{"--error", "--origin"}[i], text.Plural(failed.Count, "dead letter"), text.Safe(failed.First.String()), text.Clip(failed.Error, 300))})
		}
	}
	if done.Unexplained > 0 {
		steps = append(steps, Step{Why: "No header that Spillway knows gives an error for " + text.Count(done.Unexplained) +
			` of them. If they have one, see where with dlq show, and import again with an expression such as --error 'headers["x-reason"]'.` +
			" On Kafka, Connect needs errors.deadletterqueue.context.headers.enable=true."})
	}
	if done.NoOrigin > 0 {
		steps = append(steps, Step{Why: "No origin is known for " + text.Count(done.NoOrigin) +
			` of them. To be able to send them back, import again with an expression such as --origin 'headers["x-topic"]' or --origin '"orders"'.`})
	}
	if ledger.States[spillway.Dead] > 0 {
		steps = append(steps, suggest.Step("To see their causes:", "dlq", "summary"))
	}
	return steps
}
