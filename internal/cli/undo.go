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
		Use: "undo", GroupID: groupAfter, Args: cobra.NoArgs,
		Short: "Give undelivered records back to the group",
		Long: `Move the group back to the lowest undelivered record of each partition, then release the pending,
held, dead and degraded records: they are the application's again.

The application, and every drain and replay of the spill, must be stopped. A group has one offset
for each partition, so the application also sees whatever was delivered after that record: undo
counts those first, and any at all takes --force. It refuses if the broker no longer has a record.
It is impossible for a queue. After any interruption, run the same command again.`,
		Example: `  spillway undo --dry-run
  spillway undo --yes`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.undo(cmd.Context(), opts, yes) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&opts.DryRun, "dry-run", false, "show what would be given back, and change nothing")
	f.BoolVar(&yes, "yes", false, "do not ask first")
	f.BoolVar(&opts.Force, "force", false, "go ahead though the application will see records twice")
	f.Int32SliceVar(&opts.Partitions, "partition", nil, "only this `PARTITION`; may repeat")
	return cmd
}

func (a *app) undo(ctx context.Context, opts drain.UndoOptions, yes bool) error {
	st, sp, err := a.open.openSpill(ctx)
	if err != nil {
		return err
	}
	var src source.Source
	if sp.Imported == "" {
		if src, err = a.open.openSource(ctx, sp, fetchFlags{}); err != nil {
			return err
		}
	}
	opts.Spill, opts.Progress, opts.Notify = sp.Name, a.out.progressAs("Checking"), a.out.notify
	opts.Confirm = func(r drain.UndoResult) error {
		if !yes {
			a.out.meter.Close()
			writeUndo(a.out.stderr, r)
			fmt.Fprintln(a.out.stderr)
		}
		return a.out.confirm(ctx, "Move group "+text.Safe(r.Group)+" back?", yes)
	}
	result, err := drain.Undo(ctx, src, st, opts)
	if err != nil {
		return err
	}
	steps, total := a.undoSteps(result, opts), result.Total()
	err = a.out.print(struct {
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
	if total.Dropped > 0 {
		line += fmt.Sprintf(" It %s also see %s that %s filtered, superseded or discarded.", will, text.Count(total.Dropped), verb(total.Dropped, "was", "were"))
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

func (a *app) undoSteps(r drain.UndoResult, opts drain.UndoOptions) []status.Step {
	words := append([]string{"undo"}, partitionFlags(opts.Partitions)...)
	if opts.Force || r.Blocked == drain.BlockedRepeats {
		words = append(words, "--force")
	}
	again, group := a.open.suggester(r.Spill).Command(words...), text.Safe(r.Group)
	switch r.Blocked {
	case drain.BlockedRunning:
		return []status.Step{{Why: "Not undone: a drain or a replay of this spill is running, and a paused one counts. See which, and end it:", Command: a.open.suggester(r.Spill).Command("status")}}
	case drain.BlockedOpenIntent:
		return []status.Step{{Why: "Not undone: a claim was cut short, and may or may not have been made. Settle it first:", Command: a.open.suggester(r.Spill).Command("drain")}}
	case drain.BlockedGone:
		return []status.Step{{
			Why:     fmt.Sprintf("Not undone: the broker no longer has %s of these records, so the store holds the only copy. Give the other partitions back with --partition, or deliver them:", text.Count(r.Total().Gone)),
			Command: a.open.suggester(r.Spill).Command("replay", "--to", "URL"),
		}}
	case drain.BlockedLiveMembers:
		return []status.Step{{Why: fmt.Sprintf("Not undone: group %s has %s. Stop the application, then run:", group, describeMembers(r.Members)), Command: again}}
	case drain.BlockedGroupMoved:
		return []status.Step{{Why: fmt.Sprintf("Not undone: the offsets of group %s moved meanwhile. Stop whatever consumes in its name, then run:", group), Command: again}}
	case drain.BlockedRepeats:
		return []status.Step{{Why: "Not undone. If the application can take those repeats, run:", Command: again}}
	}
	switch {
	case len(r.Partitions) == 0:
		return []status.Step{{Why: "No record is undelivered, so there is nothing to give back."}}
	case opts.DryRun:
		return []status.Step{{Why: "Nothing was changed. To do it:", Command: again}}
	}
	return []status.Step{{Why: "Start the application: it goes on from these offsets. Keep the spill until it has consumed them, in case they expire first."}}
}
