package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/progress"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

type relayFlags struct {
	relay.Options
	drain  drainFlags
	replay replayFlags
	dryRun bool
}

func newRelay(a *app) *cobra.Command {
	var flags relayFlags
	cmd := &cobra.Command{
		Use: "relay", GroupID: groupRecover, Args: cobra.NoArgs,
		Short: "Drain and replay together: for good, or until the backlog is handed back",
		Long: `Stay on as the group's consumer: stage each record, claim it, and deliver it at the pace that the
target can bear. Where replay would give up or stop for a budget, relay waits and probes.

With --hand-back it works the backlog off, fixes an end in each partition, settles all below it,
leaves the group there and runs --start-command. That is the way to restart an application that
must see each key's records in order. With dead or held records left it exits 3, and does not
start the application. Where the target is a topic, give --to-group, so that the hand-back waits for
its consumers; spillway recover sets all of that up.`,
		Example: `  spillway relay -b kafka:9092 -g order-service --to http://inventory/orders
  spillway relay -b kafka:9092 -g order-service --to http://inventory/orders --hand-back \
    --stop-command 'kubectl scale deploy/orders --replicas=0' \
    --start-command 'kubectl scale deploy/orders --replicas=8'`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runRelay(cmd.Context(), a, &flags) },
	}
	f := cmd.Flags()
	f.BoolVar(&flags.HandBack, "hand-back", false, "end when the backlog is worked off, so that the application can go on in order")
	f.BoolVar(&flags.dryRun, "dry-run", false, "check the target, show what would be staged and claimed, and change nothing")
	f.Var(duration(&flags.Keep, relay.DefaultKeep), "keep", "how long settled records stay in the store")
	f.Var(size(&flags.MaxStore, relay.DefaultMaxStore), "max-store", "pause the drain while the spill holds so much of records, before any compression; 0 is no limit")
	flags.drain.add(f)
	flags.replay.add(a.settings, f)
	flags.replay.addRules(f)
	a.settings.addMetrics(f)
	a.settings.addNotices(f)
	flags.replay.MaxOutage, f.Lookup("max-outage").DefValue = 0, "0"
	f.Lookup("start-command").Usage = "a shell `COMMAND` that starts the application, at the end of a hand-back"
	return cmd
}

func runRelay(ctx context.Context, a *app, flags *relayFlags) error {
	switch {
	case flags.drain.startCommand != "" && !flags.HandBack:
		return errkind.Usage("--start-command needs --hand-back: without that, relay stays on in the application's place")
	case flags.HandBack && a.settings.given("max-store"):
		return errkind.Usage("--max-store cannot go with --hand-back, which stages the whole backlog before it claims. Relay without --hand-back until the backlog is small")
	}
	flags.drain.dryRun = flags.dryRun
	st, src, err := prepareDrain(ctx, a.open, a.out, &flags.drain)
	if err != nil {
		return err
	}
	to, err := prepareRelay(ctx, a, st, src, flags)
	if err != nil {
		return err
	}
	if flags.dryRun {
		plan, err := relay.DryRun(ctx, src, st, to, flags.Options)
		if err != nil {
			return err
		}
		return printDrainPreview(a.out, plan, st)
	}
	for _, limit := range []*int64{(*int64)(&flags.Keep), &flags.MaxStore} {
		if *limit == 0 {
			*limit = -1
		}
	}

	a.notices.Describe(func(w *notify.Work) { w.Endless, w.HandBack = !flags.HandBack, flags.HandBack })
	began := time.Now()
	r, err := relay.Run(ctx, src, st, to, flags.Options)
	if r.Spill == "" {
		return err
	}
	a.relayEnded(r, flags, err)
	_, _ = a.open.findSpill(context.WithoutCancel(ctx), st, r.Spill) // Only to learn whether suggestions must name the spill.
	took, steps := time.Since(began), relaySteps(a.open.suggester(r.Spill), r, flags, err)
	out := struct {
		relay.Result
		Next  []status.Step `json:"next"`
		Error string        `json:"error,omitempty"`
	}{Result: r, Next: steps}
	if err != nil {
		out.Error = err.Error()
	}
	errPrint := a.out.print(out, func(w io.Writer) {
		fmt.Fprintf(w, "Staged %s and delivered %s in %s.\n", text.Plural(r.Drain.Added, "record"), text.Count(r.Delivered), text.Duration(took))
		writeExpired(w, r.Result)
		fmt.Fprintf(w, "\nSpill %s%s\n", r.Spill, asPacks(r.Ledger))
		writeLedger(w, r.Ledger)
		writeDoubts(w, r.Drain)
		writeSteps(w, steps)
	})
	return cmp.Or(err, errPrint, actIf(relayMustAct(r)))
}

func relayMustAct(r relay.Result) bool {
	return !r.HandedBack || len(r.Lost)+len(r.Drain.Gaps) > 0 || r.Unpublished != "" || r.States[spillway.Dead] > 0
}

// prepareRelay follows prepareDrain. It makes the target, and completes the options of both halves.
func prepareRelay(ctx context.Context, a *app, st *staging.Store, src source.Source, flags *relayFlags) (target.Target, error) {
	name := a.settings.drainName()
	sp, err := a.open.findSpill(ctx, st, name)
	if errors.Is(err, store.ErrNoSpill) { // The targets are checked before the drain makes it.
		sp, err = &store.Spill{Name: name, Group: a.settings.group, Address: src.Address()}, nil
	}
	if err != nil {
		return nil, err
	}
	to, err := prepareReplay(a.open, a.out, sp, &flags.replay)
	flags.Drain, flags.Replay = flags.drain.Options, flags.replay.Options
	showRelay(a.out, &flags.Options)
	a.noticeDrain(ctx, st, &flags.drain, &flags.Drain)
	a.observeReplay(&flags.Replay, sp.Name, flags.replay.toGroup != "")
	return to, err
}

// showRelay puts the progress of both halves on one line.
func showRelay(out *printer, o *relay.Options) {
	var draining atomic.Pointer[drain.Progress]
	draining.Store(&drain.Progress{})
	o.Drain.Progress = func(p drain.Progress) { draining.Store(&p) }
	o.Replay.Progress = func(p replay.Progress) {
		notes, d := []string{text.Count(p.Pending) + " pending"}, draining.Load()
		if d.Total > d.Done {
			notes = append(notes, text.Count(d.Total-d.Done)+" to stage")
		}
		notes = slices.DeleteFunc(append(notes, d.Note, p.Note), func(note string) bool { return note == "" })
		idle := p.Pending+lo.FromPtr(p.Consumers).Forwarded == 0 && d.Total <= d.Done
		out.meter.Update(progress.Step{Verb: "Relaying", Done: p.Settled, Note: strings.Join(notes, "; "), Idle: idle, Pace: paceOf(p)})
	}
}

// sameRelay takes the place of sameDrain: after a relay that could not claim, the next step is that relay again.
func sameRelay(_ drain.Options, more ...string) string {
	if slices.Contains(more, "--if-expired") {
		return "the same command, with " + strings.Join(more, " ")
	}
	return "the same command, with --wait 5m or --stop-command"
}

const overtaken = "Handed back, but key order is NOT assured: the application ran before that, and may have handled new records ahead of older ones of their keys."

func relaySteps(suggest status.Suggester, r relay.Result, flags *relayFlags, err error) (steps []status.Step) {
	if r.Drain.Blocked != "" && err == nil {
		steps = drainSteps(suggest, r.Drain, &flags.drain, sameRelay)
	} else {
		steps = replaySteps(suggest, r.Result, &flags.replay, err)
	}
	application := lo.Ternary(flags.Drain.Start != nil, "The application has been started.", "Start the application now.")
	switch degraded, skipped := r.States[spillway.Degraded], r.States[spillway.Dead]; {
	case errors.Is(err, store.ErrHandedBack), errors.Is(err, store.ErrTakenOver): // The other relay has dealt with the application.
	case r.HandedBack && flags.replay.onlyWrites():
		steps = append(steps, status.Step{Why: "Handed back, with NO promise of order: the records are at the target's broker, and Spillway cannot know when they are handled" + groupHint(&flags.replay) +
			". Until they are, the application may overtake them. " + lo.Ternary(flags.Drain.Start != nil, application, "Start the application once they are.")})
	case r.HandedBack && r.Overtaken:
		steps = append(steps, status.Step{Why: overtaken + " " + application})
	case r.HandedBack && degraded > 0:
		steps = append(steps, status.Step{Why: "Handed back, but key order is NOT kept: the fallback took " + text.Plural(degraded, "record") +
			", and the application gets the later records of their keys before the target has seen those. " + application})
	case r.HandedBack && skipped > 0: // No other dead letter lets a hand-back through.
		steps = append(steps, status.Step{Why: "Handed back without " + text.Plural(skipped, "skipped record") + ", which the later records of the same key overtake. " + application})
	case r.HandedBack && flags.Drain.Start != nil:
		steps = append(steps, status.Step{Why: "Handed back: the application has been started, and goes on in order."})
	case r.HandedBack:
		steps = append(steps, status.Step{Why: "Handed back: start the application now, and it goes on in order."})
	case r.Stopped == replay.StoppedNoOffsets && r.States[spillway.Pending]+r.States[spillway.Forwarded] == 0: // The application has not been stopped.
	case flags.HandBack && r.States[spillway.Pending]+r.States[spillway.Forwarded]+r.States[spillway.Dead]+r.States[spillway.Held] > 0:
		steps = append(steps, status.Step{Why: "The application has NOT been started: it would see later records before these. Once they are settled, run the same command again."})
	case flags.HandBack && err != nil && !errors.Is(err, context.Canceled):
		steps = append(steps, status.Step{Why: "Not handed back, so an application that was stopped is still stopped. Mend what the error names, and run the same command again."})
	case flags.Drain.Stop != nil:
		steps = append(steps, status.Step{Why: "The application has NOT been started."})
	}
	return steps
}
