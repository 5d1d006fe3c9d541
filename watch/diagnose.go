package watch

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

const (
	// diagnosisSample sees two of a usual consumer's commits.
	diagnosisSample = 12 * time.Second
	// rediagnoseEvery keeps the cause of a group that stays behind up to date.
	rediagnoseEvery = 5 * time.Minute
	// manyRebalances since a group kept up are a cause, though a sample may see none of them.
	manyRebalances = 4
)

// diagnosis is the state of the search for one group's cause.
type diagnosis struct {
	diagnosing bool
	diagnosed  time.Time
	// found is a cause that has yet to be judged.
	found *lag.Finding
	// measured is what the last diagnosis measured, or nil.
	measured *lag.Report
}

// diagnose begins to look for a group's cause, if it is due for that.
func (w *watcher) diagnose(ctx context.Context, g *group, now time.Time) {
	pause := w.patience(g.Consumers)
	if g.Cause != "" && !g.blind {
		pause = max(pause, rediagnoseEvery)
	}
	if !g.late && g.Cause == "" || g.keepsUp || g.Report == nil || g.diagnosing || w.diagnosing >= atOnce || now.Sub(g.diagnosed) < pause {
		return
	}
	o := w.options(g)
	o.Sample = w.sample
	g.diagnosing = true
	w.diagnosing++
	w.inBackground(func() func() {
		limited, cancel := context.WithTimeout(ctx, o.Sample+roundTimeout)
		defer cancel()
		findings, report, err := lag.Diagnose(limited, w.src, o)
		return func() {
			w.diagnosing--
			g.diagnosing, g.diagnosed, g.measured = false, time.Now(), report
			g.found = w.causeOf(g, findings, err)
			if g.blind && err == nil && findings[0].Weight == lag.WeightClear {
				g.seenToKeepUp(g.diagnosed)
			}
		}
	})
}

// causeOf weighs a diagnosis's findings with the group's history. It returns nil if the group is not behind after all.
func (w *watcher) causeOf(g *group, findings []lag.Finding, err error) *lag.Finding {
	// Loss and the risk of it have notices of their own.
	findings = lo.Reject(findings, func(f lag.Finding, _ int) bool { return f.Cause == eventLost || f.Cause == eventRisk })
	top := lo.FirstOrEmpty(findings)
	switch rebalances := g.Rebalances - g.rebalancesBefore; {
	case err == nil && top.Weight == lag.WeightClear && g.deleted == 0:
		return nil
	case rebalances >= manyRebalances && top.Weight < lag.WeightCause:
		return &lag.Finding{
			Cause:    "rebalancing",
			Evidence: fmt.Sprintf("Its members have changed %d times in the last %s.", rebalances, text.Duration(time.Since(g.keptUp).Round(time.Second))),
			Next:     "Find out why they leave: restarts, or a batch that outlasts the time allowed between polls. A consumer's log tells which:",
			Command:  w.command(g, "diagnose", "--log", "FILE"),
		}
	case err == nil && top.Weight >= lag.WeightSymptom && top.Cause != "inconclusive":
		top.Evidence = withoutQuotations(top.Evidence)
		return &top
	case g.blind && err == nil: // A busy queue is never empty, so the rounds do not show that it is behind either.
		return nil
	}
	unknown := &lag.Finding{Cause: eventBehind, Evidence: "A short look did not find the cause.", Next: "Look for longer:", Command: w.command(g, "diagnose", "--sample", "1m")}
	if err != nil {
		unknown.Evidence = "The search for the cause failed: " + text.Safe(err.Error()) + "."
	}
	return unknown
}

// withoutQuotations leaves out the lines of a finding's evidence that quote records, and the sentence that leads to them.
func withoutQuotations(evidence string) string {
	first, _, quotes := strings.Cut(evidence, "\n")
	if quotes && strings.HasSuffix(first, ":") {
		return first[:strings.LastIndex(first, ". ")+1]
	}
	return first
}
