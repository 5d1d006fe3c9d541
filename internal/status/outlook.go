package status

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/text"
)

// OutlookSteps say what will keep the records of a change, or of its dry run, from being delivered.
func OutlookSteps(r dlq.Result) []Step {
	o := r.Outlook
	if o == nil {
		return nil
	}
	var lines []string
	switch {
	case !o.Replaying && o.Paused:
		lines = append(lines, "No replay is running, and the spill is paused, so nothing is sent until you start one and resume.")
	case !o.Replaying:
		lines = append(lines, "No replay is running, so nothing is sent until you start one.")
	case o.Paused:
		lines = append(lines, "The spill is paused, so nothing is sent until you resume it.")
	}
	if o.HeldLetters+o.HeldRecords > 0 {
		lines = append(lines, describeWaits(o))
	}
	if o.Unknown != "" {
		lines = append(lines, sentence("It is not known whether other dead letters will hold some of these: ", o.Unknown))
	}
	if o.Budget != nil {
		lines = append(lines, describeBudget(*o.Budget))
	}
	return lo.Map(lines, func(why string, _ int) Step { return Step{Why: why} })
}

func describeWaits(o *dlq.Outlook) string {
	var held []string
	if o.HeldLetters > 0 {
		held = append(held, text.Plural(o.HeldLetters, "redriven letter"))
	}
	if o.HeldRecords > 0 {
		held = append(held, text.Plural(o.HeldRecords, "freed record"))
	}
	waits := lo.Map(o.Waits, func(w dlq.Wait, _ int) string {
		return text.Safe(fmt.Sprintf("%s behind %s (%s)", w.ID, w.Behind, text.Clip(w.Cause, 80)))
	})
	if o.HeldLetters+o.HeldRecords > int64(len(waits)) {
		waits = append(waits, "and others")
	}
	return fmt.Sprintf("%s will stay held behind an earlier dead letter of the same key, until that one is redriven or discarded too: %s.",
		strings.Join(held, " and "), strings.Join(waits, "; "))
}

func describeBudget(b dlq.Budget) string {
	when := "as soon as another record dies"
	if room := b.MaxDead - b.Dead; room > 1 {
		when = "if " + text.Count(room) + " of these die again"
	}
	facts := "its limit is " + text.Count(b.MaxDead)
	if b.Dead > 0 {
		facts += ", and " + text.Plural(b.Dead, "other dead letter") + text.Verb(b.Dead, " stays", " stay")
	}
	if b.Continuous {
		return "--max-dead will be reached " + when + ": " + facts + ". Past it, records that fail stay pending, and are tried again and again."
	}
	return "--max-dead will stop the replay " + when + ": " + facts + ". To go further, start the replay with a higher --max-dead."
}

// WhyNone says why a change found no dead letter. It is empty if it found some, and left them out.
func WhyNone(r dlq.Result) string {
	if r.Resolved == nil {
		return lo.Ternary(r.Newer+r.Uncorrected.Count+r.Unsendable.Count > 0, "", "No dead letter matches.")
	}
	var were []string
	if n := r.Resolved.Redriven; n > 0 {
		were = append(were, text.Count(n)+text.Verb(n, " has", " have")+" already been redriven")
	}
	if n := r.Resolved.Discarded; n > 0 {
		were = append(were, text.Count(n)+text.Verb(n, " has", " have")+" already been discarded")
	}
	return "Of the records that match, " + strings.Join(were, ", and ") + "."
}
