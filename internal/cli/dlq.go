package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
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
	*opener
	store   *staging.Store
	spill   *store.Spill
	suggest status.Suggester
}

// onDesk returns the RunE of a dlq command. check comes before anything is opened, and any error of it is wrong usage.
func onDesk(op *opener, check func(args []string) error, run func(context.Context, desk) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := cmp.Or(check(args), checkFilter(op.settings)); err != nil {
			return errkind.Usage("%v", err)
		}
		decoder, err := op.decoder()
		if err != nil {
			return err
		}
		st, sp, err := op.openSpill(cmd.Context())
		if err != nil {
			return err
		}
		letters, err := dlq.Open(cmd.Context(), st, sp.Name)
		if err != nil {
			return err
		}
		return run(cmd.Context(), desk{letters.WithDecoder(decoder), op, st, sp, op.suggester(sp.Name)})
	}
}

// step suggests a dlq command, which must read values with the same schemas as this one.
func (d desk) step(why string, words ...string) status.Step {
	return d.suggest.Step(why, slices.Concat([]string{"dlq"}, words, d.settings.schemas.words())...)
}

const deliverSkipped = "Once the cause is fixed, deliver them. One that was skipped arrives after the later records of its key:"

// redriveStep suggests delivering the dead letters that the words pick, of which one came from there. That may be nil.
func (d desk) redriveStep(why string, from *dlq.Origin, pick ...string) status.Step {
	to := lo.CoalesceSliceOrEmpty(d.originWords(d.spill, from), []string{"--to", "URL"})
	return d.step(why, slices.Concat([]string{"redrive"}, pick, to)...)
}

// describeOrigin returns "" for one that is not known.
func describeOrigin(o *dlq.Origin) string {
	if !o.Known() {
		return ""
	}
	from := cmp.Or(o.Topic, "exchange "+o.Exchange)
	if o.Partition >= 0 && o.Offset >= 0 {
		from += fmt.Sprintf(":%d:%d", o.Partition, o.Offset)
	}
	if o.Consumer != "" {
		from += ", read by " + o.Consumer
	}
	return from + " (" + cmp.Or(o.Writer, "from --origin") + ")"
}

// parseIDs reads IDs as they are pasted: also with commas or line ends between them.
func parseIDs(args []string) (ids []spillway.ID, err error) {
	for _, word := range strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " ")) {
		id, err := spillway.ParseID(word)
		if err != nil {
			return nil, err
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
