package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

func newDLQList(a *app) *cobra.Command {
	var opts dlq.ListOptions
	var after string
	cmd := &cobra.Command{
		Use: "list", Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "List the dead letters, and why each died",
		Long: `List the dead letters that are neither redriven nor discarded, a page at a time, in order of
topic, partition and offset. HOLDS counts the later records of its key that wait behind each.`,
		Example: `  spillway dlq list
  spillway dlq list --cause 3f9a1c07be52 --since 2h
  spillway dlq list --where 'error contains "422" && value.sku == "A17"'
  spillway dlq list --json --limit 1000 --after orders:3:1042`,
		RunE: onDesk(a.open, func([]string) (err error) {
			if after != "" {
				if opts.After, err = spillway.ParseID(after); err != nil {
					return fmt.Errorf("--after: %w", err)
				}
			}
			return cmp.Or(a.settings.positive("limit"), opts.Validate())
		}, func(ctx context.Context, d desk) error {
			page, err := d.List(ctx, opts)
			if err != nil {
				return err
			}
			return d.out.print(page, func(w io.Writer) {
				writePage(w, d.spill.Name, page)
				writeSteps(w, d.listSteps(ctx, page, opts.Limit))
			})
		}),
	}
	f := cmd.Flags()
	addFilter(f, &opts.Filter)
	f.Var(count(&opts.Limit, 100), "limit", "dead letters on a page; at most 10,000")
	f.StringVar(&after, "after", "", "begin the page after this `ID`")
	a.settings.schemas.add(f)
	return cmd
}

func writePage(w io.Writer, spill string, page *dlq.Page) {
	switch shown, total := int64(len(page.Letters)), text.Plural(page.Total, "dead letter"); {
	case page.Total == 0 && shown == 0:
		fmt.Fprintf(w, "Spill %s has no dead letters.\n", spill)
		return
	case shown == 0:
		fmt.Fprintf(w, "Spill %s has %s, but none that these flags pick.\n", spill, total)
		return
	case shown < page.Total:
		fmt.Fprintf(w, "Spill %s has %s. This page shows %s.\n\n", spill, total, text.Count(shown))
	default:
		fmt.Fprintf(w, "Spill %s has %s.\n\n", spill, total)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tDIED\tCLASS\tATTEMPTS\tHOLDS\tERROR")
	for _, l := range page.Letters {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\n", text.Safe(l.ID.String()), l.Last.Format(time.RFC3339), l.Class, l.Attempts,
			text.Count(l.Holds), text.Clip(text.Safe(l.Error), 100))
	}
	_ = table.Flush() // As with every other line, a reader that has gone away is no error.
}

func (d desk) listSteps(ctx context.Context, page *dlq.Page, limit int) []status.Step {
	steps, pick := status.SkippedSteps(page.Skipped), filterWords(d.settings)
	if len(page.Letters) == 0 {
		return steps
	}
	if page.Next != (spillway.ID{}) {
		next := append([]string{"list", "--after", quoteID(page.Next)}, pick...)
		if d.settings.typed["limit"] {
			next = append(next, "--limit", strconv.Itoa(limit))
		}
		steps = append(steps, d.step("For the next page:", next...))
	}
	if pick == nil {
		pick = []string{"--all"}
	}
	deliver := "Once the cause is fixed, deliver them in order:"
	if slices.ContainsFunc(page.Letters, func(l dlq.Letter) bool { return l.Class == store.Skipped }) {
		deliver = deliverSkipped
	}
	var from *dlq.Origin
	if first, err := d.Get(ctx, page.Letters[0].ID); err == nil { // It is only for the suggestion.
		from = first.Origin
	}
	return append(steps,
		d.step("To see one, with its record and its history:", "show", quoteID(page.Letters[0].ID)),
		d.redriveStep(deliver, from, pick...))
}
