package progress

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rivo/uniseg"

	"github.com/spillway/spillway/internal/text"
)

const (
	minBar, maxBar = 10, 30
	gap            = "  "
)

// parts are the texts of a line. An empty one is left out.
type parts struct{ verb, percent, counts, rate, left, note string }

func (r reading) parts() parts {
	p := parts{verb: text.Safe(r.Verb), counts: text.Count(r.Done), note: text.Safe(r.Note)}
	if r.Total > 0 {
		p.counts += " of " + text.Count(r.Total)
		p.percent = fmt.Sprintf("%d%%", r.share(100))
	}
	switch {
	case r.rate >= 10:
		p.rate = text.Count(int64(math.Round(r.rate))) + "/s"
	case r.rate >= 0.1:
		p.rate = fmt.Sprintf("%.1f/s", r.rate)
	case r.rate > 0:
		p.rate = fmt.Sprintf("%.2g/s", r.rate)
	}
	switch {
	case r.stalled > 0:
		p.left = "stalled " + text.Duration(r.stalled.Truncate(time.Second))
	case r.left > 0:
		p.left = text.Duration(r.left) + " left"
	}
	return p
}

// share returns how many of n steps are done: all of them only when all the work is.
func (r reading) share(n int) int {
	if r.Done >= r.Total {
		return n
	}
	return min(int(float64(max(r.Done, 0))*float64(n)/float64(r.Total)), n-1)
}

// plain returns the line for a log.
func (r reading) plain() string {
	p := r.parts()
	if p.percent != "" {
		p.counts += " (" + p.percent + ")"
	}
	return join("; ", join(", ", join(" ", p.verb, p.counts), p.rate, p.left), p.note)
}

// fit returns the line for a terminal, in at most so many columns. What tells
// least goes first: the bar, the total, the rate. A note, which says why the
// work waits, keeps up to half of the line.
func (r reading) fit(columns int, colour bool) string {
	p := r.parts()
	done := text.Count(r.Done)
	shortest := cmp.Or(p.percent, done)
	room := columns
	if p.note != "" {
		room -= min(len(gap)+uniseg.StringWidth(p.note), columns/2)
	}
	figures := join(gap, p.percent, p.counts, p.rate, p.left)
	if size := min(room-uniseg.StringWidth(p.verb)-len(" [] ")-uniseg.StringWidth(figures), maxBar); size >= minBar && r.Total > 0 {
		size -= size % 5 // The bar then keeps its size while the figures change theirs.
		filled, empty := strings.Repeat("=", r.share(size)), strings.Repeat(" ", size-r.share(size))
		line := clip(join(gap, join(" ", p.verb, "["+filled+empty+"]", figures), p.note), columns)
		if colour && filled != "" {
			line = strings.Replace(line, "["+filled, "[\x1b[32m"+filled+"\x1b[0m", 1)
		}
		return line
	}
	var line string
	for _, figures := range []string{
		figures,
		join(gap, p.percent, done, p.rate, p.left),
		join(gap, shortest, p.rate, p.left),
		join(gap, shortest, p.left),
		shortest,
	} {
		line = join(" ", p.verb, figures)
		if uniseg.StringWidth(line) <= room {
			break
		}
	}
	return clip(join(gap, line, p.note), columns)
}

func join(separator string, texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(s string) bool { return s == "" }), separator)
}

// clip is text.Clip by columns rather than characters.
func clip(s string, columns int) string {
	s = text.Clip(s, columns)
	for n := columns - 1; uniseg.StringWidth(s) > max(columns, 0); n-- {
		s = text.Clip(s, n)
	}
	return s
}
