package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/cli/redrive"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

type redriveCommand struct {
	app    *app
	which  selection
	fix    correctionFlags
	replay replayFlags
	// withoutTarget names the command's own flags that do not need --to.
	withoutTarget []string
	options       []dlq.Option
}

func newDLQRedrive(a *app) *cobra.Command {
	c := &redriveCommand{app: a, withoutTarget: []string{"rate", "schema-registry", "schema-file"}}
	cmd := &cobra.Command{
		Use: "redrive [ID...]", Annotations: traits{wholeSpill: "--where"},
		Short: "Try dead letters again, with the records that they hold",
		Long: `Make dead letters, and the records that they hold, pending for a running replay or the next one.
With --to, deliver them now, in order, with the other pending records of their keys and no more;
the flags after --to are replay's. --to origin sends imported ones back to where they came from.
If an ID is not a dead letter, nothing is changed.

--set and the flags after it correct the value. The original stays in the store, and the target
gets a new idempotency key. A record that dies again is still one dead letter, with a longer history.`,
		Example: `  spillway dlq redrive --all --to http://inventory/orders
  spillway dlq redrive orders:3:1042 --value-file mended.json
  spillway dlq redrive --cause 3f9a1c07be52 --set 'currency="EUR"' --dry-run
  spillway dlq redrive --cause 3f9a1c07be52 --to origin --rate 50`,
		RunE: onDesk(a.open, c.check, c.run),
	}
	c.which.add(cmd.Flags())
	c.fix.add(cmd.Flags())
	cmd.Flags().VisitAll(func(f *pflag.Flag) { c.withoutTarget = append(c.withoutTarget, f.Name) })
	c.replay.add(a.settings, cmd.Flags())
	cmd.Flags().BoolVar(&c.replay.Force, "force", false, "deliver even into the spill's own source topic")
	cmd.Flags().Lookup("to").Usage += "; or origin, for imported dead letters"
	cmd.Flags().Lookup("rate").Usage = "the most records a second to deliver; without --to, dead letters to make pending"
	return cmd
}

func (c *redriveCommand) check(args []string) (err error) {
	s := c.app.settings
	if err := c.which.parse(args); err != nil {
		return err
	}
	for name := range s.typed {
		if !s.given("to") && !slices.Contains(c.withoutTarget, name) && s.cmd.InheritedFlags().Lookup(name) == nil {
			return errkind.Usage("--%s needs --to. Without it, a redrive only makes the dead letters pending", name)
		}
	}
	c.options, err = c.fix.options(s, c.which.Selection)
	return err
}

func (c *redriveCommand) run(ctx context.Context, d desk) error {
	opts := append(c.options, c.which.options(d.out, "Redriving")...)
	if d.settings.given("to") {
		return c.deliver(ctx, d, opts)
	}
	result, err := d.Redrive(ctx, c.which.Selection, append(opts, dlq.Rate(c.replay.Rate), dlq.WithOutlook(nil))...)
	return d.reportChange(ctx, redrove, result, err)
}

// deliver redrives the dead letters, and replays them at once.
func (c *redriveCommand) deliver(ctx context.Context, d desk, opts []dlq.Option) error {
	flags := &c.replay
	to, err := prepareReplay(d.opener, d.out, d.spill, flags)
	if err != nil {
		return err
	}
	check := redrive.Check{Store: d.store, Spill: d.spill, Desk: d.Desk, Which: c.which.Selection}
	if d.settings.given("dry-run") { // Otherwise the replay gives the warnings.
		check.Warn = d.out.notifyOnce
	}
	before, err := check.Run(ctx, to, flags.Options)
	if err != nil {
		return err
	}
	if !d.settings.given("max-dead") { // An import can fill the budget, and a letter that fails again must be able to die again.
		flags.MaxDead += before.Count(spillway.Dead)
	}
	d.suggest.Origin = nil // The rest of this redrive is to go where its first part went.
	if back, toOrigin := to.(target.Origin); toOrigin {
		d.suggest.Origin = d.originWords(d.spill, &dlq.Origin{Topic: origin})
		opts = append(opts, dlq.Sendable(check.Sendable(back, flags.Options)))
	}
	result, err := d.Redrive(ctx, c.which.Selection, append(opts, dlq.WithOutlook(&flags.Options))...)
	if err != nil || result.Letters == 0 || result.DryRun { // A replay of no redrive would send all that is pending.
		return d.reportChange(ctx, redrove, result, err)
	}
	d.out.notify(redrove.line(result))
	for _, s := range append(status.UnchangedSteps(result), status.OutlookSteps(result)...) {
		d.out.notify(s.Why)
	}
	flags.Redrive, flags.redriven = result.Event, &result
	if err := runReplay(ctx, c.app, d.store, d.spill, to, flags); errors.Is(err, errAct) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w\nWhat is left of this redrive is pending now, and no longer dead. Deliver it with: %s", err, d.suggest.Deliver("", "replay").Command)
	}
	after, err := d.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	held := after.Count(spillway.Held) - (before.Count(spillway.Held) - result.Freed)
	if held > 0 {
		d.out.notify("Not all was delivered: an earlier dead letter of the same key holds " + text.Plural(held, "record") + ". Redrive or discard that one too.")
	}
	return actIf(held > 0 || result.Uncorrected.Count+result.Unsendable.Count > 0)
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

func (o *correctionFlags) options(s *settings, which dlq.Selection) (_ []dlq.Option, err error) {
	if !slices.ContainsFunc([]string{"set", "value", "value-file", "bytes-file"}, s.given) {
		return nil, nil
	}
	if o.textFile != "" {
		content, err := text.ReadFile(o.textFile, largestValue)
		if err != nil {
			return nil, errkind.Usage("--value-file: %v. For binary data, use --bytes-file", err)
		}
		o.Text = []byte(strings.TrimSuffix(content, "\n"))
		if len(o.Text) == 0 {
			return nil, errkind.Usage("--value-file: %s is empty. If the value is to be empty, use --bytes-file", text.Safe(o.textFile))
		}
	}
	if o.bytesFile != "" {
		if o.Bytes, err = text.ReadBytes(o.bytesFile, largestValue); err != nil {
			return nil, errkind.Usage("--bytes-file: read %s: %v", text.Safe(o.bytesFile), err)
		}
	}
	return []dlq.Option{dlq.Correct(o.Correction)}, o.Validate(which)
}
