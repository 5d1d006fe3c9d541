package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

func newAudit(a *app) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use: "audit", GroupID: groupAfter, Args: cobra.NoArgs,
		Short: "Show who ran what and when, with the group's offsets before and after",
		Long: `Show a spill's audit trail, oldest first. Each change of the ledger by a claim, an undo or a person
is written in the same transaction as its event. The trail outlasts a purge. It only reads the store.`,
		Example: `  spillway audit
  spillway audit --spill order-service --json`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.audit(cmd.Context(), limit) },
	}
	cmd.Flags().Var(count(&limit, 1000), "limit", "show only the last so many events")
	return cmd
}

func (a *app) audit(ctx context.Context, limit int) error {
	if err := a.settings.positive("limit"); err != nil {
		return err
	}
	st, err := a.open.openStore(ctx)
	if err != nil {
		return err
	}
	spills, err := spillsEverNamed(ctx, store.Of(st), a.settings.spillName())
	if err != nil {
		return err
	}
	events, total := []store.Event{}, 0
	for _, sp := range spills {
		for after := int64(0); ; {
			page, err := sp.Events(ctx, after, 1000)
			if err != nil {
				return err
			}
			if len(page) == 0 {
				break
			}
			events, total, after = append(events, page...), total+len(page), page[len(page)-1].ID
			events = events[max(0, len(events)-limit):]
		}
	}
	return a.out.print(map[string]any{"spill": spills[0].Name, "events": events, "total": total}, func(w io.Writer) {
		fmt.Fprintf(w, "Spill %s, in %s: %s\n", text.Safe(spills[0].Name), st.Location(), text.Plural(int64(total), "event"))
		if total > len(events) {
			fmt.Fprintf(w, "These are the last %s. For more, raise --limit.\n", text.Count(int64(len(events))))
		}
		var previous store.Event
		for _, e := range events {
			if e.Who != previous.Who || e.Command != previous.Command {
				fmt.Fprintf(w, "\n%s$ %s\n", text.Safe(e.Who), text.Safe(e.Command))
			}
			writeAuditEvent(w, e)
			previous = e
		}
	})
}

// spillsEverNamed returns the purged spills of a name, and then the present one. There is at least one.
func spillsEverNamed(ctx context.Context, s *store.Store, name string) ([]*store.Spill, error) {
	present, missing := s.Spill(ctx, name)
	if missing != nil && !errors.Is(missing, store.ErrNoSpill) {
		return nil, missing
	}
	spills, err := s.Purged(ctx)
	if err != nil {
		return nil, err
	}
	if missing == nil {
		spills, name = append(spills, present), present.Name
	}
	names := map[string]bool{}
	spills = slices.DeleteFunc(spills, func(sp *store.Spill) bool {
		names[sp.Name] = true
		return name != "" && sp.Name != name
	})
	switch {
	case len(spills) == 0:
		return nil, missing
	case name == "" && len(names) > 1:
		return nil, errkind.Usage("the store has the trails of %s. Name one with --spill", text.Safe(text.List(slices.Sorted(maps.Keys(names)), 10)))
	}
	return spills, nil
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
