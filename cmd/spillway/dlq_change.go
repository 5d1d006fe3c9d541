package main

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
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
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
				return usage("give the IDs of the records to set aside, such as orders:3:1042. spillway status names those that keep failing")
			}
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			result, err := d.Add(cmd.Context(), ids, reason)
			return a.reportChange(cmd.Context(), d, "Added", result, err)
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why, as `TEXT` for the dead letter and the audit trail")
	return cmd
}

func newDLQDiscard(a *app) *cobra.Command {
	var which selection
	var reason string
	cmd := &cobra.Command{
		Use:   "discard [ID...]",
		Short: "Give up on dead letters, and free the records that they hold",
		Long: `Give up on dead letters: they are never delivered, and cannot be redriven. The records that they
hold become pending. Their bytes stay in the store, where dlq show finds them. If an ID is not a
dead letter, nothing is changed. Try an expression with dlq list --where first.`,
		Example: `  spillway dlq discard orders:3:1042 --reason "a test order"
  spillway dlq discard --where 'error contains "410"'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := which.parse(args); err != nil {
				return err
			}
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			result, err := d.Discard(cmd.Context(), which.Selection, reason)
			return a.reportChange(cmd.Context(), d, "Discarded", result, err)
		},
	}
	which.add(cmd.Flags())
	cmd.Flags().StringVar(&reason, "reason", "", "why, as `TEXT` for the dead letters and the audit trail")
	return cmd
}

func newDLQRedrive(a *app) *cobra.Command {
	var which selection
	var flags replayFlags
	cmd := &cobra.Command{
		Use:   "redrive [ID...]",
		Short: "Try dead letters again, with the records that they hold",
		Long: `Make dead letters, and the records that they hold, pending for a running replay or the next one.
With --to, deliver them now, in order, with the other pending records of their keys and no more;
the flags after --to are replay's. If an ID is not a dead letter, nothing is changed.

A record that dies again is still one dead letter, with a longer history.`,
		Example: `  spillway dlq redrive --all --to http://inventory/orders
  spillway dlq redrive orders:3:1042 orders:5:77
  spillway dlq redrive --where 'class == "failed"' --to http://inventory/orders --rate 50`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := which.parse(args); err != nil {
				return err
			}
			for name := range a.typed {
				if !a.given("to") && name != "all" && name != "where" && cmd.InheritedFlags().Lookup(name) == nil {
					return usage("--%s needs --to. Without it, a redrive only makes the dead letters pending", name)
				}
			}
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			if a.given("to") {
				return a.redriveNow(cmd.Context(), d, which.Selection, &flags)
			}
			result, err := d.Redrive(cmd.Context(), which.Selection)
			return a.reportChange(cmd.Context(), d, "Redrove", result, err)
		},
	}
	which.add(cmd.Flags())
	flags.add(a, cmd.Flags())
	return cmd
}

func (a *app) redriveNow(ctx context.Context, d desk, which dlq.Selection, flags *replayFlags) error {
	to, err := a.prepareReplay(d.spill, flags)
	if err != nil {
		return err
	}
	if err := replay.Check(ctx, d.store, to, flags.Options); err != nil {
		return err
	}
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if live := snap.Live(store.Replayer); len(live) > 0 {
		return usage("a replay of spill %s is running (%s), and would send these records to its own target. Leave out --to to let it do so, or stop it first",
			d.spill.Name, live[0].Process)
	}
	result, err := d.Redrive(ctx, which)
	if err != nil || result.Letters == 0 { // A replay of no redrive would send all that is pending.
		return a.reportChange(ctx, d, "Redrove", result, err)
	}
	a.notify(changed("Redrove", result))
	for _, s := range skippedSteps(result.Skipped) {
		a.notify(s.Why)
	}
	flags.Redrive, flags.redriven = result.Event, &result
	if err = a.replay(ctx, d.store, d.spill, to, flags); err != nil && !errors.Is(err, errAct) {
		return fmt.Errorf("%w\nWhat is left of this redrive is pending now, and no longer dead. Deliver it with: %s", err, a.suggest(d.spill.Name, "replay", "--to", "URL"))
	} else if err != nil {
		return err
	}
	after, err := d.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if n := after.Count(spillway.Held) - (snap.Count(spillway.Held) - result.Freed); n > 0 {
		a.notify("Not all was delivered: an earlier dead letter of the same key holds " + text.Plural(n, "record") + ". Redrive or discard that one too.")
		return errAct
	}
	return nil
}

func changed(did string, r dlq.Result) string {
	line := did + " " + text.Plural(r.Letters, "dead letter")
	if r.Freed > 0 {
		line += ", which frees " + text.Plural(r.Freed, "held record")
	}
	return line + "."
}

// reportChange prints what a command did to dead letters, also where it failed part of the way.
func (a *app) reportChange(ctx context.Context, d desk, did string, result dlq.Result, err error) error {
	if err != nil {
		if result.Letters > 0 {
			a.notify(changed(did, result) + " Then it stopped: run the same command again for the rest.")
		}
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	ledger, errLedger := d.store.Ledger(ctx, d.spill.Name)
	snap, errSnap := d.spill.Snapshot(ctx)
	if err := cmp.Or(errLedger, errSnap); err != nil {
		a.notify(changed(did, result))
		return err
	}
	steps := skippedSteps(result.Skipped)
	if n := ledger.States[spillway.Pending]; n > 0 && len(snap.Live(store.Replayer)) > 0 {
		steps = append(steps, step{"A replay is running. To follow it:", a.suggest(ledger.Spill, "status", "--watch")})
	} else if n > 0 {
		steps = append(steps, a.pendingStep(ledger))
	}
	out := struct {
		staging.Ledger
		Change dlq.Result `json:"change"`
		Next   []step     `json:"next"`
	}{ledger, result, a.restSteps(ledger, steps)}
	return a.print(out, func(w io.Writer) {
		line := changed(did, result)
		if result.Letters == 0 {
			line = "Found no such dead letters, and changed nothing."
		}
		fmt.Fprintf(w, "%s\n\nSpill %s\n", line, ledger.Spill)
		writeLedger(w, ledger)
		writeSteps(w, out.Next)
	})
}
