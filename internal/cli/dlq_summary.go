package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

func newDLQSummary(a *app) *cobra.Command {
	var opts dlq.SummaryOptions
	cmd := &cobra.Command{
		Use: "summary", Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Group the dead letters by cause",
		Long: `Group the dead letters by their error, with its IDs, numbers, times and quoted values masked.
The other dlq commands take a cause's ID as --cause. It is the same in every spill and every run.`,
		Example: `  spillway dlq summary
  spillway dlq summary --since 1h --json`,
		RunE: onDesk(a.open, func([]string) error {
			return cmp.Or(a.settings.positive("limit"), opts.Validate())
		}, func(ctx context.Context, d desk) error {
			sum, err := d.Summary(ctx, opts)
			if err != nil {
				return err
			}
			return d.out.print(sum, func(w io.Writer) {
				writeCauses(w, d.spill.Name, sum)
				writeSteps(w, d.causeSteps(sum))
			})
		}),
	}
	addFilter(cmd.Flags(), &opts.Filter)
	cmd.Flags().Var(count(&opts.Limit, 20), "limit", "causes to show; at most 1,000")
	a.settings.schemas.add(cmd.Flags())
	return cmd
}

func writeCauses(w io.Writer, spill string, sum *dlq.Summary) {
	causes := text.Plural(int64(len(sum.Causes)+sum.MoreCauses), "cause")
	switch total := text.Plural(sum.Total, "dead letter"); {
	case sum.Total == 0 && sum.Count == 0:
		fmt.Fprintf(w, "Spill %s has no dead letters.\n", spill)
	case sum.Count == 0:
		fmt.Fprintf(w, "Spill %s has %s, but none that these flags pick.\n", spill, total)
	case sum.Count < sum.Total:
		fmt.Fprintf(w, "Spill %s has %s. These flags pick %s, with %s.\n", spill, total, text.Count(sum.Count), causes)
	default:
		fmt.Fprintf(w, "Spill %s has %s, with %s.\n", spill, text.Plural(sum.Count, "dead letter"), causes)
	}
	rest := sum.Count
	for _, c := range sum.Causes {
		rest -= c.Count
		fmt.Fprintf(w, "\n%s  %s", c.ID, text.Plural(c.Count, "dead letter"))
		if c.Holds > 0 {
			fmt.Fprintf(w, ", holding %s", text.Plural(c.Holds, "later record"))
		}
		example := text.Safe(c.Example.ID.String())
		if c.Example.Class == store.Skipped {
			example += " (skipped)"
		}
		fmt.Fprintf(w, "\n  cause    %s\n  example  %s  %s\n", text.Safe(c.Text), example, text.Clip(text.Safe(c.Example.Error), 200))
		if from := describeOrigin(c.Origin); from != "" {
			fmt.Fprintf(w, "           its origin is %s\n", from)
		}
		fmt.Fprintf(w, "  died     %s to %s\n", c.First.Format(time.RFC3339), c.Last.Format(time.RFC3339))
	}
	if sum.MoreCauses > 0 {
		fmt.Fprintf(w, "\nNot shown: %s, with %s. To see more, raise --limit.\n", text.Plural(int64(sum.MoreCauses), "cause"), text.Plural(rest, "dead letter"))
	}
}

func (d desk) causeSteps(sum *dlq.Summary) []status.Step {
	steps := status.SkippedSteps(sum.Skipped)
	if len(sum.Causes) == 0 {
		return steps
	}
	first, pick := sum.Causes[0], filterWords(d.settings)
	if !d.settings.given("cause") {
		pick = append([]string{"--cause", first.ID}, pick...)
	}
	deliver := "Once that cause is fixed, deliver its dead letters in order:"
	if first.Example.Class == store.Skipped {
		deliver = deliverSkipped
	}
	return append(steps,
		d.step("To see the first example, with its record and its history:", "show", quoteID(first.Example.ID)),
		d.redriveStep(deliver, first.Origin, pick...))
}
