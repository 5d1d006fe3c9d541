package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/progress"
	"github.com/spillway/spillway/staging"
)

func newDLQ(a *app) *cobra.Command {
	return parent(&cobra.Command{
		Use: "dlq", GroupID: groupRecover,
		Short: "Inspect dead letters, and redrive or discard them",
		Long: `A dead letter is a record that the target would not take. It waits in the store, and holds the
later records of its key, until it is redriven or discarded. Its ID is topic:partition:offset.`,
		Example: `  spillway dlq summary
  spillway dlq show orders:3:1042
  spillway dlq redrive --all --to http://inventory/orders
  spillway dlq import -b kafka:9092 -t orders-dlt`,
	}, newDLQSummary(a), newDLQList(a), newDLQShow(a), newDLQAdd(a), newDLQRedrive(a), newDLQDiscard(a), newDLQExport(a), newDLQImport(a))
}

// desk is the dead letters of the spill that the flags name.
type desk struct {
	*dlq.Desk
	store *staging.Store
	spill *store.Spill
}

func (a *app) openDesk(ctx context.Context) (d desk, err error) {
	if err := a.checkFilter(); err != nil {
		return d, err
	}
	decoder, err := a.open.decoder()
	if err != nil {
		return d, err
	}
	if d.store, d.spill, err = a.open.openSpill(ctx); err != nil {
		return d, err
	}
	if d.Desk, err = dlq.Open(ctx, d.store, d.spill.Name); err == nil {
		d.Desk = d.WithDecoder(decoder)
	}
	return d, err
}

// parseIDs reads IDs as they are pasted: also with commas or line ends between them.
func parseIDs(args []string) (ids []spillway.ID, err error) {
	for _, word := range strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " ")) {
		id, err := spillway.ParseID(word)
		if err != nil {
			return nil, errkind.Usage("%v", err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func quoteID(id spillway.ID) string { return text.ShellQuote(id.String()) }

// counting returns a function that shows how many dead letters have been dealt with.
func (p *printer) counting(verb string) func(int64) {
	return func(n int64) { p.meter.Update(progress.Step{Verb: verb, Done: n}) }
}
