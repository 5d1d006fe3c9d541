package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

func newDLQAdd(a *app) *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "add ID...",
		Short: "Set pending or held records aside as dead letters",
		Long: `Make dead letters of records that must not be sent, such as one that keeps timing out. A running
replay notices, but a call that it has already begun may still land. Like any dead letter, each
holds the later records of its key. If an ID is neither pending nor held, nothing is changed.`,
		Example: `  spillway dlq add orders:3:1042 --reason "hangs the inventory service"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseIDs(args)
			if err != nil {
				return err
			}
			if len(ids) == 0 {
				return errkind.Usage("give the IDs of the records to set aside, such as orders:3:1042. spillway status names those that keep failing")
			}
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			result, err := d.Add(cmd.Context(), ids, reason)
			return a.reportChange(cmd.Context(), d, added, result, err)
		},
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
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := which.parse(args); err != nil {
				return err
			}
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			result, err := d.Discard(cmd.Context(), which.Selection, reason, append(a.changeOptions("Discarding", which), dlq.Rate(rate))...)
			return a.reportChange(cmd.Context(), d, discarded, result, err)
		},
	}
	which.add(cmd.Flags())
	cmd.Flags().StringVar(&reason, "reason", "", "why, as `TEXT` for the dead letters and the audit trail")
	cmd.Flags().Var(perSecond(&rate), "rate", "the most dead letters a second, so that a running replay gets what they hold by degrees")
	a.settings.schemas.add(cmd.Flags())
	return cmd
}

func (a *app) changeOptions(verb string, which selection) []dlq.Option {
	if which.dryRun {
		return []dlq.Option{dlq.DryRun(), dlq.Progress(a.out.counting("Counting"))}
	}
	return []dlq.Option{dlq.Progress(a.out.counting(verb))}
}

// deed is what a command does to dead letters, as a dry run and a real one say it.
type deed struct{ would, did string }

var (
	added     = deed{"Would add", "Added"}
	redrove   = deed{"Would redrive", "Redrove"}
	discarded = deed{"Would discard", "Discarded"}
)

func (d deed) line(r dlq.Result) string {
	line := d.did
	if r.DryRun {
		line = d.would
	}
	line += " " + text.Plural(r.Letters, "dead letter")
	if r.Corrected > 0 {
		line += ", " + text.Count(r.Corrected) + " with a corrected value"
	}
	if r.Freed > 0 {
		line += ", which frees " + text.Plural(r.Freed, "held record")
	}
	return line + "."
}

func leftOut(r dlq.Result) []status.Step {
	steps := append(skippedSteps(r.Skipped), leftOutSteps(r.Uncorrected, "that cannot be corrected")...)
	if r.Newer > 0 {
		steps = append(steps, status.Step{Why: "Left out " + text.Plural(r.Newer, "dead letter") + " that died after the count."})
	}
	return steps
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
func (a *app) reportChange(ctx context.Context, d desk, did deed, result dlq.Result, err error) error {
	if errors.Is(err, dlq.ErrNoField) {
		return errkind.Usage("%v", err)
	}
	if err != nil {
		if result.Letters > 0 && !result.DryRun {
			a.out.notify(did.line(result) + " Then it stopped: run the same command again for the rest.")
		}
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	ledger, errLedger := d.store.Ledger(ctx, d.spill.Name)
	snap, errSnap := d.spill.Snapshot(ctx)
	if err := cmp.Or(errLedger, errSnap); err != nil {
		a.out.notify(did.line(result))
		return err
	}
	steps := leftOut(result)
	if n := ledger.States[spillway.Pending]; n > 0 && len(snap.Live(store.Replayer)) > 0 {
		steps = append(steps, status.Step{Why: "A replay is running. To follow it:", Command: a.open.suggester(ledger.Spill).Command("status", "--watch")})
	} else if n > 0 {
		steps = append(steps, status.PendingStep(a.open.suggester(ledger.Spill), ledger))
	}
	out := struct {
		staging.Ledger
		Change dlq.Result    `json:"change"`
		Next   []status.Step `json:"next"`
	}{ledger, result, append(steps, status.RestSteps(a.open.suggester(ledger.Spill), ledger)...)}
	if result.DryRun {
		out.Next = append(leftOut(result), status.Step{Why: "Nothing was changed, because of --dry-run."})
		if result.Letters > 0 {
			out.Next = append(out.Next, status.Step{Why: "To change these and none that dies meanwhile, run it with this in the place of --dry-run: --as-of " + result.AsOf})
		}
	}
	err = a.out.print(out, func(w io.Writer) {
		if result.Letters+result.Uncorrected.Count == 0 {
			fmt.Fprintln(w, "Found no such dead letters, and changed nothing.")
		} else {
			fmt.Fprintln(w, did.line(result))
		}
		if result.DryRun {
			writeSamples(w, result)
		} else {
			fmt.Fprintf(w, "\nSpill %s\n", ledger.Spill)
			writeLedger(w, ledger)
		}
		writeSteps(w, out.Next)
	})
	if err == nil && result.Uncorrected.Count > 0 && !result.DryRun {
		return errAct
	}
	return err
}
