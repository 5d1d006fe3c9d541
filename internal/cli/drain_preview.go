package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"

	"github.com/samber/lo"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

func previewDrain(ctx context.Context, out *printer, src source.Source, st *staging.Store, opts drain.Options) error {
	plan, err := drain.Preview(ctx, src, st, opts)
	if err != nil {
		return err
	}
	return printDrainPreview(out, plan, st)
}

func printDrainPreview(out *printer, plan drain.Plan, st *staging.Store) error {
	return out.print(struct {
		drain.Plan
		Store  string `json:"store"`
		DryRun bool   `json:"dry_run"`
	}{plan, st.Location(), true}, func(w io.Writer) {
		writeDrainPreview(w, plan, st.Location())
		if plan.Packed || !plan.Queue {
			paragraph(w, "Layout: %s", describeLayouts(plan))
		}
		if plan.PackAdvice != "" {
			paragraph(w, "%s", plan.PackAdvice)
		}
		fmt.Fprintln(w, "\nNothing was changed. To do it, run the same command without --dry-run.")
	})
}

func writeDrainPreview(w io.Writer, plan drain.Plan, location string) {
	topics := text.Safe(text.List(plan.Topics, 4))
	if plan.Queue && plan.Group != "" {
		say(w, "Would take %s%s of group %s from %s into spill %s, in %s. Their size was not measured. The group moves past each batch once that is staged, and undo cannot move it back.",
			cmp.Or(atLeast(plan.AtLeast), "about "), text.Plural(plan.Records, "record"), text.Safe(plan.Group), topics, plan.Spill, location)
		return
	} else if plan.Queue {
		say(w, "Would take about %s from %s into spill %s, in %s. A queue cannot be read without taking from it, so their size is unknown. What is taken cannot be given back, or compared with the broker.",
			text.Plural(plan.Records, "message"), topics, plan.Spill, location)
		return
	}
	about := lo.Ternary(plan.Estimated, "about ", "")
	say(w, "Would stage %s%s of %s (%s) as spill %s. They need about %s in %s%s.",
		about, text.Plural(plan.Records, "record"), topics, text.Bytes(plan.Bytes), plan.Spill, text.Bytes(plan.Room), location,
		lo.Ternary(plan.PackTo == "", "", " for the ledger, and "+text.Bytes(lo.FromPtr(plan.ObjectBytes))+" in "+text.Safe(plan.PackTo)))
	fmt.Fprintln(w)
	var expired int64
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "PARTITION\tRECORDS\tBYTES\tOFFSET NOW\tAFTER\t")
	for _, p := range plan.Partitions {
		expired += p.Expired
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t\n", text.Safe(p.String()), text.Count(p.Records), text.Bytes(p.Bytes), offsetText(p.Before), offsetText(p.After))
	}
	_ = table.Flush() // As with every other line, a reader that has gone away is no error.
	fmt.Fprintln(w)
	group := fmt.Sprintf("Group %s (%s)", text.Safe(plan.Group), text.Safe(plan.State))
	switch {
	case plan.Group == "":
		say(w, "It is a plain copy: no group moves, and the records are pending at once.")
	case len(plan.Members) > 0:
		say(w, "%s has %s. The copy is safe beside them; a claim needs them stopped.", group, describeMembers(plan.Members))
	default:
		say(w, "%s has no members.", group)
	}
	if plan.Blocked == drain.BlockedUnstagedGap {
		say(w, "Where the group stands before --from, nothing would be claimed: that would skip records.")
	}
	if expired > 0 {
		say(w, "LOST: %s had expired at the broker before anyone read them.", text.Plural(expired, "offset"))
	}
}

// describeLayouts names the drain's layout, and the room for each that it could have.
func describeLayouts(plan drain.Plan) string {
	layout := store.Layout{Packed: plan.Packed, PackTo: plan.PackTo}.String() + lo.Ternary(plan.LayoutFixed, ", which the spill keeps.", ".")
	if plan.RowsRoom == nil || plan.Records == 0 {
		return layout
	}
	return fmt.Sprintf("%s Rows take about %s, and packs (--pack) %s. With --pack-to, %s go there and %s to the store.",
		layout, text.Bytes(*plan.RowsRoom), text.Bytes(*plan.PacksRoom), text.Bytes(*plan.ObjectBytes), text.Bytes(*plan.LedgerRoom))
}

// offsetText writes an offset as the broker's own tools do, so that it can be pasted there.
func offsetText(offset int64) string {
	if offset < 0 {
		return "none"
	}
	return strconv.FormatInt(offset, 10)
}
