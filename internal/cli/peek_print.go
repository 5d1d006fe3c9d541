package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/schema/framing"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/peek"
)

// headline says how many records were read, and how many of them match.
func (p *peeked) headline(c peek.Coverage) string {
	read := fmt.Sprintf("Read %s of %s in the store", text.Plural(c.Read, strings.TrimSpace(strings.Join(p.states, " or ")+" record")), p.name)
	if c.Source == "broker" {
		read = fmt.Sprintf("Read %s of %s at the broker", text.Plural(c.Read, lo.Ternary(len(p.IDs) > 0, "record", "waiting record")), p.name)
	}
	switch {
	case c.Read > 0 && c.Failed.Count == c.Read:
		return read + ". The expression failed on all of them."
	case p.Where == "" && p.Key == nil || c.Read == 0:
		return read + "."
	case c.Matched == 0 && c.Failed.Count > 0:
		return fmt.Sprintf("%s. The expression failed on %s, and none of the others matches.", read, text.Count(c.Failed.Count))
	case c.Matched == 0:
		return read + ". None of them matches."
	}
	return fmt.Sprintf("%s. %s of them %s (%s).", read, text.Count(c.Matched), text.Verb(c.Matched, "matches", "match"), shareOf(float64(c.Matched)/float64(c.Read)))
}

// shareOf rounds neither a few to none nor most to all.
func shareOf(share float64) string {
	switch {
	case share > 0 && share < 0.001:
		return "<0.1%"
	case share < 1 && share > 0.999:
		return ">99.9%"
	}
	return strconv.FormatFloat(100*share, 'f', 1, 64) + "%"
}

func (p *peeked) writeTop(w io.Writer, r *peek.Ranking) {
	values := ""
	if r.Distinct != nil && *r.Distinct > 0 {
		values = " They have " + text.Plural(int64(*r.Distinct), "value") + "."
	}
	if len(r.Top) > 0 && (r.Distinct == nil || *r.Distinct > len(r.Top)) {
		values += " These are the commonest:"
	}
	say(w, "%s%s", p.headline(r.Coverage), values)
	if len(r.Top) > 0 {
		fmt.Fprintln(w)
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
		fmt.Fprintf(table, "COUNT\tSHARE\tOLDEST\t  %s\n", text.Clip(text.Safe(p.top), 60))
		for _, c := range r.Top {
			count, oldest := text.Count(c.Count), "-"
			if c.AtMost > c.Count {
				count += " to " + text.Count(c.AtMost)
			}
			if c.OldestAgeSeconds != nil {
				oldest = text.Span(*c.OldestAgeSeconds)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t  %s\n", count, shareOf(c.Share), oldest, text.Clip(c.Text, 100))
		}
		_ = table.Flush() // As with every other line, a reader that has gone away is no error.
	}
	writePeekNotes(w, r.Notes)
}

func writePeekNotes(w io.Writer, notes []string) {
	for _, note := range notes {
		paragraph(w, "Note: %s", note)
	}
}

func (p *peeked) writeList(w io.Writer, l *peek.Listing) {
	switch onlyStart := l.Source == "broker" && p.Where == "" && p.Key == nil && !l.Complete && !l.Sampled; {
	case len(p.IDs) > 0 && p.Where == "":
	case onlyStart && l.Total != nil:
		say(w, "About %s of %s %s at the broker.", text.Plural(*l.Total, "record"), p.name, text.Verb(*l.Total, "waits", "wait"))
	case onlyStart:
		say(w, "At least %s of %s %s at the broker.", text.Plural(l.Read, "record"), p.name, text.Verb(l.Read, "waits", "wait"))
	default:
		say(w, "%s%s", p.headline(l.Coverage), describeStates(l))
	}
	switch {
	case len(p.IDs) > 0:
		for i := range l.Records {
			if i > 0 || p.Where != "" {
				fmt.Fprintln(w)
			}
			writePeeked(w, &l.Records[i])
		}
	case len(l.Records) > 0:
		writeRecordTable(w, l.Records)
	}
	for i, a := range l.Absent {
		if i > 0 || len(l.Records) > 0 || p.Where != "" {
			fmt.Fprintln(w)
		}
		say(w, "%s cannot be shown. %s", text.Safe(a.ID.String()), a.Why)
	}
	if l.Truncated {
		paragraph(w, "The list is cut after %s, at --limit or at 8 MiB.", text.Plural(int64(len(l.Records)), "record"))
	}
	writePeekNotes(w, l.Notes)
}

func describeStates(l *peek.Listing) string {
	counts := lo.FilterMap(spillway.States(), func(s spillway.State, _ int) (string, bool) {
		return text.Count(l.States[s]) + " " + string(s), l.States[s] > 0
	})
	if len(counts) == 0 {
		return ""
	}
	return " By state: " + strings.Join(counts, ", ") + "."
}

// writeRecordTable gives each record a row. What holds it follows on a line of its own, unless the row before has said the same.
func writeRecordTable(w io.Writer, records []peek.Record) {
	var rows strings.Builder
	table := tabwriter.NewWriter(&rows, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tSTATE\tAGE\tKEY\tVALUE")
	for i := range records {
		r := &records[i]
		value := r.Current().Value
		if r.Decoded != nil {
			value = r.Decoded
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", peekedName(r), r.State, ageOf(r), keyOf(r, 30), glimpse(value, 50))
	}
	_ = table.Flush() // It writes to memory.
	lines := strings.SplitAfter(rows.String(), "\n")
	fmt.Fprint(w, "\n"+lines[0])
	for i, r := range records {
		fmt.Fprint(w, lines[i+1])
		if i == 0 || !standsLike(&r, &records[i-1]) {
			fmt.Fprintln(w, "    "+r.Why)
		}
	}
	if r, found := lo.Find(records, func(r peek.Record) bool { return r.DecodeError != "" }); found {
		paragraph(w, "Note: Not every value could be decoded. The first is that of %s: %s", peekedName(&r), r.DecodeError)
	} else if lo.SomeBy(records, func(r peek.Record) bool { return r.Decoded == nil && framing.Present(r.Current()) }) {
		paragraph(w, "Note: Some values seem to have a schema. To read them, add --schema-registry URL or --schema-file PATH.")
	}
}

// standsLike reports whether a record stands as the one before does, or waits right behind it.
func standsLike(r, before *peek.Record) bool {
	next := before.ID()
	next.Offset++
	return r.Why == before.Why || r.State == peek.Waiting && r.ID() == next
}

func glimpse(b []byte, most int) string { return text.Clip(printable(b[:min(len(b), 4*most+4)]), most) }

// keyOf quotes a key that begins or ends with a space, which a table would hide.
func keyOf(r *peek.Record, most int) string {
	key := glimpse(r.Key, most)
	return lo.Ternary(strings.TrimSpace(key) == key, key, `"`+key+`"`)
}

func peekedName(r *peek.Record) string {
	if r.Offset < 0 {
		return text.Safe(r.Topic + " " + r.NativeID)
	}
	return text.Safe(r.ID().String())
}

func ageOf(r *peek.Record) string {
	if r.Timestamp.UnixMilli() <= 0 {
		return "-"
	}
	return text.Span(max(0, time.Since(r.Timestamp).Seconds()))
}

// writePeeked shows one record whole.
func writePeeked(w io.Writer, r *peek.Record) {
	say(w, "%s is %s. %s", peekedName(r), r.State, r.Why)
	fmt.Fprintf(w, "\nKey     %s\n", printable(r.Key))
	if r.Timestamp.UnixMilli() > 0 {
		fmt.Fprintf(w, "Time    %s (%s ago)\n", r.Timestamp.UTC().Format(time.RFC3339Nano), ageOf(r))
	}
	if r.NativeID != "" {
		fmt.Fprintf(w, "Native  %s\n", text.Safe(r.NativeID))
	}
	for _, h := range r.Headers[:min(len(r.Headers), shownHeaders)] {
		fmt.Fprintf(w, "Header  %s: %s\n", glimpse([]byte(h.Key), 200), printable(h.Value))
	}
	if more := len(r.Headers) - shownHeaders; more > 0 {
		fmt.Fprintf(w, "Header  and %s more (--json gives all)\n", text.Count(int64(more)))
	}
	now := r.Current()
	shown := decodedValue{value: now.Value, framed: framing.Present(now), JSON: r.Decoded, Error: r.DecodeError}
	if r.Decoded != nil {
		shown.Schema = "decoded"
	}
	writeValue(w, lo.Ternary(r.Corrections > 0, "Value, as corrected", "Value"), shown)
}
