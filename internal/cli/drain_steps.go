package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// sameDrain returns a drain of the spill that takes the same records as these options, and no others.
func sameDrain(suggest status.Suggester, o drain.Options, more ...string) string {
	words := []string{"drain"}
	add := func(flag, value string) {
		if value != "" {
			words = append(words, flag, value)
		}
	}
	if len(o.Topics) > 0 && suggest.OnlySpill { // A topic by itself would begin a plain copy.
		add("--spill", text.ShellQuote(suggest.Spill))
	}
	for _, topic := range o.Topics {
		add("-t", text.ShellQuote(topic))
	}
	words = append(words, partitionFlags(o.Partitions)...)
	add("--from", o.From.String())
	add("--until", o.Until.String())
	if o.MaxRecords > 0 {
		add("--max-records", strconv.FormatInt(o.MaxRecords, 10))
	}
	add("--if-expired", o.IfExpired)
	add("--if-truncated", o.IfTruncated)
	if o.Follow {
		words = append(words, "--follow")
	}
	return suggest.Command(append(words, more...)...)
}

func partitionFlags(numbers []int32) (words []string) {
	for _, n := range numbers {
		words = append(words, "--partition", strconv.Itoa(int(n)))
	}
	return words
}

// drainSteps says what to do after a drain. rerun returns the command that drains again, with these options and more flags.
func drainSteps(suggest status.Suggester, r drain.Result, flags *drainFlags, rerun func(o drain.Options, more ...string) string) []status.Step {
	again, group := rerun(flags.Options, "--wait", "5m"), text.Safe(r.Group)
	const byHand = "as they do under a consumer that assigns its partitions by hand"
	notClaimed := lo.Ternary(r.Claimed > 0, "The rest of the backlog is not claimed", "Not claimed")
	switch {
	case flags.Missed != "":
		return append(status.PendingSteps(suggest, r.Ledger), status.MissedSteps(suggest, r.Ledger)...)
	case r.Blocked == drain.BlockedLiveMembers && r.Group == "":
		return []status.Step{{Why: "Nothing was taken: the application had not left the queue when the wait ended. Stop every consumer, then run:", Command: again}}
	case r.Blocked == drain.BlockedLiveMembers:
		why := "Stop the application, then run:"
		if flags.Stop != nil {
			why = "They had not left when the wait after --stop-command ended. Stop every one of them, then run:"
		} else if !flags.onQueue {
			why = "Pausing them is not enough. " + why
		}
		var steps []status.Step
		if flags.IfExpired == drain.ExpiredClaim { // What the group had jumped over is claimed all the same.
			steps = status.PendingSteps(suggest, r.Ledger)
			if len(steps) > 0 && r.Claimed > 0 && len(r.Moves) == 0 {
				steps[0].Why = fmt.Sprintf("What was claimed is what group %s had passed, and may have skipped. %s", group, steps[0].Why)
				if flags.Stop == nil {
					why = "An application that works will consume it, and can keep running. To claim it all the same, stop the application, then run:"
				}
			}
		}
		return append(steps, status.Step{Why: fmt.Sprintf("%s: group %s has %s, and a claim needs it to have none. %s", notClaimed, group, describeMembers(r.Members), why), Command: again})
	case r.Blocked == drain.BlockedInFlight:
		return []status.Step{{Why: "Not all was taken: a FIFO group waits while a consumer holds one of its messages, and a count can be a minute old. Stop every consumer, then run:", Command: again}}
	case r.Blocked == drain.BlockedUnstagedGap:
		wider := flags.Options
		wider.From = drain.Position{}
		return []status.Step{{
			Why:     fmt.Sprintf("%s: group %s stands before records that were not staged, and a claim would skip them. Drain from where it stands:", notClaimed, group),
			Command: rerun(wider),
		}}
	case r.Blocked == drain.BlockedTruncated:
		steps := []status.Step{{Why: "This spill can take no more, since the broker's log is another now. For the rest of the backlog, run the drain with a new --spill."}}
		return append(steps, status.PendingSteps(suggest, r.Ledger)...)
	case r.Blocked == drain.BlockedExpired:
		samePartitions := drain.Options{Topics: flags.Topics, Partitions: flags.Partitions}
		return []status.Step{
			{Why: fmt.Sprintf("Group %s has passed records that have expired at the broker. The application either consumed the unclaimed ones in time, or skipped them, which its log shows as an offset reset. To have them replayed, with repeats at worst, and claim the rest of the backlog:", group),
				Command: rerun(samePartitions, "--if-expired", drain.ExpiredClaim)},
			{Why: "Or, if you know that it consumed them:", Command: rerun(samePartitions, "--if-expired", drain.ExpiredRelease)},
		}
	case r.Blocked != "" && r.Claimed > 0:
		return []status.Step{{Why: fmt.Sprintf("The claim did not last: the offsets of group %s move though it has no members, %s. That consumer and a replay would both deliver the pending records. Stop it, then run:", group, byHand), Command: again}}
	case r.Blocked != "":
		return []status.Step{{Why: fmt.Sprintf("Not claimed: the offsets of group %s move though it has no members, %s. Stop that consumer, then run:", group, byHand), Command: again}}
	case flags.CopyOnly && r.Group != "":
		return []status.Step{{Why: "The group has not been moved. To claim the records, stop the application, then run:", Command: again}}
	}
	steps := status.MissedSteps(suggest, r.Ledger)
	if n := status.Unclaimed(r.Ledger); n > 0 {
		steps = append(steps, suggest.Step(text.Plural(n, "staged record")+text.Verb(n, " is", " are")+" not claimed, and still the application's. To claim all the backlog, with the application stopped:",
			"drain", "--wait", "5m"))
	}
	pending := status.PendingSteps(suggest, r.Ledger)
	if pending == nil {
		return append(steps, status.Step{Why: "Nothing is pending."})
	}
	if r.Group != "" || r.Claimed > 0 {
		pending[0].Why = status.OrderWarning + " " + pending[0].Why
	}
	return append(steps, pending...)
}

func describeMembers(members []source.Member) string {
	var names []string
	static := false
	for _, m := range members {
		if name := text.Safe(strings.TrimSuffix(m.ClientID+" on "+m.Host, " on ")); !slices.Contains(names, name) {
			names = append(names, name)
		}
		static = static || m.InstanceID != ""
	}
	s := text.Plural(int64(len(members)), "live member") + " (" + text.List(names, 4) + ")"
	if static {
		s += ", some static, which stay until their session times out"
	}
	return s
}
