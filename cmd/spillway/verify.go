package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

func init() { register(40, newVerify) }

func newVerify(a *app) *cobra.Command {
	var storeOnly bool
	cmd := &cobra.Command{
		Use: "verify", GroupID: groupAfter, Args: cobra.NoArgs,
		Short: "Compare the store with the broker, record by record",
		Long: `Read every staged range from the broker again, and compare each record with the store's, byte for
byte. Check that the ledger, the states and the rows add up. Name each missing, altered or extra
record, and exit 1 if there is one.

It changes nothing, and may run beside a drain or a replay. It says what it could not compare:
records that have expired or been compacted away, and all that came from a queue.`,
		Example: `  spillway verify
  spillway verify --store postgres://db/spillway --spill order-service --json`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.verify(cmd.Context(), storeOnly) },
	}
	cmd.Flags().BoolVar(&storeOnly, "store-only", false, "check only the store against itself, without the broker")
	return cmd
}

func (a *app) verify(ctx context.Context, storeOnly bool) error {
	st, sp, err := a.openSpill(ctx)
	if err != nil {
		return err
	}
	var src source.Source
	if !storeOnly && sp.Imported == "" {
		if src, err = a.openSource(ctx, sp, fetchFlags{}); err != nil {
			return err
		}
	}
	result, err := drain.Verify(ctx, src, st, drain.VerifyOptions{Spill: sp.Name, Progress: a.progressAs("Verifying"), Notify: a.notify})
	if err != nil {
		return err
	}
	noLog := "a queue forgets what it has handed over, so that is impossible"
	if storeOnly {
		noLog = "--store-only leaves the broker out"
	} else if sp.Imported != "" {
		noLog = "they were imported, not drained"
	} else if sp.Group != "" {
		noLog = "Spillway drains this kind of broker as a queue, and cannot read it again"
	}
	if err := a.print(struct {
		drain.VerifyResult
		OK bool `json:"ok"`
	}{result, result.FaultCount == 0}, func(w io.Writer) {
		writeVerify(w, result, noLog)
		fmt.Fprintf(w, "\nSpill %s, in %s\n", result.Spill, st.Location())
		writeLedger(w, result.Ledger)
	}); err != nil || result.FaultCount == 0 {
		return err
	}
	return errReported
}

func writeVerify(w io.Writer, r drain.VerifyResult, noLog string) {
	const shown = 100
	matched := fmt.Sprintf("%s of %s %s the broker's, byte for byte", text.Count(r.Matched), text.Plural(r.Staged, "staged record"), verb(r.Matched, "is", "are"))
	switch {
	case r.FaultCount > 0:
		say(w, "FAILED, with %s. %s.", text.Plural(r.FaultCount, "fault"), matched)
		fmt.Fprintln(w)
	case r.Matched == 0:
		say(w, "The ledger adds up. No record was compared with the broker.")
	default:
		say(w, "Verified: %s, and the ledger adds up.", matched)
	}
	for _, f := range r.Faults[:min(shown, len(r.Faults))] {
		id := text.Safe(f.ID)
		if f.State != "" {
			id += " (" + string(f.State) + ")"
		}
		fmt.Fprintf(w, "  %-8s %s: %s\n", f.Kind, id, f.Detail)
	}
	if more := r.FaultCount - shown; more > 0 {
		fmt.Fprintf(w, "  and %s more; --json names up to 1,000 for each partition\n", text.Count(more))
	}
	for _, reason := range []struct{ name, why string }{
		{"expired", "they have expired at the broker"},
		{"compacted", "the broker has no record at their offsets, as after compaction"},
		{"replaced", "their topic was deleted, truncated or created again, or this is another cluster"},
		{"pruned", "they were settled, and the store has deleted them"},
		{"no_log", noLog},
	} {
		var records int64
		var where []string
		for _, u := range r.Unchecked {
			if u.Reason == reason.name {
				records, where = records+u.Records, append(where, u.String())
			}
		}
		if records > 0 {
			fmt.Fprintln(w)
			say(w, "Not compared with the broker: %s of %s: %s.", text.Plural(records, "record"), text.Safe(text.List(where, 4)), reason.why)
		}
	}
	if r.FaultCount > 0 {
		fmt.Fprintln(w)
		say(w, "Do not replay or purge this spill as it is. While the broker has the records, give them back with undo, or copy them into a new spill with drain --spill NAME --from OFFSET.")
	}
}
