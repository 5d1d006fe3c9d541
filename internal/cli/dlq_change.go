package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/report"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
)

func newDLQAdd(a *app) *cobra.Command {
	var ids []spillway.ID
	var reason string
	cmd := &cobra.Command{
		Use:   "add ID...",
		Short: "Set pending or held records aside as dead letters",
		Long: `Make dead letters of records that must not be sent, such as one that keeps timing out. A running
replay notices, but a call that it has already begun may still land. Like any dead letter, each
holds the later records of its key. If an ID is neither pending nor held, nothing is changed.`,
		Example: `  spillway dlq add orders:3:1042 --reason "hangs the inventory service"`,
		RunE: onDesk(a.open, func(args []string) (err error) {
			if ids, err = parseIDs(args); err == nil && len(ids) == 0 {
				return errors.New("give the IDs of the records to set aside, such as orders:3:1042. spillway status names those that keep failing")
			}
			return err
		}, func(ctx context.Context, d desk) error {
			result, err := d.Add(ctx, ids, reason)
			return d.reportChange(ctx, added, result, err)
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why, as `TEXT` for the dead letter and the audit trail")
	return cmd
}

func newDLQDiscard(a *app) *cobra.Command {
	var which selection
	var reason string
	var rate float64
	cmd := &cobra.Command{
		Use: "discard [ID...]", Annotations: traits{wholeSpill: "--where"},
		Short: "Give up on dead letters, and free the records that they hold",
		Long: `Give up on dead letters: they are never delivered, and cannot be redriven. The records that they
hold become pending. Their bytes stay in the store, where dlq show finds them. If an ID is not a
dead letter, nothing is changed. Letters that die after it has begun are left alone. Try it with
--dry-run first, which gives the --as-of that keeps it to the letters that were counted.`,
		Example: `  spillway dlq discard orders:3:1042 --reason "a test order"
  spillway dlq discard --cause 3f9a1c07be52 --reason "cancelled by the customer" --dry-run`,
		RunE: onDesk(a.open, which.parse, func(ctx context.Context, d desk) error {
			result, err := d.Discard(ctx, which.Selection, reason, append(which.options(d.out, "Discarding"), dlq.Rate(rate), dlq.WithOutlook(nil))...)
			return d.reportChange(ctx, discarded, result, err)
		}),
	}
	which.add(cmd.Flags())
	cmd.Flags().StringVar(&reason, "reason", "", "why, as `TEXT` for the dead letters and the audit trail")
	cmd.Flags().Var(perSecond(&rate), "rate", "the most dead letters a second, so that a running replay gets what they hold by degrees")
	a.settings.schemas.add(cmd.Flags())
	return cmd
}

// changeVerb is what a command does to dead letters, as a dry run and a real one say it.
type changeVerb struct{ would, did string }

var (
	added     = changeVerb{"Would add", "Added"}
	redrove   = changeVerb{"Would redrive", "Redrove"}
	discarded = changeVerb{"Would discard", "Discarded"}
)

func (v changeVerb) line(r dlq.Result) string {
	line := lo.Ternary(r.DryRun, v.would, v.did) + " " + text.Plural(r.Letters, "dead letter")
	if r.Corrected > 0 {
		line += ", " + text.Count(r.Corrected) + " with a corrected value"
	}
	if r.Freed > 0 {
		line += ", which frees " + text.Plural(r.Freed, "held record")
	}
	return line + "."
}

func writeSamples(w io.Writer, r dlq.Result) {
	for _, s := range r.Samples {
		fmt.Fprintf(w, "  %s\n", text.Safe(s.ID.String()))
		if s.Before+s.After != "" {
			fmt.Fprintf(w, "    before  %s\n    after   %s\n", s.Before, s.After)
		}
	}
	if more := r.Letters - int64(len(r.Samples)); more > 0 {
		fmt.Fprintf(w, "  and %s more\n", text.Count(more))
	}
}

// reportChange prints what a command did to dead letters, also where it failed part of the way.
func (d desk) reportChange(ctx context.Context, did changeVerb, result dlq.Result, err error) error {
	if errors.Is(err, dlq.ErrNoField) {
		return errkind.Usage("%v", err)
	}
	if err != nil {
		if result.Letters > 0 && !result.DryRun {
			d.out.notify(did.line(result) + " Then it stopped: run the same command again for the rest.")
		}
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	change, err := status.ReadChange(ctx, d.store, d.spill, d.suggest, result)
	if err != nil {
		d.out.notify(did.line(result))
		return err
	}
	left := result.Uncorrected.Count + result.Unsendable.Count
	err = d.out.print(change, func(w io.Writer) {
		if result.Letters+left == 0 {
			fmt.Fprintln(w, "Found no such dead letters, and changed nothing.")
			if result.Resolved != nil {
				fmt.Fprintln(w, strings.Join(report.WhyUnchanged(ctx, d.spill, result), " "))
			}
		} else {
			fmt.Fprintln(w, did.line(result))
		}
		if result.DryRun {
			writeSamples(w, result)
		} else {
			fmt.Fprintf(w, "\nSpill %s\n", change.Spill)
			writeLedger(w, change.Ledger)
		}
		writeSteps(w, change.Next)
	})
	return cmp.Or(err, actIf(left > 0 && !result.DryRun))
}
