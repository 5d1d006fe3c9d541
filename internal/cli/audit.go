package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/report"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

func newAudit(a *app) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use: "audit", GroupID: groupAfter, Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Show who ran what and when, with the group's offsets before and after",
		Long: `Show a spill's audit trail, oldest first. Each change of the ledger by a claim, an undo or a person
is written in the same transaction as its event. The trail outlasts a purge. It only reads the store.`,
		Example: `  spillway audit
  spillway audit --spill order-service --json`,
		RunE: func(cmd *cobra.Command, _ []string) error { return showAudit(cmd.Context(), a.open, a.out, limit) },
	}
	cmd.Flags().Var(count(&limit, 1000), "limit", "show only the last so many events")
	return cmd
}

func showAudit(ctx context.Context, op *opener, out *printer, limit int) error {
	if err := op.settings.positive("limit"); err != nil {
		return err
	}
	st, err := op.openStore(ctx)
	if err != nil {
		return err
	}
	trail, err := report.ReadTrail(ctx, st, op.settings.spillName(), limit)
	if err != nil {
		return err
	}
	return out.print(trail, func(w io.Writer) {
		fmt.Fprintf(w, "Spill %s, in %s: %s\n", text.Safe(trail.Spill), st.Location(), text.Plural(trail.Total, "event"))
		if shown := int64(len(trail.Events)); shown < trail.Total {
			fmt.Fprintf(w, "These are the last %s. For more, raise --limit.\n", text.Count(shown))
		}
		var previous store.Event
		for _, e := range trail.Events {
			if e.Who != previous.Who || e.Command != previous.Command {
				fmt.Fprintf(w, "\n%s$ %s\n", text.Safe(e.Who), text.Safe(e.Command))
			}
			writeAuditEvent(w, e)
			previous = e
		}
	})
}

func writeAuditEvent(w io.Writer, e store.Event) {
	var fields map[string]json.RawMessage
	var moves []drain.Move
	_ = json.Unmarshal(e.Detail, &fields) // An event need not have a detail.
	if json.Unmarshal(fields["moves"], &moves) == nil {
		delete(fields, "moves")
	}
	var states map[string]json.RawMessage
	if json.Unmarshal(fields["states"], &states) == nil {
		delete(fields, "states")
		maps.Copy(fields, states)
	}
	var words []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if value := string(fields[name]); !slices.Contains([]string{"0", `""`, "[]", "{}", "null", "false"}, value) {
			words = append(words, name+"="+text.Clip(value, 80))
		}
	}
	fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %s  %-10s  %s", e.At.Format(time.RFC3339), text.Safe(e.Action), text.Safe(strings.Join(words, " "))), " "))
	for _, m := range moves {
		fmt.Fprintf(w, "      %s  %s -> %s\n", text.Safe(m.String()), offsetText(m.Before), offsetText(m.After))
	}
}
