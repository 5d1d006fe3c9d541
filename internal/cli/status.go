package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
)

func newStatus(a *app) *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use: "status", GroupID: groupSteer, Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Show the ledger, what is running, and what to do next",
		Long: `Show how many of a spill's records are in each state, the drains and replays that are running,
and the next step. It only reads the store, and does not need the broker. Where the store holds
several spills and none is named, it shows them all; --json needs one.`,
		Example: `  spillway status
  spillway status --watch --store postgres://db/spillway --spill order-service`,
		RunE: func(cmd *cobra.Command, _ []string) error { return showStatus(cmd.Context(), a.open, a.out, watch) },
	}
	cmd.Flags().BoolVar(&watch, "watch", false, "show it afresh each second, until interrupted")
	return cmd
}

func showStatus(ctx context.Context, op *opener, out *printer, watch bool) error {
	st, sp, err := op.openSpill(ctx)
	all := errors.Is(err, store.ErrWhichSpill) && !out.json // A script expects one ledger, and must not read its absence as zero.
	if err != nil && !all {
		return err
	}
	return out.show(ctx, watch, time.Second, func(ctx context.Context) (any, func(io.Writer), error) {
		if all {
			statuses, err := status.ReadAll(ctx, st, op.suggester(""))
			return nil, func(w io.Writer) { writeStatuses(w, statuses) }, err
		}
		s, err := status.Read(ctx, sp, op.suggester(sp.Name))
		return s, func(w io.Writer) { writeStatus(w, s) }, err
	})
}

func writeStatuses(w io.Writer, all []*status.Status) {
	fmt.Fprintf(w, "The store holds %s. To see one alone, name it with --spill.\n", text.Plural(int64(len(all)), "spill"))
	for _, s := range all {
		fmt.Fprint(w, "\n--- ")
		writeStatus(w, s)
	}
}

func writeStatus(w io.Writer, s *status.Status) {
	from := "a plain copy of " + text.List(s.Topics, 4)
	if s.Group != "" {
		from = "group " + s.Group + " on " + text.List(s.Topics, 4)
	} else if s.Snapshot.Settings.Imported != "" {
		from = "dead letters imported from " + text.List(s.Topics, 4)
	} else if s.FromQueue {
		from = "messages taken out of " + text.List(s.Topics, 4)
	}
	fmt.Fprintf(w, "Spill %s: %s, from %s\nStore %s, %s of records\n", s.Spill, text.Safe(from), cmp.Or(text.Safe(s.Broker), "a file"), s.Store, text.Bytes(s.Bytes))
	if s.Packed {
		fmt.Fprintf(w, "Compressed, as %s\n", s.Layout)
	}
	writeLedger(w, s.Ledger)
	if s.Priorities != nil {
		fmt.Fprintf(w, "Priorities: %s\n", text.Safe(s.Priorities.Flags))
	}
	for _, r := range s.Running {
		fmt.Fprintf(w, "\nA %s is running: %s, for %s\n", r.Role, r.Process, text.Duration(time.Since(r.Since).Round(time.Second)))
		if p := r.Progress; p != nil {
			if c := p.Consumers; c != nil {
				writeConsumers(w, c)
			} else {
				fmt.Fprintf(w, "  %s, %d of %s busy, breaker %s\n", speedOf(p), p.Busy, text.Plural(int64(p.Workers), "worker"), p.Breaker)
			}
			if p.Note != "" && (p.LimitedBy != replay.LimitedByConsumers || p.Consumers.Error != "") {
				fmt.Fprintf(w, "  %s\n", text.Safe(p.Note))
			}
			writeTenants(w, p)
		}
	}
	if len(s.Stuck) > 0 {
		fmt.Fprintln(w, "\nRecords that keep failing:")
	}
	for _, r := range s.Stuck {
		fmt.Fprintf(w, "  %s  %d times: %s\n", text.Safe(r.ID), r.Failures, text.Clip(text.Safe(r.Error), 120))
	}
	writeSteps(w, s.Next)
}

func speedOf(p *replay.Progress) string {
	if p.Measuring {
		return "measuring its rate"
	}
	speed := strings.TrimSuffix(text.Rate(p.Rate), "/s") + " records/s"
	if left := lo.FromPtr(p.SecondsLeft); left > 0 && lo.FromPtr(p.Tenants).Down == 0 {
		speed += ", about " + text.Span(left) + " left"
	}
	return speed
}

func writeTenants(w io.Writer, p *replay.Progress) {
	if note := lookAheadNotes[p.LookAhead]; note != "" {
		fmt.Fprintf(w, "  %s\n", note)
	}
	t := p.Tenants
	if t == nil || t.Behind == 0 {
		return
	}
	fmt.Fprintf(w, "  %s behind%s, %s down:\n", text.Plural(int64(t.Behind), "tenant"), lo.Ternary(p.LookAhead == replay.LookAheadDone, "", " so far"), text.Count(int64(t.Down)))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, one := range t.Named {
		state := lo.Compact([]string{lo.Ternary(one.Down, "DOWN", ""), text.Clip(text.Safe(one.Note), 120)})
		fmt.Fprintln(table, strings.TrimRight(fmt.Sprintf("    %s\t%s pending\t%s", text.Safe(one.String()), text.Count(one.Pending), strings.Join(state, ", ")), "\t"))
	}
	_ = table.Flush() // The printer notes a failed write.
	if more := t.Behind - len(t.Named); more > 0 {
		fmt.Fprintf(w, "    and %s more\n", text.Count(int64(more)))
	}
}

var lookAheadNotes = map[string]string{
	replay.LookAheadReading: "still looking ahead, so priorities hold only for the records that it has read",
	replay.LookAheadFull:    "it can look no further ahead, so later records wait until earlier ones are settled",
}

func writeConsumers(w io.Writer, c *replay.Consumers) {
	if c.Error != "" { // Its figures are old, and the note says why.
		return
	}
	fmt.Fprintf(w, "  group %s handles %s, with %s on %s\n", text.Safe(c.Group), text.Rate(c.HandledRate), text.Plural(int64(c.Members), "member"), text.Plural(int64(c.Partitions), "partition"))
	for _, s := range c.Stalled {
		fmt.Fprintf(w, "  not moving for %s: %s, record %s, with %s forwarded\n", text.Duration(time.Since(s.Since).Round(time.Second)), text.Safe(s.ID), text.Safe(cmp.Or(s.Record, "unknown")), text.Count(int64(s.Waiting)))
	}
	if more := c.StalledCount - len(c.Stalled); more > 0 {
		fmt.Fprintf(w, "  and %s more\n", text.Plural(int64(more), "partition"))
	}
}

// asPacks ends a line that names a spill. Rows need no mention.
func asPacks(l staging.Ledger) string {
	return lo.Ternary(l.Packed, ", with "+store.Layout{Packed: true, PackTo: l.PackTo}.String(), "")
}

// writeLedger shows the states that have records, and what was lost.
func writeLedger(w io.Writer, l staging.Ledger) {
	width := len(text.Count(l.Staged))
	fmt.Fprintf(w, "  %-11s %*s\n", "staged", width, text.Count(l.Staged))
	for _, state := range spillway.States() {
		if n := l.States[state]; n > 0 {
			fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %-11s %*s  %s", state, width, text.Count(n), status.Meanings(l)[state]), " "))
		}
	}
	writeProtected(w, lo.FromPtr(l.Protected), len(l.Lost) > 0)
	if len(l.Lost) == 0 {
		return
	}
	var ranges []string
	var offsets int64
	for _, lost := range l.Lost {
		offsets += lost.Len()
		ranges = append(ranges, fmt.Sprintf("%s offsets %d to %d", text.Safe(lost.String()), lost.From, lost.To-1))
	}
	paragraph(w, "LOST: %s expired at the broker before they could be staged: %s. Only their producer can send those records again.",
		text.Plural(offsets, "offset"), text.List(ranges, 8))
}

// writeProtected shows what a watch has kept, and what it came too late for. A drain that has met the same loss lists it itself.
func writeProtected(w io.Writer, p staging.Protected, lossListed bool) {
	if p.Missed > 0 {
		paragraph(w, "MISSED: of the unclaimed records, the application may never read %s, which only a replay from this spill delivers.", text.Count(p.Missed))
	}
	where := text.List(lo.Map(p.LostIn, func(l staging.Lost, _ int) string {
		return fmt.Sprintf("%s offsets %d to %d", text.Safe(l.String()), l.From, l.To-1)
	}), 8)
	if p.Lost > 0 {
		paragraph(w, "LOST: %s expired ahead of the group before a watch could copy them, within %s.%s", text.Plural(p.Lost, "offset"), where,
			lo.Ternary(lossListed, " A drain may have counted the same ones below.", " Only their producer can send those records again."))
	}
	if p.MaybeLost > 0 {
		paragraph(w, "MAY BE LOST: %s expired uncopied, within %s. The application either consumed them in time or jumped over them, which its log shows as an offset reset.",
			text.Plural(p.MaybeLost, "offset"), where)
	}
}
