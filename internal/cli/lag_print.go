package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// trendLength is how many measurements a trend shows.
const trendLength = 24

// lagView is what lag prints: one group by partition, or several side by side.
type lagView struct {
	groups            []status.GroupLag
	rows              int
	several, watching bool
	// trends holds each group's totals at the last measurements.
	trends map[string][]int64
	next   []status.Step
}

func (v *lagView) set(groups []status.GroupLag) {
	slices.SortStableFunc(groups, func(a, b status.GroupLag) int { return cmp.Compare(b.Total, a.Total) })
	v.groups = groups
	for _, g := range groups {
		if trend := v.trends[g.Group]; v.watching {
			v.trends[g.Group] = append(trend[max(0, len(trend)+1-trendLength):], g.Total)
		}
	}
}

// document always has lag and partitions. For several groups each partition names its group, and the rest is under groups.
func (v *lagView) document() any {
	if !v.several && len(v.groups) == 1 {
		return v.groups[0]
	}
	type partition struct {
		Group string `json:"group"`
		lag.Partition
	}
	type group struct {
		status.GroupLag
		Partitions []lag.Partition `json:"partitions,omitempty"` // It hides the report's own.
	}
	doc := struct {
		Lag        int64       `json:"lag"`
		Total      int64       `json:"total"`
		Groups     []group     `json:"groups"`
		Partitions []partition `json:"partitions"`
	}{Groups: []group{}, Partitions: []partition{}}
	for _, g := range v.groups {
		doc.Lag, doc.Total, doc.Groups = doc.Lag+g.Lag, doc.Total+g.Total, append(doc.Groups, group{GroupLag: g})
		for _, p := range g.Partitions {
			doc.Partitions = append(doc.Partitions, partition{g.Group, p})
		}
	}
	return doc
}

func (v *lagView) write(w io.Writer) {
	switch {
	case len(v.groups) == 0:
		fmt.Fprintln(w, "There is no such group that this user may see.")
	case v.several:
		v.writeGroups(w)
	default:
		v.writeGroup(w, v.groups[0])
	}
	writeSteps(w, v.next)
}

func (v *lagView) writeGroups(w io.Writer) {
	t := lagTable{header: []string{"GROUP", "STATE", "MEMBERS", "LAG", "STAGED", "AGE", "IN/S", "OUT/S", "SKEW", "TREND", "TOPICS"}, left: "GROUP STATE TREND TOPICS"}
	var notes []string
	about := map[string][]string{}
	for _, g := range v.groups {
		topics := showEach(g.Topics, func(t lag.Topic) string { return t.Name })
		total, staged := countCell(&g.Lag), "-"
		if !measured(g.Report) || g.Lag == 0 && len(g.PastEnd()) > 0 {
			total = "-"
		}
		if len(g.Staged) > 0 {
			staged = text.Count(g.Total - g.Lag)
		}
		t.rows = append(t.rows, []string{
			g.Group, g.State, countCell(g.Consumers), total, staged, ageCell(g.AgeSeconds), rateCell(g.ProduceRate), rateCell(g.ConsumeRate),
			rateCell(g.Skew), sparkline(v.trends[g.Group]), text.List(topics, 2),
		})
		for _, note := range g.Notes {
			if about[note] == nil {
				notes = append(notes, note)
			}
			about[note] = append(about[note], g.Group)
		}
	}
	t.write(w, v.rows, "group")
	for i, note := range notes {
		if i == v.rows && i > 0 {
			say(w, "\nThere %s %s: see --rows 0.", text.Verb(int64(len(notes)-i), "is", "are"), text.Plural(int64(len(notes)-i), "more note"))
			break
		}
		paragraph(w, "%s: %s", text.Safe(text.List(about[note], 3)), text.Safe(note))
	}
}

// measured reports whether a report's lag is a count, and not just the sum of nothing.
func measured(r *lag.Report) bool {
	return slices.ContainsFunc(r.Partitions, func(p lag.Partition) bool { return p.Lag != nil })
}

func (v *lagView) writeGroup(w io.Writer, g status.GroupLag) {
	var about []string
	if g.Group != "" {
		about = append(about, "Group "+text.Safe(g.Group))
	}
	if g.State != "" {
		about = append(about, text.Safe(g.State))
	}
	if g.Consumers != nil {
		about = append(about, text.Plural(int64(*g.Consumers), "consumer"))
	}
	if len(about) > 0 {
		fmt.Fprintln(w, strings.Join(about, ", "))
	}
	width := 8
	for _, f := range g.Facts {
		width = max(width, utf8.RuneCountInString(text.Safe(f.Name)))
	}
	line := func(name, value string) { fmt.Fprintf(w, "  %-*s %s\n", width, name, value) }
	switch {
	case !measured(g.Report):
		line("lag", "not known")
	case g.Lag == 0 && len(g.PastEnd()) > 0:
		line("lag", "not known: the group's offset is past the end")
	case g.Lag > 0 && g.AgeSeconds != nil:
		line("lag", atLeast(g.AtLeast)+text.Count(g.Lag)+", and the oldest has waited "+ageCell(g.AgeSeconds))
	default:
		line("lag", atLeast(g.AtLeast)+text.Count(g.Lag))
	}
	if len(g.Staged) > 0 {
		line("staged", text.Count(g.Total-g.Lag)+" more in the store, which makes "+atLeast(g.AtLeast)+text.Count(g.Total))
	}
	if g.ProduceRate != nil || g.ConsumeRate != nil {
		out := rateCell(g.ConsumeRate)
		if g.ConsumeRateRough {
			out = "roughly " + out
		}
		line("rates", strings.ReplaceAll(fmt.Sprintf("in %s/s, out %s/s", rateCell(g.ProduceRate), out), "-/s", "not known"))
	}
	if trend := strings.TrimSpace(sparkline(v.trends[g.Group]) + " " + direction(g.Report)); trend != "" {
		line("trend", trend)
	}
	if g.Skew != nil && len(g.Partitions) > 1 {
		line("skew", fmt.Sprintf("%.1f (the largest lag over the mean)", *g.Skew))
	}
	for _, f := range g.Facts {
		line(text.Safe(f.Name), text.Safe(f.Value))
	}
	fmt.Fprintln(w)
	v.writePartitions(w, g.Partitions)
	for _, note := range g.Notes {
		paragraph(w, "%s", text.Safe(note))
	}
	writeSteps(w, status.StagedSteps(g.Staged))
}

func atLeast(bound bool) string { return lo.Ternary(bound, "at least ", "") }

func direction(r *lag.Report) string {
	switch {
	case r.GrowthRate == nil || r.Lag == 0:
		return ""
	case *r.GrowthRate > 0:
		return "growing by " + rateCell(r.GrowthRate) + "/s"
	case *r.GrowthRate < 0 && r.AtLeast:
		return "falling by " + rateCell(new(-*r.GrowthRate)) + "/s"
	case *r.GrowthRate < 0:
		return "falling by " + rateCell(new(-*r.GrowthRate)) + "/s, gone in " + ageCell(new(float64(r.Lag)/-*r.GrowthRate))
	}
	return "level"
}

func (v *lagView) writePartitions(w io.Writer, partitions []lag.Partition) {
	if v.rows > 0 && len(partitions) > v.rows {
		partitions = slices.SortedStableFunc(slices.Values(partitions), func(a, b lag.Partition) int {
			return cmp.Compare(lo.FromPtr(b.Lag), lo.FromPtr(a.Lag))
		})
	}
	t := lagTable{header: []string{"TOPIC", "PART", "COMMITTED", "END", "LAG", "READY", "IN FLIGHT", "DELAYED", "AGE", "IN/S", "OUT/S", "HOST"}, left: "TOPIC HOST"}
	for _, p := range partitions {
		t.rows = append(t.rows, []string{
			p.Topic, fmt.Sprint(p.Number), offsetCell(p.Committed), offsetCell(p.End), atLeast(p.AtLeast) + countCell(p.Lag), countCell(p.Ready), countCell(p.InFlight), countCell(p.Delayed),
			ageCell(p.AgeSeconds), rateCell(p.ProduceRate), rateCell(p.ConsumeRate), p.Host,
		})
	}
	t.write(w, v.rows, "partition")
}

// lagTable leaves out the columns that have no value. Those not named in left are aligned right.
type lagTable struct {
	header []string
	left   string
	rows   [][]string
}

func (t lagTable) write(w io.Writer, most int, noun string) {
	rows := t.rows
	if most > 0 {
		rows = rows[:min(most, len(rows))]
	}
	lines := make([]string, len(rows)+1)
	for column, name := range t.header {
		cells, width := []string{name}, len(name)
		for _, row := range rows {
			cell := cmp.Or(text.Safe(row[column]), "-")
			cells, width = append(cells, cell), max(width, utf8.RuneCountInString(cell))
		}
		if name != "LAG" && !slices.ContainsFunc(cells[1:], func(cell string) bool { return cell != "-" }) {
			continue
		}
		if slices.Contains(strings.Fields(t.left), name) {
			width = -width
		}
		for i, cell := range cells {
			lines[i] += fmt.Sprintf("%*s  ", width, cell)
		}
	}
	for _, line := range lines {
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
	if hidden := len(t.rows) - len(rows); hidden > 0 {
		fmt.Fprintf(w, "and %s with no more lag than these: see --rows 0\n", text.Plural(int64(hidden), noun))
	}
}

func countCell[T int | int64](n *T) string {
	if n == nil {
		return "-"
	}
	return text.Count(int64(*n))
}

// offsetCell has no commas, since an offset is there to be pasted.
func offsetCell(n *int64) string {
	if n == nil {
		return "-"
	}
	return fmt.Sprint(*n)
}

func rateCell(rate *float64) string {
	switch {
	case rate == nil:
		return "-"
	case *rate > 0 && *rate < 9.95:
		return fmt.Sprintf("%.1f", max(*rate, 0.1))
	}
	return text.Count(int64(math.Round(*rate)))
}

func ageCell(seconds *float64) string {
	if seconds == nil {
		return "-"
	}
	return text.Seconds(*seconds)
}

// sparkline draws values from their least to their greatest.
func sparkline(values []int64) string {
	if len(values) < 2 {
		return ""
	}
	bars, least := []rune("▁▂▃▄▅▆▇█"), slices.Min(values)
	span := float64(max(1, slices.Max(values)-least))
	line := make([]rune, len(values))
	for i, v := range values {
		line[i] = bars[int(float64(v-least)/span*float64(len(bars)-1))]
	}
	return string(line)
}
