package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

func newPartitions(a *app) *cobra.Command {
	var total int
	var yes, dryRun bool
	grow := &cobra.Command{
		Use: "grow", Args: cobra.NoArgs,
		Short: "Add partitions, after showing what it breaks",
		Long: `Raise a topic's partitions to --count. First it reads the topic's newest keys, shows how many
would change partition, and asks.

No waiting record moves, so this does not help with a backlog that is already there. A key that
changes partition can have its new records consumed before its old ones. It cannot be undone.`,
		Example: `  spillway partitions grow -b kafka:9092 -t orders --count 24 --dry-run
  spillway partitions grow -b kafka:9092 -t orders --count 24`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return growPartitions(cmd.Context(), a.open, total, yes, dryRun)
		},
	}
	grow.Flags().Var(count(&total, 0), "count", "how many partitions the topic is to have in all")
	grow.Flags().BoolVar(&dryRun, "dry-run", false, "only show what it would do")
	grow.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return parent(&cobra.Command{Use: "partitions", GroupID: groupRecover, Short: "Add partitions to a topic"}, grow)
}

// grown is what partitions grow prints.
type grown struct {
	*lag.Growth
	Grown bool `json:"grown"`
}

func growPartitions(ctx context.Context, op *opener, total int, yes, dryRun bool) error {
	switch {
	case len(op.settings.topics) != 1:
		return errkind.Usage("name one topic with -t")
	case total < 1:
		return errkind.Usage("give --count, the number of partitions that %s is to have in all", text.Safe(op.settings.topics[0]))
	}
	src, err := op.openSource(ctx, nil)
	if err != nil {
		return err
	}
	preview, err := lag.PreviewGrowth(ctx, src, op.settings.topics[0], total)
	if err != nil {
		return err
	}
	g, topic := grown{Growth: preview}, text.Safe(preview.Topic)
	if g.From == g.To {
		return op.out.print(g, func(w io.Writer) {
			say(w, "Topic %s already has %s. Nothing was changed.", topic, text.Plural(int64(total), "partition"))
		})
	}
	if dryRun {
		return op.out.print(g, func(w io.Writer) {
			g.write(w)
			say(w, "This was a dry run: nothing was changed.")
		})
	}
	g.write(op.out.stderr)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := op.out.confirm(ctx, fmt.Sprintf("Grow %s from %d to %d partitions?", topic, g.From, g.To), yes); err != nil {
		return err
	}
	if err := src.(source.Grower).Grow(ctx, g.Topic, total); err != nil {
		return err
	}
	g.Grown = true
	return op.out.print(g, func(w io.Writer) {
		say(w, "Topic %s now has %d partitions. Clients find the new ones when they next refresh their metadata, by default within 5 minutes.", topic, total)
	})
}

func (g grown) write(w io.Writer) {
	say(w, "No waiting record moves: the backlog stays in the %s that %s has now, and is consumed no faster. Partitions cannot be taken away again.",
		text.Plural(int64(g.From), "partition"), text.Safe(g.Topic))
	switch {
	case g.Records == 0:
		paragraph(w, "The topic has no record to sample, so it is not known how many keys would change partition.")
	case g.Keys == 0:
		paragraph(w, "None of the %s sampled has a key, so they have no order by key to break.", text.Plural(int64(g.Records), "record"))
	default:
		basis := "The keys are placed by " + g.Partitioner + "."
		if g.From == 1 || g.Keys < 10 {
			basis = "That assumes " + g.Partitioner + ", since the sample cannot show how the producers place keys."
		} else if 10*g.Matched < 9*g.Keys {
			basis = fmt.Sprintf("That is only a guess: the producers place keys in a way of their own, or the topic has grown before. The nearest is %s, which fits %s of the keys.",
				g.Partitioner, text.Count(int64(g.Matched)))
		}
		paragraph(w, "Of %s in %s, %s (%.0f%%) would change partition. Their new records can then be consumed before their waiting ones. %s",
			text.Plural(int64(g.Keys), "key"), text.Plural(int64(g.Records), "recent record"), text.Count(int64(g.Moved)), 100*float64(g.Moved)/float64(g.Keys), basis)
	}
	paragraph(w, "A consumer with auto.offset.reset=latest skips what reaches a new partition before it has found it.")
	fmt.Fprintln(w)
}
