package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

func newVerify(a *app) *cobra.Command {
	var storeOnly bool
	var opts drain.VerifyOptions
	cmd := &cobra.Command{
		Use: "verify", GroupID: groupAfter, Args: cobra.NoArgs,
		Short: "Compare the store with the broker, record by record",
		Long: `Read every staged range from the broker again, and compare each record with the store's, byte for
byte. Check that the ledger, the states and the rows add up. Name each missing, altered or extra
record and each damaged pack, and exit 1 if there is one.

It may run beside a drain or a replay. It says what it could not compare: records that have expired,
been compacted away or been lost to a truncation of the log, and all that came from a queue.

It changes nothing without --repair, which reads damaged and missing records from the broker again.
That leaves states, dead letters and all that can be read as they are. With --set-aside, the pending
and held records that it cannot restore become dead letters, so that the rest can be delivered.`,
		Example: `  spillway verify
  spillway verify --repair
  spillway verify --store postgres://db/spillway --spill order-service --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runVerify(cmd.Context(), a.open, a.out, opts, storeOnly)
		},
	}
	cmd.Flags().BoolVar(&storeOnly, "store-only", false, "check only the store against itself, without the broker")
	cmd.Flags().BoolVar(&opts.Repair, "repair", false, "read damaged and missing records from the broker again, and store them")
	cmd.Flags().BoolVar(&opts.SetAside, "set-aside", false, "repair, and go on without the records that cannot be restored; later records of their keys do not wait")
	return cmd
}

func runVerify(ctx context.Context, op *opener, out *printer, opts drain.VerifyOptions, storeOnly bool) error {
	if storeOnly && opts.Repair && !opts.SetAside {
		return errkind.Usage("--repair reads from the broker, which --store-only leaves out: give only one, or add --set-aside to go on without the damaged records")
	}
	st, sp, err := op.openSpill(ctx)
	if err != nil {
		return err
	}
	var src source.Source
	if !storeOnly && sp.Imported == "" {
		if src, err = op.openSource(ctx, sp); err != nil {
			return err
		}
	}
	opts.Spill, opts.Progress, opts.Notify = sp.Name, out.progressAs("Verifying"), out.notify
	result, err := drain.Verify(ctx, src, st, opts)
	if err != nil {
		return err
	}
	noLog := "a queue forgets what it has handed over, so that is impossible"
	if storeOnly {
		noLog = "--store-only leaves the broker out"
	} else if sp.Imported != "" {
		noLog = "they were imported, not drained"
	} else if sp.Group != "" {
		noLog = "Spillway drains this kind of broker as a queue, and cannot read it again"
	}
	suggest := op.suggester(result.Spill)
	steps := append(repairSteps(suggest, result, storeOnly && sp.Imported == ""), truncationSteps(suggest, result, sp.Group)...)
	if err := out.print(struct {
		drain.VerifyResult
		OK   bool          `json:"ok"`
		Next []status.Step `json:"next,omitempty"`
	}{result, result.FaultCount == 0, steps}, func(w io.Writer) {
		writeRepair(w, result)
		writeVerify(w, result, noLog)
		fmt.Fprintf(w, "\nSpill %s, in %s\n", result.Spill, st.Location())
		writeLedger(w, result.Ledger)
		writeSteps(w, steps)
	}); err != nil || result.FaultCount == 0 {
		return err
	}
	return errReported
}

func writeVerify(w io.Writer, r drain.VerifyResult, noLog string) {
	shown := int64(100)
	if r.Unreadable.Records > 0 { // Their sum follows.
		shown = 20
	}
	matched := fmt.Sprintf("%s of %s %s the broker's, byte for byte", text.Count(r.Matched), text.Plural(r.Staged, "staged record"), text.Verb(r.Matched, "is", "are"))
	switch {
	case r.FaultCount > 0:
		say(w, "FAILED, with %s. %s.", text.Plural(r.FaultCount, "fault"), matched)
		fmt.Fprintln(w)
	case r.Matched == 0:
		say(w, "The ledger adds up. No record was compared with the broker.")
	default:
		say(w, "Verified: %s, and the ledger adds up.", matched)
	}
	for _, f := range r.Faults[:min(int(shown), len(r.Faults))] {
		id := text.Safe(f.ID)
		if f.State != "" {
			id += " (" + string(f.State) + ")"
		}
		if f.Unreadable != nil {
			fmt.Fprintf(w, "  %-8s pack %s: %s\n             %s\n", f.Kind, id, text.Safe(f.Detail), describeUnreadable(*f.Unreadable))
			continue
		}
		fmt.Fprintf(w, "  %-8s %s: %s\n", f.Kind, id, f.Detail)
	}
	if more := r.FaultCount - shown; more > 0 {
		fmt.Fprintf(w, "  and %s more; --json names up to 1,000 for each partition\n", text.Count(more))
	}
	if r.Unreadable.Records > 0 {
		paragraph(w, "Cannot be read from the store: %s.", describeUnreadable(r.Unreadable))
	}
	for _, reason := range []struct{ name, why string }{
		{"expired", "they have expired at the broker"},
		{"compacted", "the broker has no record at their offsets, as after compaction"},
		{"replaced", "their topic was deleted, truncated or created again, or this is another cluster"},
		{"pruned", "they were settled, and the store has deleted them"},
		{"no_log", noLog},
	} {
		var records int64
		var where []string
		for _, u := range r.Unchecked {
			if u.Reason == reason.name {
				records, where = records+u.Records, append(where, u.String())
			}
		}
		if records > 0 {
			paragraph(w, "Not compared with the broker: %s of %s: %s.", text.Plural(records, "record"), text.Safe(text.List(where, 4)), reason.why)
		}
	}
	if len(r.Unmeasured) > 0 {
		where := showEach(r.Unmeasured, spillway.Partition.String)
		paragraph(w, "Not checked: the lengths of those records in %s. The spill changed meanwhile, or an earlier release pruned it and only estimated the bytes, which the next relay puts right.", text.Safe(text.List(where, 4)))
	}
	onlyCopy := slices.ContainsFunc(r.Unchecked, func(u drain.Unchecked) bool { return u.Reason != "pruned" && u.Reason != "no_log" })
	switch {
	case r.FaultCount == 0:
	case r.Unreadable.Records > 0 && !slices.ContainsFunc(r.Faults, func(f drain.Fault) bool { return f.Unreadable == nil && (f.Kind != "missing" || f.State == "") }):
		// A replay delivers none of these, and the next steps deal with them.
	case onlyCopy:
		paragraph(w, "Do not purge this spill: it holds the only copy of the records that the broker has lost. A replay would deliver the faults too, so first restore the store from a backup if there is one. What the broker still has can be copied into a new spill with drain --spill NAME --from OFFSET.")
	default:
		paragraph(w, "Do not replay or purge this spill as it is. While the broker has the records, give them back with undo, or copy them into a new spill with drain --spill NAME --from OFFSET.")
	}
}

// truncationSteps says what to do about records that only the store has, and about those that took their offsets.
func truncationSteps(suggest status.Suggester, r drain.VerifyResult, group string) []status.Step {
	if len(r.Truncations) == 0 {
		return nil
	}
	var where []string
	var undelivered, unclaimed int64
	for _, t := range r.Truncations {
		where = append(where, fmt.Sprintf("%s at offset %d", t.Partition, t.Offset))
		undelivered, unclaimed = undelivered+t.Undelivered, unclaimed+t.Unclaimed
	}
	steps := []status.Step{{Why: fmt.Sprintf("The broker's log was truncated (%s), as by an unclean leader election. The store holds the only copy of what it staged from there on.", text.Safe(text.List(where, 10)))}}
	if unclaimed > 0 {
		steps = append(steps, suggest.Step(fmt.Sprintf("The application can no longer read %s there, and a purge would lose them. To make them pending:", text.Plural(unclaimed, "unclaimed record")),
			"drain", "--if-truncated", drain.TruncatedClaim))
	}
	if undelivered > 0 {
		steps = append(steps, suggest.Step(fmt.Sprintf("Undo cannot give back %s there. To deliver them:", text.Plural(undelivered, "undelivered record")), "replay", "--to", "URL"))
	}
	if group != "" {
		steps = append(steps, status.Step{Why: fmt.Sprintf("What was written at those offsets since is not staged. A consumer goes back to it only if its client and the group's offset have leader epochs. "+
			"Otherwise, where group %s stands past the truncation, move it back there before the application starts.", text.Safe(group))})
	}
	return steps
}
