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
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

func newPurge(a *app) *cobra.Command {
	var yes, force bool
	cmd := &cobra.Command{
		Use: "purge", GroupID: groupAfter, Args: cobra.NoArgs, Annotations: traits{wholeSpill: "", freesSpace: ""},
		Short: "Delete a settled spill's records, and give the space back",
		Long: `Delete a spill from its store, and its folder of packs if it has one. Only its audit trail stays, so
run verify and report first.

It refuses, with exit 3, while a record is pending, forwarded, held, dead or degraded, while a drain or a
replay is running, or while a move of the group is unconfirmed. It also refuses if a drain or an undo has
found that a truncation took unclaimed records from the broker, or a watch has kept records that
the application may have missed. At the broker it deletes only the
catch-up topics and group that recover has made, whose consumers must be stopped. If it is
interrupted the spill is gone all the same, and running it again frees the rest of the space.
It works on a full disk, from the 1 MiB that a SQLite store keeps in reserve for it.`,
		Example: `  spillway purge
  spillway purge --spill order-service --yes`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runPurge(cmd.Context(), a.open, a.out, yes, force) },
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask first")
	cmd.Flags().BoolVar(&force, "force", false, "also delete unclaimed records that the broker was seen to have lost, and leave catch-up topics and packs that cannot be deleted")
	cmd.Flags().StringVar(&a.settings.security.ToFile, "to-command-config", "", "the client.properties `FILE` for catch-up topics on another cluster")
	return cmd
}

func runPurge(ctx context.Context, op *opener, out *printer, yes, force bool) error {
	st, err := op.openStore(ctx)
	if err != nil {
		return err
	}
	sp, err := op.findSpill(ctx, st, op.settings.spillName())
	if err == nil {
		err = op.checkWholeSpill(ctx, sp)
	} else if errors.Is(err, store.ErrNoSpill) || errors.Is(err, store.ErrWhichSpill) { // There may be an earlier purge to finish.
		err = nil
	}
	if err != nil {
		return err
	}
	opts := drain.PurgeOptions{Spill: op.settings.spillName(), Force: force, Progress: out.progressAs("Purging")}
	opts.OpenCatchup = func(ctx context.Context, address string) (source.Source, error) {
		src, err := op.brokers().OpenCatchup(ctx, sp, address)
		if err == nil {
			op.keep(src)
		}
		return src, err
	}
	opts.Confirm = func(r drain.PurgeResult) error {
		if !yes {
			fmt.Fprintf(out.stderr, "Spill %s, in %s\n", r.Spill, st.Location())
			writePurged(out.stderr, r)
			fmt.Fprintln(out.stderr)
		}
		return out.confirm(ctx, fmt.Sprintf("Delete the %s of spill %s for good?", text.Plural(r.Staged, "record"), r.Spill), yes)
	}
	result, err := drain.Purge(ctx, st, opts)
	if err != nil {
		if result.Purged {
			out.notify("The spill is gone, but its space is not all free yet. To finish, run the same command again.")
		}
		return err
	}
	steps := purgeSteps(op.suggester(result.Spill), result)
	err = out.print(struct {
		drain.PurgeResult
		Next []status.Step `json:"next"`
	}{result, steps}, func(w io.Writer) {
		space := fmt.Sprintf("%s took %s, and now takes %s.", st.Location(), text.Bytes(result.BytesBefore), text.Bytes(result.BytesAfter))
		switch {
		case result.Blocked != "":
			fmt.Fprintf(w, "Spill %s, in %s\n", result.Spill, st.Location())
			writeLedger(w, result.Ledger)
		case result.Spill == "":
			say(w, "Finished an earlier purge, and deleted its last %s. %s", text.Plural(result.Deleted, "record"), space)
		default:
			say(w, "Purged spill %s. %s", result.Spill, space)
			writePurged(w, result)
		}
		writePurgedPacks(w, result)
		writeSteps(w, steps)
	})
	return cmp.Or(err, actIf(result.Blocked != ""))
}

// writePurged shows the ledger, and names what no target ever got.
func writePurged(w io.Writer, r drain.PurgeResult) {
	writeLedger(w, r.Ledger)
	if n := r.States[spillway.Unclaimed]; n > 0 {
		paragraph(w, "%s never claimed, and left to the application.", text.Plural(n, "record")+text.Verb(n, " was", " were"))
	}
	switch made := text.Safe(r.CatchupBroker + ": " + text.List(r.CatchupTopics, 10) + " and group " + r.CatchupGroup); {
	case len(r.CatchupTopics) == 0:
	case r.CatchupLeft != "":
		paragraph(w, "Left at %s (%s). Those topics never expire, so delete them by hand.", made, r.CatchupLeft)
	default:
		paragraph(w, "%s at %s, which recover made.", lo.Ternary(r.Purged, "Deleted", "To be deleted"), made)
	}
	if r.PackFolder != "" && !r.Purged {
		paragraph(w, "To be deleted, with all that is in it: %s. A copy of this store would lose its packs too.", r.PackFolder)
	}
	if r.OnlyCopy > 0 {
		paragraph(w, "With --force the only copy of %s goes too, which the broker was seen to have lost.", text.Plural(r.OnlyCopy, "record"))
	}
	if r.States[spillway.Unclaimed]+r.States[spillway.Released] > 0 && !r.Purged {
		paragraph(w, "Purge does not ask the broker. Of any unclaimed or released records that it has lost, to retention or a truncation, this spill is the last copy: spillway verify shows that.")
	}
	n := r.States[spillway.Filtered]
	if n == 0 {
		return
	}
	filter, names := "A filter", text.List(r.Filtered, len(r.Filtered))
	if r.Filter != "" {
		filter = "The filter " + text.ShellQuote(r.Filter)
	}
	if more := n - int64(len(r.Filtered)); more > 0 && len(r.Filtered) > 0 {
		names = "among them " + names
	}
	if names != "" {
		names = ": " + names
	}
	paragraph(w, "%s kept %s from the target%s.", text.Safe(filter), text.Plural(n, "record"), text.Safe(names))
}

// writePurgedPacks says what became of the folders of packs, which may also be those of earlier purges.
func writePurgedPacks(w io.Writer, r drain.PurgeResult) {
	if r.Objects > 0 || r.Purged && r.PackFolder != "" && len(r.ObjectsLeft) == 0 {
		paragraph(w, "Deleted %s of packs (%s)%s.", text.Plural(r.Objects, "object"), text.Bytes(r.ObjectBytes), lo.Ternary(r.PackFolder == "" || len(r.ObjectsLeft) > 0, "", ", and with that "+r.PackFolder))
	}
	for _, left := range r.ObjectsLeft {
		paragraph(w, "NOT DELETED: folder %s. The store has forgotten it, so delete it by hand.", strings.TrimSuffix(text.Safe(left), "."))
	}
}

func purgeSteps(suggest status.Suggester, r drain.PurgeResult) []status.Step {
	switch r.Blocked {
	case drain.BlockedRunning:
		return []status.Step{suggest.Step("Not purged: a drain or a replay of this spill is running. See which, and end it:", "status")}
	case drain.BlockedOpenIntent:
		return []status.Step{suggest.Step("Not purged: a commit of the group's offsets was interrupted, and may or may not have been made. Settle it first:", "drain")}
	case drain.BlockedLiveMembers:
		return []status.Step{suggest.Step("Not purged: the catch-up group "+text.Safe(r.CatchupGroup)+" still has members, who would make its topics again. Stop them, then run:", "purge")}
	case drain.BlockedOnlyCopy:
		if missed := status.MissedSteps(suggest, r.Ledger); len(missed) > 0 {
			missed[0].Why = "Not purged. " + missed[0].Why
			return append(missed, suggest.Step("To give them up instead:", "purge", "--force"))
		} else if r.OnlyCopy == 0 {
			return []status.Step{
				suggest.Step("Not purged: a watch copied "+text.Plural(r.Unchecked, "record")+" near expiry, and has not looked since "+r.Protected.LookedAt.UTC().Format(time.RFC3339)+
					", so this may be the last copy. To ask the broker, and claim what the application has missed:", "drain", "--missed", drain.ExpiredClaim),
				suggest.Step("To delete them unchecked:", "purge", "--force"),
			}
		}
		return []status.Step{
			suggest.Step("Not purged: a drain or an undo found the broker's log truncated or replaced, so this spill holds the only copy of "+text.Plural(r.OnlyCopy, "record")+
				" left to the application. To make that pending for a replay:", "drain", "--if-truncated", drain.TruncatedClaim),
			suggest.Step("To give it up instead:", "purge", "--force"),
		}
	case drain.BlockedUnsettled:
		if n := r.States[spillway.Forwarded]; n > 0 {
			return []status.Step{suggest.Step("Not purged: no commit has been seen for "+text.Plural(n, "forwarded record")+", so the consumers may not have handled "+text.Verb(n, "it", "them")+". For the next step:", "status")}
		}
		steps := []status.Step{{Why: "Not purged: some records are pending, held, dead or degraded, and their work is still to be done. Deliver them, or give dead letters up with dlq discard. Where a group's offsets were moved, undo gives the records back."}}
		steps = append(steps, status.PendingSteps(suggest, r.Ledger)...)
		if n := r.States[spillway.Degraded]; n > 0 {
			steps = append(steps, suggest.Step("To deliver the "+text.Plural(n, "degraded record")+":", "replay", "--include", "degraded", "--to", "URL"))
		}
		return append(steps, status.DeadSteps(suggest, r.Ledger)...)
	}
	if r.Spill == "" {
		return []status.Step{}
	}
	return []status.Step{suggest.Step("Its audit trail stays:", "audit")}
}
