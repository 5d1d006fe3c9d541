package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag/plan"
)

func writePlan(w io.Writer, p plan.Estimate, within time.Duration) {
	say(w, "%s\n", p.Verdict())
	row := func(name, format string, args ...any) {
		fmt.Fprintf(w, "  %-18s %s\n", name, fmt.Sprintf(format, args...))
	}
	backlog := text.Plural(p.Lag, "record")
	if p.BacklogBytes != nil && p.Lag > 0 {
		backlog += ", " + bytesOf(*p.BacklogBytes)
	}
	row("lag", "%s", backlog)
	if p.RowsRoom != nil && p.Lag > 0 {
		row("room for a drain", "about %s as rows, %s %s as packs", bytesOf(*p.RowsRoom), lo.Ternary(p.PacksMeasured, "about", "at most"), bytesOf(*p.PacksRoom))
		writeHanging(w, strings.Repeat(" ", 21), p.RoomBasis)
	} else if p.Lag > 0 {
		row("room for a drain", "unknown: give --message-size")
	}
	row("age", "%s", spanOr(p.LagAgeSeconds, "unknown"))
	if p.Known.ProduceRate {
		row("produced", "%s", text.Rate(p.ProduceRate))
	}
	if p.Conclusive() {
		consumed := text.Rate(p.ConsumeRate)
		if p.ConsumeRateRough {
			consumed = "roughly " + consumed
		}
		row("consumed", "%s: %s at %s", consumed, text.Plural(int64(p.EffectiveConsumers), "working consumer"), text.Rate(p.ConsumerRate))
		catchUp := spanOr(p.CatchUpSeconds, "never")
		if longer := spanOr(p.CatchUpWithArrivalsSeconds, "never"); longer != catchUp {
			catchUp += "; " + longer + " with what arrives during the pause"
		}
		row("catch-up", "%s", catchUp)
		if hot := p.Hottest; hot != nil {
			row("hottest partition", "%s", strings.TrimSpace(fmt.Sprintf("%s lag %s; catch-up alone: %s", text.Safe(hot.Name), text.Count(hot.Lag), spanOr(hot.CatchUpSeconds, "never"))))
		}
		if p.NeededConsumers != nil {
			row("consumers needed", "%s, to catch up within %s", text.Count(*p.NeededConsumers), text.Duration(within))
		}
		row("retention", "%s", retentionLine(p.Result))
		row("risk", "%s", p.Risk)
		if p.Risk != plan.Healthy {
			writeHanging(w, strings.Repeat(" ", 21), p.RiskReason)
		}
		writeLagChart(w, p.Result)
		writeOptions(w, p.Result)
		writeBullets(w, "Mind:", p.Warnings)
	}
	writeBullets(w, "If you drain, relay or recover:", lo.Compact([]string{p.PackAdvice}))
	writeBullets(w, "Assumed:", p.Assumptions)
	if p.Conclusive() && p.Lag > 0 {
		writeBullets(w, "On "+p.System+":", p.Advice)
	}
}

func bytesOf(n float64) string { return text.Bytes(int64(min(n, 1<<62))) }

func retentionLine(r plan.Result) string {
	if r.RetentionSeconds == nil {
		return "no limit in reach"
	}
	line := text.Span(*r.RetentionSeconds) + " by " + r.RetentionLimit
	switch used := r.RetentionUsed; {
	case used == nil:
	case *used > 0 && *used < 0.01:
		line += "; under 1% used"
	case *used > 10:
		line += "; over 1,000% used"
	default:
		line += fmt.Sprintf("; %.0f%% used", math.Floor(*used*100+1e-9)) // Rounding up could contradict the risk.
	}
	return line
}

func spanOr(seconds *float64, otherwise string) string {
	if seconds == nil {
		return otherwise
	}
	return text.Span(*seconds)
}

// writeLagChart draws the lag from now until it ends or reaches the limit of retention.
func writeLagChart(w io.Writer, r plan.Result) {
	const rows, columns = 5, 48
	span := r.Horizon()
	top := max(r.LagAt(0), r.LagAt(span))
	if top == 0 {
		return
	}
	label := func(records float64) string { return text.Count(int64(min(math.Round(records), 1<<62))) }
	limit, limitRow := *cmp.Or(r.RetentionLag, new(0.0)), 0
	toScale := r.RetentionLag != nil && limit <= 2*top
	if toScale {
		top = max(top, limit)
		limitRow = max(1, int(math.Round(limit/top*rows)))
	}
	width := len(label(max(top, limit)))
	fmt.Fprintln(w)
	if r.RetentionLag != nil && !toScale {
		fmt.Fprintf(w, "  %*s :%s retention, off scale\n", width, label(limit), strings.Repeat("-", columns-10))
	}
	for row := rows; row > 0; row-- {
		line, left, right := []byte(strings.Repeat(" ", columns)), "", ""
		if row == rows {
			left = label(top)
		}
		if row == limitRow {
			line, right = []byte(strings.Repeat("-", columns)), " retention"
		}
		for i := range line {
			if r.LagAt(span*float64(i)/(columns-1))/top*rows >= float64(row)-0.5 {
				line[i] = '#'
			}
		}
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %*s |%s%s", width, left, line, right), " "))
	}
	fmt.Fprintf(w, "  %*s +%s\n  %*s  now%*s\n", width, "0", strings.Repeat("-", columns), width, "", columns-3, text.Span(span))
}

func writeOptions(w io.Writer, r plan.Result) {
	const format = "  %-16s %-10s %-8s %s"
	fmt.Fprintf(w, "\n"+format+"\n", "OPTION", "CATCH-UP", "RISK", "HOW")
	for _, o := range r.Options {
		catchUp := spanOr(o.CatchUpSeconds, "never")
		if o.Name == "drain" {
			catchUp = "by replay"
		} else if o.Name == "recover" && r.ConsumerRate == 0 {
			catchUp = spanOr(o.CatchUpSeconds, "unknown")
		}
		if longer := o.CatchUpWithArrivalsSeconds; longer != nil && text.Span(*longer) != catchUp {
			o.Detail += " With what arrives during the pause: " + text.Span(*longer) + "."
		}
		writeHanging(w, fmt.Sprintf(format, strings.ReplaceAll(o.Name, "_", " "), catchUp, o.Risk, ""), o.Detail)
	}
}

func writeBullets(w io.Writer, title string, sentences []string) {
	if len(sentences) > 0 {
		fmt.Fprintln(w, "\n"+title)
	}
	for _, s := range sentences {
		writeHanging(w, "  - ", s)
	}
}

// writeHanging folds a paragraph to fit 80 columns beside its lead.
func writeHanging(w io.Writer, lead, paragraph string) {
	fmt.Fprintln(w, lead+strings.ReplaceAll(text.Wrap(paragraph, 79-len(lead)), "\n", "\n"+strings.Repeat(" ", len(lead))))
}
