// Package text writes numbers, names and addresses for people, and reads the
// counts, durations and sizes that they type.
package text

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/samber/lo"
)

const day = 24 * time.Hour

// Count returns n with its thousands apart: 1,200,000.
func Count(n int64) string { return humanize.Comma(n) }

// Plural returns a count with its noun: "1 record", "3 dead letters", "5 retries".
// Check a new noun: one such as "search" gets only an s, and "index" becomes "indices".
func Plural(n int64, noun string) string {
	return Count(n) + " " + Verb(n, noun, english.PluralWord(2, noun, ""))
}

// Verb returns the form that agrees with a count.
func Verb(n int64, one, many string) string { return lo.Ternary(n == 1, one, many) }

// Bytes returns a size in binary units: 512 B, 1.5 KiB, 256 MiB.
func Bytes(n int64) string {
	size, unit := float64(n), 0
	units := [...]string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for math.Abs(size) >= 1023.5 {
		size /= 1024
		unit++
	}
	decimals := 1
	if math.Abs(size) >= 100 {
		decimals = 0
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', decimals, 64), ".0") + " " + units[unit]
}

// Duration returns d short and rounded: 850ms, 1.5s, 20s, 3m20s, 5h36m, 7d.
// ParseDuration reads the result back.
func Duration(d time.Duration) string {
	switch {
	case d < 0:
		return "-" + Duration(-max(d, -math.MaxInt64))
	case d.Round(time.Microsecond) < time.Millisecond:
		return d.Round(time.Microsecond).String()
	case d.Round(time.Millisecond) < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d.Round(time.Second) < time.Minute:
		return d.Round(time.Second).String()
	case d.Round(time.Second) < time.Hour:
		return twoUnits(d, time.Minute, "m", time.Second, "s")
	case d.Round(time.Minute) < day:
		return twoUnits(d, time.Hour, "h", time.Minute, "m")
	}
	return twoUnits(d, day, "d", time.Hour, "h")
}

// Durations returns a list as [ParseDurations] reads it.
func Durations(list []time.Duration) string {
	words := make([]string, len(list))
	for i, d := range list {
		words[i] = Duration(d)
	}
	return strings.Join(words, ",")
}

// Seconds is Duration for a number of seconds, however large.
func Seconds(s float64) string { return Duration(time.Duration(min(s, 9e9) * float64(time.Second))) }

func twoUnits(d, large time.Duration, largeName string, small time.Duration, smallName string) string {
	d = d.Round(small)
	if rest := int64(d % large / small); rest > 0 {
		return fmt.Sprintf("%d%s%d%s", int64(d/large), largeName, rest, smallName)
	}
	return fmt.Sprintf("%d%s", int64(d/large), largeName)
}

// Rate returns so many a second: 0.25/s, 12.5/s, 2,000/s.
func Rate(perSecond float64) string {
	if size := math.Abs(perSecond); size < 99.5 || size > 1e18 {
		return strconv.FormatFloat(perSecond, 'g', 3, 64) + "/s"
	}
	return Count(int64(math.Round(perSecond))) + "/s"
}

// Span returns an estimate of time in one unit: 20 s, 3.3 min, 55.6 h, 7 days.
// Unlike a time.Duration, it holds any length.
func Span(seconds float64) string {
	in := func(unit float64, name string) string {
		return strings.TrimSuffix(strconv.FormatFloat(seconds/unit, 'f', 1, 64), ".0") + " " + name
	}
	switch {
	case seconds > 0 && seconds < 0.05:
		return "under 0.1 s"
	case seconds < 59.95:
		return in(1, "s")
	case seconds < 3597:
		return in(60, "min")
	case seconds < 72*3600:
		return in(3600, "h")
	case seconds < 3650*86400:
		return in(86400, "days")
	}
	return "over 10 years"
}

// List names up to most items and counts the rest: "a, b and 3 more". If most
// is not positive it names them all.
func List(items []string, most int) string {
	if most > 0 && len(items) > most {
		return strings.Join(items[:most], ", ") + " and " + Count(int64(len(items)-most)) + " more"
	}
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	last := len(items) - 1
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// Wrap folds a paragraph at its spaces into lines of at most so many bytes. A longer word stays whole.
func Wrap(paragraph string, columns int) string {
	var b strings.Builder
	column := 0
	for i, word := range strings.Split(paragraph, " ") {
		switch {
		case i == 0:
		case column > 0 && column+1+len(word) > columns:
			b.WriteByte('\n')
			column = 0
		default:
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += len(word)
	}
	return b.String()
}
