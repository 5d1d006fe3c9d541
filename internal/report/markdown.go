package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// escapeMarkdown keeps text from becoming markup, a cell's end, a link or a mention. It uses
// entities where not every dialect of Markdown honours a backslash.
var escapeMarkdown = strings.NewReplacer(
	`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`, "#", `\#`,
	"&", "&amp;", "<", "&lt;", ">", "&gt;", "|", "&#124;", "~", "&#126;", "$", "&#36;",
	"://", "&#58;//", "www.", "www&#46;", "@", "&#64;",
).Replace

// Markdown writes the report as GitHub's Markdown.
func (r *Report) Markdown(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "# %s\n", escapeMarkdown(r.title()))
	for _, s := range r.sections() {
		fmt.Fprintf(&b, "\n## %s\n", s.Title)
		for _, p := range s.Paragraphs {
			fmt.Fprintf(&b, "\n%s\n", escapeMarkdown(p))
		}
		if s.Charted {
			fmt.Fprintf(&b, "\n```text\n%s```\n", r.bars())
		}
		if len(s.Rows) == 0 {
			continue
		}
		head, rule := "\n|", "\n|"
		for _, c := range s.Columns {
			head, rule = head+" "+c.Title+" |", rule+"---"
			if c.Class == "number" {
				rule += ":"
			}
			rule += "|"
		}
		b.WriteString(head + rule + "\n")
		for _, row := range s.Rows {
			for _, cell := range row {
				b.WriteString("| " + escapeMarkdown(cell) + " ")
			}
			b.WriteString("|\n")
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// bars draws the history as text, which needs no renderer: a row for each of some points, evenly picked.
func (r *Report) bars() string {
	const rows, width = 24, 30
	most := int64(1)
	for _, p := range r.points {
		most = max(most, p.States[spillway.Pending]+p.States[spillway.Forwarded])
	}
	var b strings.Builder
	line := func(at, bar, pending, forwarded, rate, latency, note string) {
		if r.forwards() {
			pending = fmt.Sprintf("%11s %9s", pending, forwarded)
		}
		b.WriteString(strings.TrimRight(fmt.Sprintf("%-19s  %-30s %11s %9s %8s  %s", at, bar, pending, rate, latency, note), " ") + "\n")
	}
	line("UTC", "", "pending", "forwarded", "settled", "latency", "")
	n, next := min(rows, len(r.points)), 0
	for row := range n {
		i := row * (len(r.points) - 1) / (n - 1)
		p, rate, latency, note := r.points[i], "-", "-", ""
		if slices.ContainsFunc(r.points[next:i+1], func(p Point) bool { return p.BreakerOpen }) {
			note = "breaker open"
		}
		next = i + 1
		if p.Rate != nil {
			rate = text.Rate(*p.Rate)
		}
		if p.LatencySeconds != nil {
			latency = text.Seconds(*p.LatencySeconds)
		}
		pending, forwarded := p.States[spillway.Pending], p.States[spillway.Forwarded]
		line(moment(p.At), strings.Repeat("#", int(((pending+forwarded)*width+most-1)/most)), text.Count(pending), text.Count(forwarded), rate, latency, note)
	}
	return b.String()
}
