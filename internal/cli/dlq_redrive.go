package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

func newDLQRedrive(a *app) *cobra.Command {
	var which selection
	var fix correctionFlags
	var flags replayFlags
	withoutTarget := []string{"rate", "schema-registry", "schema-file"}
	cmd := &cobra.Command{
		Use: "redrive [ID...]", Annotations: traits{wholeSpill: "--where"},
		Short: "Try dead letters again, with the records that they hold",
		Long: `Make dead letters, and the records that they hold, pending for a running replay or the next one.
With --to, deliver them now, in order, with the other pending records of their keys and no more;
the flags after --to are replay's. --to origin sends imported ones back to their original topics.
If an ID is not a dead letter, nothing is changed.

--set and the flags after it correct the value. The original stays in the store, and the target
gets a new idempotency key. A record that dies again is still one dead letter, with a longer history.`,
		Example: `  spillway dlq redrive --all --to http://inventory/orders
  spillway dlq redrive orders:3:1042 --value-file mended.json
  spillway dlq redrive --cause 3f9a1c07be52 --set 'currency="EUR"' --dry-run
  spillway dlq redrive --cause 3f9a1c07be52 --to origin --rate 50`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := which.parse(args); err != nil {
				return err
			}
			for name := range a.settings.typed {
				if !a.settings.given("to") && !slices.Contains(withoutTarget, name) && cmd.InheritedFlags().Lookup(name) == nil {
					return errkind.Usage("--%s needs --to. Without it, a redrive only makes the dead letters pending", name)
				}
			}
			opts, err := fix.options(a, which.Selection)
			if err != nil {
				return err
			}
			opts = append(opts, a.changeOptions("Redriving", which)...)
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			if a.settings.given("to") {
				return a.redriveNow(cmd.Context(), d, which, opts, &flags)
			}
			result, err := d.Redrive(cmd.Context(), which.Selection, append(opts, dlq.Rate(flags.Rate))...)
			return a.reportChange(cmd.Context(), d, redrove, result, err)
		},
	}
	which.add(cmd.Flags())
	fix.add(cmd.Flags())
	cmd.Flags().VisitAll(func(f *pflag.Flag) { withoutTarget = append(withoutTarget, f.Name) })
	flags.add(a.settings, cmd.Flags())
	cmd.Flags().BoolVar(&flags.Force, "force", false, "deliver even into the spill's own source topic")
	cmd.Flags().Lookup("to").Usage += "; or origin, for imported dead letters"
	cmd.Flags().Lookup("rate").Usage = "the most records a second to deliver; without --to, dead letters to make pending"
	return cmd
}

const largestValue = 32 << 20

// correctionFlags give dead letters new values.
type correctionFlags struct {
	dlq.Correction
	textFile, bytesFile string
}

func (o *correctionFlags) add(f *pflag.FlagSet) {
	f.StringArrayVar(&o.Set, "set", nil, "correct one field of each value, as `PATH=EXPR`; may repeat")
	f.StringVar(&o.Value, "value", "", "correct each value to the result of `EXPR`")
	f.StringVar(&o.textFile, "value-file", "", "correct one value to the text of `FILE`, without its last line end")
	f.StringVar(&o.bytesFile, "bytes-file", "", "correct one value to the exact bytes of `FILE`")
}

func (o *correctionFlags) options(a *app, which dlq.Selection) (_ []dlq.Option, err error) {
	if !slices.ContainsFunc([]string{"set", "value", "value-file", "bytes-file"}, a.settings.given) {
		return nil, nil
	}
	if o.textFile != "" {
		content, err := text.ReadFile(o.textFile, largestValue)
		if err != nil {
			return nil, errkind.Usage("--value-file: %v. For binary data, use --bytes-file", err)
		}
		if o.Text = []byte(strings.TrimSuffix(content, "\n")); len(o.Text) == 0 {
			return nil, errkind.Usage("--value-file: %s is empty. If the value is to be empty, use --bytes-file", text.Safe(o.textFile))
		}
	}
	if o.bytesFile != "" {
		if o.Bytes, err = readValue(o.bytesFile); err != nil {
			return nil, errkind.Usage("--bytes-file: %v", err)
		}
	}
	if err := o.Validate(which); err != nil {
		return nil, errkind.Usage("%v", err)
	}
	return []dlq.Option{dlq.Correct(o.Correction)}, nil
}

func readValue(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, largestValue+1))
	if len(b) > largestValue {
		return nil, fmt.Errorf("%s is larger than the limit of %s", text.Safe(path), text.Bytes(largestValue))
	}
	return b, err
}

func (a *app) redriveNow(ctx context.Context, d desk, which selection, opts []dlq.Option, flags *replayFlags) error {
	to, err := prepareReplay(a.open, a.out, d.spill, flags)
	if err != nil {
		return err
	}
	if err := a.checkRedrive(ctx, d, which.Selection, to, flags.Options); err != nil {
		return err
	}
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if live := snap.Live(store.Replayer); len(live) > 0 {
		return errkind.Usage("a replay of spill %s is running (%s), and would send these records to its own target. Leave out --to to let it do so, or stop it first",
			d.spill.Name, live[0].Process)
	}
	if !a.settings.given("max-dead") { // An import can fill the budget, and a letter that fails again must be able to die again.
		flags.MaxDead += snap.Count(spillway.Dead)
	}
	result, err := d.Redrive(ctx, which.Selection, opts...)
	if err != nil || result.Letters == 0 || result.DryRun { // A replay of no redrive would send all that is pending.
		return a.reportChange(ctx, d, redrove, result, err)
	}
	a.out.notify(redrove.line(result))
	for _, s := range leftOut(result) {
		a.out.notify(s.Why)
	}
	flags.Redrive, flags.redriven = result.Event, &result
	if err = runReplay(ctx, a, d.store, d.spill, to, flags); err != nil && !errors.Is(err, errAct) {
		return fmt.Errorf("%w\nWhat is left of this redrive is pending now, and no longer dead. Deliver it with: %s", err, a.open.suggester(d.spill.Name).Command("replay", "--to", likelyTarget(d.spill)))
	} else if err != nil {
		return err
	}
	after, err := d.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if n := after.Count(spillway.Held) - (snap.Count(spillway.Held) - result.Freed); n > 0 {
		a.out.notify("Not all was delivered: an earlier dead letter of the same key holds " + text.Plural(n, "record") + ". Redrive or discard that one too.")
		return errAct
	}
	if result.Uncorrected.Count > 0 {
		return errAct
	}
	return nil
}
