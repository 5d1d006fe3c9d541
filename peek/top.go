package peek

import (
	"cmp"
	"context"
	"encoding/json"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/text"
)

const (
	// longestValue is how much of a value is kept. All of it tells one value from another.
	longestValue = 256
	// counterBytes bounds the counts, of which each takes tallyBytes and its value.
	counterBytes = 32 << 20
	tallyBytes   = 96
)

// Ranking is the commonest values of an expression among the records that a query picks.
type Ranking struct {
	Coverage
	// Top has the commonest first.
	Top []Count `json:"top"`
	// Distinct counts the different values. It is null if the counts are Approximate.
	Distinct *int `json:"distinct"`
	// Approximate means that there were too many values to count each. Rare ones were then
	// forgotten along the way, so that a count may be too low, by MaxError at most.
	Approximate bool  `json:"approximate"`
	MaxError    int64 `json:"max_error"`
}

// Count is the records that have one value.
type Count struct {
	// Value is JSON: text, a number, null and so on. If it is Cut, it is the start of its text.
	Value json.RawMessage `json:"value"`
	Cut   bool            `json:"cut,omitempty"`
	// Exact holds the bytes of a value that is not UTF-8, which JSON cannot hold.
	Exact []byte `json:"value_base64,omitempty"`
	// Text is the value for a person, safe for a terminal.
	Text string `json:"text"`
	// Count have been seen to have it, and AtMost may. They are the same unless the Ranking is Approximate.
	Count  int64 `json:"count"`
	AtMost int64 `json:"at_most"`
	// Share is Count over Matched.
	Share float64 `json:"share"`
	// OldestAgeSeconds is the age of the oldest of those counted, or null if none has a timestamp.
	OldestAgeSeconds *float64 `json:"oldest_age_seconds"`
	// Where, if there is one, is an expression that is true of the records with this value.
	Where string `json:"where,omitempty"`
}

// Top counts the records that the query picks by the value of an expression. Its memory is
// bounded, however many the values are and however long.
func (b *Backlog) Top(ctx context.Context, by string, q Query) (*Ranking, error) {
	s, err := b.newScan(q)
	if err != nil {
		return nil, err
	}
	if s.top, err = compileTop(by, q); err != nil {
		return nil, err
	}
	s.counts = &counter{room: counterBytes, index: map[uint64]int32{}}
	if _, err := s.run(ctx, b); err != nil {
		return nil, err
	}
	c := s.counts
	r := &Ranking{Top: []Count{}, Approximate: c.floor > 0, MaxError: c.floor}
	if r.Approximate {
		s.note("There are too many different values to count each, so rare ones were forgotten along the way. A count may be too low by up to %s, "+
			"and a value with no more records than that may be missing. A count that is given without a range is exact.", text.Count(c.floor))
	} else {
		r.Distinct = new(len(c.tallies))
	}
	for _, t := range c.largest(cmp.Or(q.Limit, 20)) {
		r.Top = append(r.Top, t.describe(by, s.Matched))
	}
	r.Coverage = s.Coverage
	return r, nil
}

// ValidateTop returns the error that any call of [Backlog.Top] with the query would, wherever it looks.
func (q Query) ValidateTop(by string) error {
	_, err := compileTop(by, q)
	return cmp.Or(q.Validate(), err)
}

func compileTop(by string, q Query) (*expression.Program, error) {
	if len(q.IDs) > 0 || q.After != (spillway.ID{}) {
		return nil, errkind.Usage("--top counts records and lists none: leave out IDs and --after")
	}
	if n, err := strconv.Atoi(strings.TrimSpace(by)); err == nil {
		return nil, errkind.Usage("--top takes what to count by, and --limit how many to show: write it like --top key --limit %d", n)
	}
	p, err := expression.Compile(by)
	if err != nil {
		return nil, errkind.Usage("--top: %v", err)
	}
	return p, nil
}

// value is an expression's result. Values are told apart by a hash of 64 bits, whose seed no producer knows.
type value struct {
	hash uint64
	// start is the first bytes of the result: its text if isText, and otherwise its JSON.
	start               string
	isText, isTime, cut bool
}

var textSeed, jsonSeed = maphash.MakeSeed(), maphash.MakeSeed()

func valueOf(p *expression.Program, view *expression.View) (v value, err error) {
	result, err := p.Eval(view)
	if err != nil {
		return v, err
	}
	whole, seed := "null", jsonSeed
	if result != nil {
		whole, err = p.Text(result)
	}
	switch result.(type) {
	case string:
		v.isText, seed = true, textSeed
	case time.Time, time.Duration:
		v.isText, v.isTime, seed = true, true, textSeed
	}
	n := min(len(whole), longestValue)
	for n < len(whole) && n > longestValue-utf8.UTFMax && !utf8.RuneStart(whole[n]) {
		n--
	}
	v.hash, v.start, v.cut = maphash.String(seed, whole), strings.Clone(whole[:n]), n < len(whole) // The whole may be a part of a large record.
	return v, err
}

// tally is the count of one value.
type tally struct {
	value
	// count is since the tally was made. Up to missed may have come before that.
	count, missed int64
	oldest        int64
}

// counter counts exactly until its room is full. It then forgets the rarer half of its values, as often as
// needed. That loses at most twice the records over the number of tallies, from any count.
type counter struct {
	room, used int
	index      map[uint64]int32
	tallies    []tally
	// floor is the most records that a value without a tally can have had.
	floor int64
}

func (c *counter) add(v value, millis int64) {
	i, known := c.index[v.hash]
	if !known {
		if c.used >= c.room {
			c.forgetRare()
		}
		i = int32(len(c.tallies))
		c.index[v.hash], c.used = i, c.used+tallyBytes+len(v.start)
		c.tallies = append(c.tallies, tally{value: v, missed: c.floor, oldest: math.MaxInt64})
	}
	t := &c.tallies[i]
	if t.count++; millis > 0 {
		t.oldest = min(t.oldest, millis)
	}
}

func (c *counter) forgetRare() {
	most := lo.Map(c.tallies, func(t tally, _ int) int64 { return t.count + t.missed })
	slices.Sort(most)
	c.floor = most[len(most)/2]
	below, _ := slices.BinarySearch(most, c.floor)
	ties := len(most)/2 + 1 - below // So many at the median go too, which leaves some where all are alike.
	c.tallies = slices.DeleteFunc(c.tallies, func(t tally) bool {
		if t.count+t.missed == c.floor {
			ties--
			return ties >= 0
		}
		return t.count+t.missed < c.floor
	})
	clear(c.index)
	c.used = 0
	for i, t := range c.tallies {
		c.index[t.hash], c.used = int32(i), c.used+tallyBytes+len(t.start)
	}
}

// largest returns the n with the highest counts. The counter cannot be added to afterwards.
func (c *counter) largest(n int) []tally {
	slices.SortFunc(c.tallies, func(a, b tally) int {
		if a.count != b.count {
			return cmp.Compare(b.count, a.count)
		}
		return strings.Compare(a.start, b.start)
	})
	return c.tallies[:min(n, len(c.tallies))]
}

func (t tally) describe(by string, matched int64) Count {
	c := Count{Value: json.RawMessage(t.start), Cut: t.cut, Text: text.Safe(t.start), Count: t.count, AtMost: t.count + t.missed, Share: float64(t.count) / float64(matched)}
	if t.oldest < math.MaxInt64 {
		c.OldestAgeSeconds = new(float64(max(0, time.Now().UnixMilli()-t.oldest)) / 1000)
	}
	valid := utf8.ValidString(t.start)
	if !valid {
		c.Exact = []byte(t.start)
	}
	if t.isText || t.cut || !valid {
		c.Value = jsonl.AppendString(nil, t.start)
	}
	// Text is quoted where it could be taken for another value.
	if t.isText && (t.start == "" || strings.TrimSpace(t.start) != t.start || !t.cut && !t.isNested() && json.Valid([]byte(t.start))) {
		c.Text = `"` + c.Text + `"`
	}
	if t.cut {
		c.Text += "…"
	} else if valid {
		c.Where = t.condition(strings.TrimSpace(by))
	}
	return c
}

// isNested reports whether the value begins as an array or an object does.
func (v value) isNested() bool {
	return strings.HasPrefix(v.start, "[") || strings.HasPrefix(v.start, "{")
}

// condition returns an expression that picks the value, or "".
func (v value) condition(by string) string {
	if strings.ContainsFunc(by, func(r rune) bool { return strings.ContainsRune(" \t\n?:!<>=&|", r) }) {
		by = "(" + by + ")"
	}
	literal := v.start
	switch {
	case v.isTime, v.isNested() && !v.isText:
		return ""
	case v.isText:
		literal = strconv.Quote(v.start)
	case v.start == "null":
		literal = "nil"
	}
	if _, err := expression.Compile(by + " == " + literal); err != nil {
		return ""
	}
	return by + " == " + literal
}
