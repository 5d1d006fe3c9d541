package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// section is a part of the report in no format yet: all its strings are plain text.
type section struct {
	Title      string
	Paragraphs []string
	// Charted means that the history is drawn here.
	Charted bool
	Columns []column
	Rows    [][]string
}

// column has a title, and a class that says what it holds: number, time, code or nothing.
type column struct{ Title, Class string }

func (r *Report) title() string { return "Incident report: " + text.Safe(r.spill.Name) }

func (r *Report) sections() []section {
	sections := []section{r.summary(), r.chartSection()}
	if r.forwards() {
		sections = append(sections, r.consumerSection())
	}
	return append(sections, r.timeline(), r.ledgerSection(), r.causeSection(), r.whoSection())
}

func moment(t time.Time) string { return t.UTC().Format(time.DateTime) }

func (r *Report) summary() section {
	from := "without a group"
	if r.spill.Group != "" {
		from = "for group " + r.spill.Group
	}
	l := r.status.Ledger
	s := section{Title: "Summary", Paragraphs: []string{
		text.Safe(fmt.Sprintf("Spillway staged %s%s %s, and delivered %s. In all, %s died at least once.", text.Plural(l.Staged, "record"),
			clause(" of ", text.List(r.status.Topics, 8)), from, text.Count(l.States[spillway.Delivered]), text.Plural(r.everDead, "record"))),
	}}
	open := lo.Map(status.Unsettled(l), func(state spillway.State, _ int) string { return text.Count(l.States[state]) + " " + string(state) })
	outcome := "Every staged record is settled."
	if len(open) > 0 {
		outcome = "It is not over: there are " + text.List(open, 0) + "."
	}
	if len(r.status.Running) > 0 {
		outcome += " A drain or a replay is still running."
	}
	lost := lo.SumBy(l.Lost, staging.Lost.Len)
	if lost > 0 {
		outcome += " LOST: " + text.Plural(lost, "offset") + " expired at the broker before staging; see the ledger."
	}
	span := ""
	if n := len(r.events); n > 0 {
		first, last := r.events[0].At, r.events[n-1].At
		span = fmt.Sprintf("The first event was at %s, and the last %s later. ", moment(first), text.Duration(last.Sub(first)))
	}
	s.Paragraphs = append(s.Paragraphs, outcome)
	if r.status.LastReplay != nil {
		s.Paragraphs = append(s.Paragraphs, r.status.LastReplay.String())
	}
	s.Paragraphs = append(s.Paragraphs, span+"This report was made at "+moment(r.status.Snapshot.Now)+". All times are UTC.")
	return s
}

func (r *Report) chartSection() section {
	if len(r.points) < 2 {
		return section{Title: "Chart", Paragraphs: []string{"There is no history to draw: drains and replays keep it while they run."}}
	}
	return section{Title: "Chart", Charted: true}
}

func (r *Report) timeline() section {
	s := section{Title: "Timeline", Columns: []column{{"When", "time"}, {"What", ""}, {"Who", ""}, {"Command", "code"}}}
	if len(r.events) == 0 {
		s.Paragraphs = []string{"The audit trail is empty."}
	}
	for i, e := range r.events {
		if i == keptEvents && r.omitted > 0 {
			s.Rows = append(s.Rows, []string{"", "Left out here: " + text.Plural(r.omitted, "event") + ". The table spillway_events has them all.", "", ""})
		}
		s.Rows = append(s.Rows, []string{moment(e.At), Describe(e), Who(e), Command(e)})
	}
	return s
}

func (r *Report) ledgerSection() section {
	s := section{Title: "Ledger", Columns: []column{{"State", "time"}, {"Records", "number"}, {"Meaning", ""}}}
	for _, state := range spillway.States() {
		if n := r.status.States[state]; n > 0 {
			s.Rows = append(s.Rows, []string{string(state), text.Count(n), status.Meanings(r.status.Ledger)[state]})
		}
	}
	s.Rows = append(s.Rows, []string{"staged", text.Count(r.status.Staged), "all of the above"})
	if r.status.Packed {
		s.Paragraphs = []string{"The records are kept as " + r.status.Layout + "."}
	}
	for _, lost := range r.status.Lost {
		s.Paragraphs = append(s.Paragraphs, fmt.Sprintf("Lost: %s offsets %d to %d expired before they could be staged.", text.Safe(lost.String()), lost.From, lost.To-1))
	}
	return s
}

func (r *Report) causeSection() section {
	s := section{Title: "Causes of dead letters", Columns: []column{
		{"Cause", "code"}, {"Records", "number"}, {"Still dead", "number"}, {"Redriven", "number"}, {"Discarded", "number"}, {"First", "time"}, {"Last", "time"},
	}}
	switch {
	case len(r.causes) == 0:
		s.Paragraphs = []string{"No record has been a dead letter."}
	case len(r.causes) > keptCauses:
		s.Paragraphs = []string{fmt.Sprintf("These are the %d largest causes; there are more.", keptCauses)}
	}
	for _, c := range r.causes[:min(len(r.causes), keptCauses)] {
		if c.skipped == c.count {
			c.text = "skipped: " + c.text
		} else if c.skipped > 0 {
			c.text += " (" + text.Count(c.skipped) + " of them skipped)"
		}
		s.Rows = append(s.Rows, []string{
			text.Safe(c.text), text.Count(c.count), text.Count(c.dead), text.Count(c.count - c.dead - c.discarded), text.Count(c.discarded),
			moment(time.UnixMilli(c.first)), moment(time.UnixMilli(c.last)),
		})
	}
	return s
}

func (r *Report) whoSection() section {
	s := section{Title: "Who did what", Columns: []column{{"Who", ""}, {"Action", "time"}, {"Times", "number"}, {"First", "time"}, {"Last", "time"}}}
	for _, d := range slices.SortedStableFunc(slices.Values(r.actions), func(a, b *actionCount) int { return strings.Compare(a.who, b.who) }) {
		if !slices.Contains([]string{"replay_end", "breaker_open", "breaker_closed"}, d.action) { // No person causes these.
			s.Rows = append(s.Rows, []string{d.who, text.Safe(d.action), text.Count(d.times), moment(d.first), moment(d.last)})
		}
	}
	if len(s.Rows) == 0 {
		s.Paragraphs = []string{"Nobody has done anything yet."}
	}
	return s
}
