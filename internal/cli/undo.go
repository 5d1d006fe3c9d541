package cli

import (
	"context"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

func newUndo(a *app) *cobra.Command {
	var opts drain.UndoOptions
	var yes bool
	cmd := &cobra.Command{
		Use: "undo", GroupID: groupAfter, Args: cobra.NoArgs, Annotations: traits{wholeSpill: ""},
		Short: "Give undelivered records back to the group",
		Long: `Move the group back to the lowest undelivered record of each partition, then release the pending,
forwarded, held, dead and degraded records: they are the application's again.

The application, and every drain and replay of the spill, must be stopped. A group has one offset
for each partition, so the application also sees whatever was delivered after that record: undo
counts those first, and any at all takes --force. It refuses if the broker no longer has a record.
It is impossible for a queue. After any interruption, run the same command again.`,
		Example: `  spillway undo --dry-run
  spillway undo --yes`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runUndo(cmd.Context(), a.open, a.out, opts, yes) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&opts.DryRun, "dry-run", false, "show what would be given back, and change nothing")
	f.BoolVar(&yes, "yes", false, "do not ask first")
	f.BoolVar(&opts.Force, "force", false, "go ahead though the application will see records twice")
	f.Int32SliceVar(&opts.Partitions, "partition", nil, "only this `PARTITION`; may repeat")
	return cmd
}

func runUndo(ctx context.Context, op *opener, out *printer, opts drain.UndoOptions, yes bool) error {
	st, sp, err := op.openSpill(ctx)
	if err != nil {
		return err
	}
	var src source.Source
	if sp.Imported == "" {
		if src, err = op.openSource(ctx, sp); err != nil {
			return err
		}
	}
	opts.Spill, opts.Progress, opts.Notify = sp.Name, out.progressAs("Checking"), out.notify
	opts.Confirm = func(r drain.UndoResult) error {
		if !yes {
			out.meter.Close()
			writeUndo(out.stderr, r)
			fmt.Fprintln(out.stderr)
		}
		return out.confirm(ctx, "Move group "+text.Safe(r.Group)+" back?", yes)
	}
	result, err := drain.Undo(ctx, src, st, opts)
	if err != nil {
		return err
	}
	steps, total := []status.Step{undoStep(op.suggester(result.Spill), result, opts)}, result.Total()
	err = out.print(struct {
		drain.UndoResult
		Undelivered int64         `json:"undelivered"`
		Twice       int64         `json:"twice"`
		DryRun      bool          `json:"dry_run"`
		Next        []status.Step `json:"next"`
	}{result, total.Undelivered, total.Twice, opts.DryRun, steps}, func(w io.Writer) {
		if len(result.Partitions) > 0 {
			writeUndo(w, result)
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "Spill %s, in %s\n", result.Spill, st.Location())
		writeLedger(w, result.Ledger)
		writeSteps(w, steps)
	})
	switch {
	case err != nil || opts.DryRun || result.Blocked == "":
		return err
	case result.Blocked == drain.BlockedRepeats:
		return errkind.Usage("nothing was changed, since the application would see up to %s twice. To accept that, add --force", text.Plural(total.Twice, "record"))
	}
	return errAct
}

func writeUndo(w io.Writer, r drain.UndoResult) {
	total, gave, will := r.Total(), "Would give", "would"
	if r.Undone {
		gave, will = "Gave", "will"
	}
	line := fmt.Sprintf("%s %s back to group %s. The application %s see ", gave, text.Plural(total.Undelivered, "undelivered record"), text.Safe(r.Group), will)
	if total.Twice == 0 {
		line += "none twice."
	} else {
		line += "up to " + text.Plural(total.Twice, "record") + " twice."
	}
	if r.ToGroup != "" {
		line += " That counts what is forwarded to group " + text.Safe(r.ToGroup) + ", whose consumers must stay stopped: their topics keep those records."
	}
	if total.Dropped > 0 {
		line += fmt.Sprintf(" It %s also see %s that %s filtered, superseded or discarded.", will, text.Count(total.Dropped), text.Verb(total.Dropped, "was", "were"))
	}
	say(w, "%s", line)
	fmt.Fprintln(w)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "PARTITION\tOFFSET BEFORE\tAFTER\tUNDELIVERED\tTWICE\tGONE\t")
	for _, p := range r.Partitions {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t\n", text.Safe(p.String()), offsetText(p.Before), offsetText(p.After),
			text.Count(p.Undelivered), text.Count(p.Twice), text.Count(p.Gone))
	}
	_ = table.Flush() // As with every other line, a reader that has gone away is no error.
}

func undoStep(suggest status.Suggester, r drain.UndoResult, opts drain.UndoOptions) status.Step {
	again := append([]string{"undo"}, partitionFlags(opts.Partitions)...)
	if opts.Force || r.Blocked == drain.BlockedRepeats {
		again = append(again, "--force")
	}
	group := text.Safe(r.Group)
	switch r.Blocked {
	case drain.BlockedRunning:
		return suggest.Step("Not undone: a drain or a replay of this spill is running, and a paused one counts. See which, and end it:", "status")
	case drain.BlockedOpenIntent:
		return suggest.Step("Not undone: a claim was cut short, and may or may not have been made. Settle it first:", "drain")
	case drain.BlockedGone:
		return suggest.Step(fmt.Sprintf("Not undone: the broker no longer has %s of these records, so the store holds the only copy. Give the other partitions back with --partition, or deliver them:", text.Count(r.Total().Gone)),
			"replay", "--to", "URL")
	case drain.BlockedLiveMembers:
		return suggest.Step(fmt.Sprintf("Not undone: group %s has %s. Stop the application, then run:", group, describeMembers(r.Members)), again...)
	case drain.BlockedForwarding:
		return suggest.Step(fmt.Sprintf("Not undone: group %s has %s, who would handle the forwarded records beside the application. Stop them, then run:", text.Safe(r.ToGroup), describeMembers(r.Members)), again...)
	case drain.BlockedGroupMoved:
		return suggest.Step(fmt.Sprintf("Not undone: the offsets of group %s moved meanwhile. Stop whatever consumes in its name, then run:", group), again...)
	case drain.BlockedRepeats:
		return suggest.Step("Not undone. If the application can take those repeats, run:", again...)
	}
	switch {
	case len(r.Partitions) == 0:
		return status.Step{Why: "No record is undelivered, so there is nothing to give back."}
	case opts.DryRun:
		return suggest.Step("Nothing was changed. To do it:", again...)
	}
	return status.Step{Why: "Start the application: it goes on from these offsets. Keep the spill until it has consumed them, in case they expire first."}
}
