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
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/status/notify"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

func newReplay(a *app) *cobra.Command {
	var flags replayFlags
	var dryRun bool
	cmd := &cobra.Command{
		Use: "replay", GroupID: groupRecover, Args: cobra.NoArgs, Annotations: traits{wholeSpill: "--filter"},
		Short: "Deliver the pending records to a target, in key order",
		Long: `Deliver a spill's pending records. Those of one key go one at a time, in order; other keys go
on meanwhile. Through an outage of the target, replay waits behind its circuit breaker. A
record that is itself at fault becomes a dead letter, and holds the later records of its key.

With --to-group, a record is forwarded to a topic, and delivered once that group has committed it.
After any interruption, run the same command again. A crash repeats at most what was in flight
and a second of progress, with the same idempotency keys.`,
		Example: `  spillway replay --to http://inventory/orders --limit 10
  spillway replay --to http://inventory/orders --rate 2000 --dlq-topic orders-dlq
  spillway replay --to kafka://kafka:9092/orders-recovered --unique-key value.eventId
  spillway replay --to 'kafka://kafka:9092/{topic}-wide' --to-group order-service-wide`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			st, sp, err := a.open.openSpill(cmd.Context())
			if err != nil {
				return notify.Quotable(err)
			}
			a.noticesAbout(sp)
			to, err := prepareReplay(a.open, a.out, sp, &flags)
			if err != nil {
				return notify.Quotable(err)
			}
			if dryRun {
				return previewReplay(cmd.Context(), a.out, st, to, flags.Options)
			}
			collectLessOften()
			return runReplay(cmd.Context(), a, st, sp, to, &flags)
		},
	}
	flags.add(a.settings, cmd.Flags())
	flags.addRules(cmd.Flags())
	a.settings.addMetrics(cmd.Flags())
	a.settings.addNotices(cmd.Flags())
	cmd.Flags().Var(count(&flags.Limit, 0), "limit", "stop after sending so many records, as a canary")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the first requests (3, or --limit of them up to 100), and send nothing")
	return cmd
}

// runReplay runs a replay, and reports it.
func runReplay(ctx context.Context, a *app, st *staging.Store, sp *store.Spill, to target.Target, flags *replayFlags) error {
	began := time.Now()
	a.observeReplay(&flags.Options, sp.Name, flags.toGroup != "")
	result, err := replay.Run(ctx, st, to, flags.Options)
	if result.Spill == "" {
		return err
	}
	took := time.Since(began)
	a.replayEnded(result, flags, err)
	conflicts, steps, errConflicts := status.ConflictSteps(context.WithoutCancel(ctx), sp)
	if flags.onlyWrites() && result.Delivered > 0 {
		steps = append(steps, status.Step{Why: "Delivered means that the broker has the records. Spillway cannot know when its consumers have handled them" + groupHint(flags) + "."})
	}
	steps = append(steps, replaySteps(a.open.suggester(result.Spill), result, flags, err)...)
	out := struct {
		replay.Result
		Change    *dlq.Result   `json:"change,omitempty"`
		Conflicts int64         `json:"differing_duplicates"`
		Next      []status.Step `json:"next"`
		Error     string        `json:"error,omitempty"`
	}{Result: result, Change: flags.redriven, Conflicts: conflicts, Next: append([]status.Step{}, steps...)}
	if err != nil {
		out.Error = err.Error()
	}
	errPrint := a.out.print(out, func(w io.Writer) {
		line := "Delivered " + text.Plural(result.Delivered, "record") + " in " + text.Duration(took)
		if result.Died > 0 {
			line += "; " + text.Count(result.Died) + text.Verb(result.Died, " became a dead letter", " became dead letters")
		}
		switch resolved := result.Died - result.StillDead; {
		case resolved > 0 && result.StillDead == 0:
			line += ", and " + text.Verb(resolved, "has", "have") + " since been redriven or discarded"
		case resolved > 0:
			line += ", of which " + text.Count(resolved) + text.Verb(resolved, " has", " have") + " since been redriven or discarded"
		}
		fmt.Fprintf(w, "%s.\n", line)
		writeExpired(w, result)
		fmt.Fprintf(w, "\nSpill %s\n", result.Spill)
		writeLedger(w, result.Ledger)
		writeSteps(w, steps)
	})
	return cmp.Or(err, errors.Join(errConflicts, errPrint), actIf(mustAct(result, flags)))
}

func writeExpired(w io.Writer, r replay.Result) {
	if r.Expired > 0 {
		say(w, "Filtered %s older than --max-age. While the store has %s, replay --include filtered --max-age none delivers %[2]s.",
			text.Plural(r.Expired, "record"), text.Verb(r.Expired, "it", "them"))
	}
}

// groupHint ends a sentence on what is not known of a broker's consumers.
func groupHint(flags *replayFlags) string {
	return lo.Ternary(broker.Forwards(flags.to), ", unless --to-group names their group", "")
}

func mustAct(r replay.Result, flags *replayFlags) bool {
	switch {
	case r.StillDead > 0 || r.Unpublished != "" || r.Stopped != "" && r.Stopped != replay.StoppedLimit:
		return true
	case flags.Limit > 0 || flags.Redrive != 0: // These runs are responsible only for the records that they sent.
		return false
	}
	return r.States[spillway.Dead]+r.States[spillway.Held]+r.Awaiting() > 0 || len(r.Lost) > 0
}

func replaySteps(suggest status.Suggester, r replay.Result, flags *replayFlags, err error) (steps []status.Step) {
	again := "the same command"
	if flags.Redrive != 0 { // Its letters are pending now, so a second redrive would not find them.
		again = "spillway replay"
	}
	if errors.Is(err, context.Canceled) {
		return []status.Step{{Why: "Stopped, with progress saved. To go on, run " + again + " again."}}
	}
	if err != nil {
		return []status.Step{}
	}
	rest := text.Plural(r.States[spillway.Pending], "record") + text.Verb(r.States[spillway.Pending], " stays", " stay") + " pending"
	lastError := lo.Ternary(r.LastError == "", "", " The last error was: "+r.LastError+".")
	switch r.Stopped {
	case replay.StoppedMissingField:
		return []status.Step{{Why: r.MissingField}}
	case replay.StoppedNoOffsets, replay.StoppedInDoubt, replay.StoppedUncommitted:
		_, what, next := status.ReplayEnd{Ended: r.Stopped, ToGroup: r.ToGroup, InDoubt: r.InDoubt, States: r.States}.Explain()
		return append([]status.Step{{Why: "Spillway has " + text.Safe(what) + " " + next}}, status.DeadSteps(suggest, r.Ledger)...)
	case replay.StoppedLimit:
		steps = append(steps, status.Step{Why: "Stopped at --limit; " + rest + ". If the target did right by these, run the same command without --limit."})
	case replay.StoppedMaxOutage:
		why := fmt.Sprintf("Gave up after an outage of %s; %s.%s", text.Duration(flags.MaxOutage), rest, lastError)
		steps = append(steps, status.Step{Why: why + " Run " + again + " again when the target is back, or with a higher --max-outage or --slow-call."})
	case replay.StoppedMaxDeadStreak:
		seems, check := "which looks like a wrong target", "--to"
		if r.LastErrorUnsent {
			seems, check = "the last before it was sent", "--decode, the schemas and the expressions"
		}
		steps = append(steps, status.Step{Why: fmt.Sprintf("Stopped, because %d records in a row died with no delivery between, %s; %s.%s Check %s; if the records really are bad, raise --max-dead-streak.",
			flags.MaxDeadStreak, seems, rest, lastError, check)})
	case replay.StoppedMaxDead:
		steps = append(steps, status.Step{Why: fmt.Sprintf("Stopped, because the spill has reached its budget of %s; %s. Redrive or discard them, or raise --max-dead.",
			text.Plural(flags.MaxDead, "dead letter"), rest)})
	default:
		steps = append(steps, status.PendingSteps(suggest, r.Ledger)...)
	}
	if r.Unpublished != "" {
		steps = append(steps, status.Step{Why: "Some dead letters are in the store but not in --dlq-topic: " + r.Unpublished + ". To publish them, run " + again + " again."})
	}
	return append(steps, status.RestSteps(suggest, r.Ledger)...)
}

func previewReplay(ctx context.Context, out *printer, st *staging.Store, to target.Target, opts replay.Options) error {
	preview, err := replay.DryRun(ctx, st, to, opts)
	if err != nil {
		return err
	}
	ledger, err := st.Ledger(ctx, opts.Spill)
	if err != nil {
		return err
	}
	err = out.print(struct {
		staging.Ledger
		replay.Preview
	}{ledger, preview}, func(w io.Writer) {
		for _, r := range preview.Requests {
			if id := text.Safe(r.ID.String()); r.Error != "" {
				fmt.Fprintf(w, "--- %s would be a dead letter: %s\n\n", id, r.Error)
			} else {
				fmt.Fprintf(w, "--- %s\n%s\n\n", id, strings.TrimRight(r.Text, "\n"))
			}
		}
		if preview.Filtered > 0 {
			say(w, "The filter%s would drop %s of the first %s.", lo.Ternary(preview.Expired > 0, ", with --max-age,", ""), text.Count(preview.Filtered), text.Plural(preview.Looked, "record"))
		}
		if preview.MissingField != "" {
			say(w, "%s", preview.MissingField)
		} else {
			fmt.Fprintln(w, "Nothing was sent or changed.")
		}
		fmt.Fprintf(w, "\nSpill %s\n", ledger.Spill)
		writeLedger(w, ledger)
	})
	return cmp.Or(err, actIf(preview.MissingField != ""))
}
