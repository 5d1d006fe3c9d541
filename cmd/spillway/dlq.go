package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

func init() { register(22, newDLQ) }

func newDLQ(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use: "dlq", GroupID: groupRecover,
		Short: "Inspect dead letters, and redrive or discard them",
		Long: `A dead letter is a record that the target would not take. It waits in the store, and holds the
later records of its key, until it is redriven or discarded. Its ID is topic:partition:offset.`,
		Example: `  spillway dlq list
  spillway dlq show orders:3:1042
  spillway dlq redrive --all --to http://inventory/orders`,
	}, newDLQList(a), newDLQShow(a), newDLQAdd(a), newDLQRedrive(a), newDLQDiscard(a))
}

// desk is the dead letters of the spill that the flags name.
type desk struct {
	*dlq.Desk
	store *staging.Store
	spill *store.Spill
}

func (a *app) openDesk(ctx context.Context) (d desk, err error) {
	if d.store, d.spill, err = a.openSpill(ctx); err == nil {
		d.Desk, err = dlq.Open(ctx, d.store, d.spill.Name)
	}
	return d, err
}

// parseIDs reads IDs as they are pasted: also with commas or line ends between them.
func parseIDs(args []string) (ids []spillway.ID, err error) {
	for _, word := range strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " ")) {
		id, err := spillway.ParseID(word)
		if err != nil {
			return nil, usage("%v", err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func quoteID(id spillway.ID) string { return text.ShellQuote(id.String()) }

const whereHelp = "only the dead letters for which `EXPR` is true; it sees the record, and error, class and attempts"

// selection is the flags and arguments that pick dead letters.
type selection struct{ dlq.Selection }

func (s *selection) add(f *pflag.FlagSet) {
	f.SortFlags = false
	f.BoolVar(&s.All, "all", false, "every dead letter of the spill")
	f.StringVar(&s.Where, "where", "", whereHelp)
}

func (s *selection) parse(args []string) (err error) {
	if s.IDs, err = parseIDs(args); err != nil {
		return err
	}
	if err := s.Validate(); err != nil {
		return usage("%v", err)
	}
	return nil
}

func skippedSteps(s dlq.Skipped) []step {
	if s.Count == 0 {
		return []step{}
	}
	return []step{{Why: fmt.Sprintf("Left out %s on which --where failed. The first is %s: %s",
		text.Plural(s.Count, "dead letter"), text.Safe(s.First.String()), text.Clip(s.Error, 300))}}
}
