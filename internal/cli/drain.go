package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// drainFlags are those of every command that drains.
type drainFlags struct {
	drain.Options
	// onQueue is no flag: it means that the source is a [source.Queue].
	onQueue                   bool
	fetch                     driver.Fetch
	stopCommand, startCommand string
	dryRun                    bool
}

func position(into *drain.Position) value[drain.Position] {
	return value[drain.Position]{into, "position", drain.ParsePosition, drain.Position.String}
}

func (o *drainFlags) add(f *pflag.FlagSet) {
	f.SortFlags = false
	f.Var(duration(&o.Wait, 0), "wait", "how long to wait for the group's members to leave, once all is staged (with --stop-command, 5m)")
	f.StringVar(&o.stopCommand, "stop-command", "", "a shell `COMMAND` that stops the application; runs once all is staged")
	f.StringVar(&o.startCommand, "start-command", "", "a shell `COMMAND` that starts it again; runs at the end, also after a failure")
	markSecret(f, "stop-command", "start-command")
	f.Var(position(&o.From), "from", "where to start without a committed offset: earliest, an offset, a time, or a duration ago")
	f.StringVar(&o.IfExpired, "if-expired", "", "the `CHOICE` for staged records that the application may have skipped when they expired: claim or release")
	f.StringVar(&o.IfTruncated, "if-truncated", "", "the `CHOICE` for records that a truncation of a Kafka log leaves in doubt: claim or ignore")
	f.Int32SliceVar(&o.Partitions, "partition", nil, "only this `PARTITION`; may repeat")
	addPackFlags(f, &o.Pack, &o.PackTo)
	f.Var(count(&o.WriteBatch, 0), "write-batch", "the most records in one transaction (default 20000)")
	f.Var(size(&o.fetch.MinBytes, broker.DefaultFetch.MinBytes), "fetch-min-bytes", "how much the broker gathers before it answers")
	f.Var(size(&o.fetch.MaxBytes, broker.DefaultFetch.MaxBytes), "fetch-max-bytes", "the most that one fetch asks for; more helps with a distant broker")
	f.Var(duration(&o.fetch.MaxWait, broker.DefaultFetch.MaxWait), "fetch-max-wait", "how long the broker waits for --fetch-min-bytes")
}

func newDrain(a *app) *cobra.Command {
	var flags drainFlags
	cmd := &cobra.Command{
		Use: "drain", GroupID: groupRecover, Args: cobra.NoArgs,
		Short: "Stage a group's backlog in the store, then claim it",
		Long: `Copy the records between the group's offsets and the end of its topics into the store, then
claim them: move the group past them, so that they are Spillway's to deliver.

The copy never joins the group, and is safe while the application runs. The claim needs the
application stopped; otherwise drain exits 3 and leaves the offsets alone. Without -g it makes
a plain copy, which is pending at once. After any interruption, run the same command again.`,
		Example: `  spillway drain -b kafka:9092 -g order-service --dry-run
  spillway drain -b kafka:9092 -g order-service --copy-only
  spillway drain -b kafka:9092 -g order-service --wait 5m
  spillway drain -b kafka:9092 -g order-service --partition 3 --max-records 1 \
    --stop-command 'kubectl scale deploy/orders --replicas=0' \
    --start-command 'kubectl scale deploy/orders --replicas=8'
  spillway drain -b kafka:9092 -g order-service --pack-to s3://backlogs/spillway
  spillway drain -b kafka:9092 -t orders --from 2h --store postgres://db/spillway`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			collectLessOften()
			return runDrain(cmd.Context(), a, &flags)
		},
	}
	f := cmd.Flags()
	f.BoolVar(&flags.dryRun, "dry-run", false, "show what would be staged and claimed, and change nothing")
	f.BoolVar(&flags.CopyOnly, "copy-only", false, "stage, and leave the group where it is; safe while the application runs")
	f.BoolVar(&flags.Follow, "follow", false, "go on staging and claiming until interrupted")
	f.Var(position(&flags.Until), "until", "the first offset or time to leave alone (default: the end as it stands now)")
	f.Var(count(&flags.MaxRecords, 0), "max-records", "only the first so many records")
	f.StringVar(&flags.Missed, "missed", "", "only settle the records that a watch has kept since the application may never read them; the `CHOICE` is claim or release")
	flags.add(f)
	a.settings.addMetrics(f)
	a.settings.addNotices(f)
	return cmd
}

// prepareDrain opens what a drain needs, and completes its options.
func prepareDrain(ctx context.Context, op *opener, out *printer, flags *drainFlags) (*staging.Store, source.Source, error) {
	if err := op.settings.positive("max-records", "write-batch", "fetch-max-bytes"); err != nil {
		return nil, nil, err
	}
	if err := op.settlePackFlags(&flags.Pack, &flags.PackTo); err != nil {
		return nil, nil, err
	}
	st, err := op.openStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	op.fetch = flags.fetch
	src, err := op.openSourceFor(ctx, st)
	if err != nil {
		return nil, nil, err
	}
	_, flags.onQueue = src.(source.Queue)
	claims := op.settings.group != "" || flags.onQueue
	sp, err := op.findSpill(ctx, st, op.settings.spillName())
	if !errors.Is(err, store.ErrNoSpill) && !errors.Is(err, store.ErrWhichSpill) && (op.settings.spill != "" || len(op.settings.topics) == 0) {
		claims = claims || err != nil || sp.Group != "" // A spill that could not be read may have a group.
	}
	layout, err := op.settleLayout(ctx, st, flags)
	if err != nil {
		return nil, nil, err
	}
	if claims && !flags.CopyOnly {
		if err := op.checkStoreLasts(ctx, st); err != nil && flags.dryRun {
			out.notify("Without --dry-run this would be refused: " + err.Error() + ".")
		} else if err != nil {
			return nil, nil, err
		}
		if err := op.warnIfPacksMayNotLast(ctx, st, layout.PackTo); err != nil {
			return nil, nil, err
		}
	}
	flags.Spill, flags.Group, flags.Topics, flags.Notify = op.settings.spill, op.settings.group, op.settings.topics, out.notify
	flags.Stop, flags.Start = hook(out, "--stop-command", flags.stopCommand), hook(out, "--start-command", flags.startCommand)
	return st, src, nil
}

func runDrain(ctx context.Context, a *app, flags *drainFlags) error {
	op, out := a.open, a.out
	st, src, err := prepareDrain(ctx, op, out, flags)
	if err != nil {
		return err
	}
	if flags.dryRun {
		return previewDrain(ctx, out, src, st, flags.Options)
	}
	flags.Progress = out.progressAs("Draining")
	a.notices.Describe(func(w *notify.Work) { w.Endless = flags.Follow })
	a.noticeDrain(ctx, st, flags, &flags.Options)
	began := time.Now()
	result, err := drain.Run(ctx, src, st, flags.Options)
	a.drainEnded(result, flags, err)
	stopped := errors.Is(err, context.Canceled)
	if result.Spill == "" || err != nil && !stopped && result.Claimed == 0 && len(result.Gaps) == 0 {
		return err
	}
	took := time.Since(began)
	_, _ = op.findSpill(context.WithoutCancel(ctx), st, result.Spill) // Only to learn whether suggestions must name the spill.
	suggest := op.suggester(result.Spill)
	steps := drainSteps(suggest, result, flags, func(o drain.Options, more ...string) string { return sameDrain(suggest, o, more...) })
	if stopped {
		steps = []status.Step{{Why: "Stopped, with progress saved. To go on, run the same command again."}}
	}
	errPrint := out.print(struct {
		drain.Result
		Store string        `json:"store"`
		Next  []status.Step `json:"next"`
	}{result, st.Location(), steps}, func(w io.Writer) {
		if flags.Missed != "" {
			writeMissed(w, result, st.Location())
		} else {
			writeDrain(w, result, st.Location(), took)
		}
		writeSteps(w, steps)
	})
	return cmp.Or(err, errPrint, actIf(result.Blocked != "" || len(result.Lost)+len(result.Gaps) > 0 || result.Awaiting() > 0 && !flags.CopyOnly && flags.Missed == ""))
}

func writeDrain(w io.Writer, r drain.Result, location string, took time.Duration) {
	noun := lo.Ternary(r.Added == r.Staged, "record", "new record")
	line := fmt.Sprintf("Staged %s of %s in %s.", text.Plural(r.Added, noun), text.Safe(text.List(r.Topics, 4)), text.Duration(took))
	switch {
	case r.Claimed == 0:
	case !claimConfirmed(r) || r.Group != "" && len(r.Moves)+len(r.Counts) == 0:
		line += fmt.Sprintf(" Claimed %s.", text.Count(r.Claimed))
	case r.Group == "":
		line += fmt.Sprintf(" Claimed %s: the queue no longer holds them.", text.Count(r.Claimed))
	default:
		line += fmt.Sprintf(" Claimed %s: group %s has moved past them.", text.Count(r.Claimed), text.Safe(r.Group))
	}
	if r.Released > 0 {
		line += fmt.Sprintf(" The application had consumed %s meanwhile, which will not be replayed.", text.Count(r.Released))
	}
	say(w, "%s", line)
	fmt.Fprintf(w, "\nSpill %s, in %s%s\n", r.Spill, location, asPacks(r.Ledger))
	writeLedger(w, r.Ledger)
	writeDoubts(w, r)
}

// writeMissed is writeDrain for --missed.
func writeMissed(w io.Writer, r drain.Result, location string) {
	switch {
	case r.Claimed > 0:
		say(w, "Claimed %s that the application may have missed. Group %s has not been moved.", text.Plural(r.Claimed, "record"), text.Safe(r.Group))
	case r.Released > 0:
		say(w, "Gave up %s that the application may have missed.", text.Plural(r.Released, "record"))
	default:
		say(w, "Nothing changed: the spill holds no unclaimed record that the application has missed.")
	}
	fmt.Fprintf(w, "\nSpill %s, in %s%s\n", r.Spill, location, asPacks(r.Ledger))
	writeLedger(w, r.Ledger)
}

// claimConfirmed reports whether the broker's counts confirm the claim. A log has no counts, since its offsets are read back.
func claimConfirmed(r drain.Result) bool {
	for _, c := range r.Counts {
		if c.Verdict != drain.CountsAgree && (r.Group == "" || c.After == nil || *c.After > 0) {
			return false
		}
	}
	return r.Group != "" || len(r.Counts) > 0
}

// writeDoubts says what may be lost, and where the broker's counts do not confirm a drain. A count that shows a loss is already among the gaps.
func writeDoubts(w io.Writer, r drain.Result) {
	for _, gap := range r.Gaps {
		paragraph(w, "MAY BE LOST: %s", gap)
	}
	for _, c := range r.Counts {
		if c.Detail != "" && c.Verdict != drain.CountsMissing {
			paragraph(w, "%s", c.Detail)
		}
	}
}
