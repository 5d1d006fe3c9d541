package text

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// quantity is a kind of number that people write with a unit.
type quantity struct {
	name, forms string
	units       map[string]int64 // By lower-case name.
}

var (
	counts = quantity{"count", "1200000, 1,200,000, 1.2M or 50k", map[string]int64{
		"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9,
	}}
	sizes = quantity{"size", "512, 1KB (1,000 bytes) or 10MiB (10 x 1,024 x 1,024)", map[string]int64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
	}}
	durations = quantity{"duration", "500ms, 90s, 5m, 2h, 7d or 1d12h", map[string]int64{
		"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9,
		"m": int64(time.Minute), "h": int64(time.Hour), "d": int64(day), "w": int64(7 * day),
	}}

	// term matches a number and its unit at the start of a string.
	term = regexp.MustCompile(`^([0-9.][0-9.,_]*)\s*(\pL*)\s*`)
	// decimal takes separators only between groups of three, since 1,5 is 1.5 in much of the world.
	decimal = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}([,_]\d{3})+)?(\.\d+)?$`)
)

// ParseCount reads a count: 1200000, 1,200,000, 1.2M or 50k.
func ParseCount(s string) (int64, error) { return counts.parseOne(s) }

// ParseSize reads a size in bytes: 512, 1KB or 10MiB. It refuses 10M, which
// is decimal to some tools and binary to others.
func ParseSize(s string) (int64, error) { return sizes.parseOne(s) }

// ParseDuration reads a duration: 90s, 7d, 1d12h or 0. A day is 24 hours.
func ParseDuration(s string) (time.Duration, error) {
	rest := strings.TrimSpace(s)
	if rest == "0" {
		return 0, nil
	}
	sum := new(big.Rat)
	for larger := int64(0); larger == 0 || rest != ""; {
		t, why := durations.cut(rest)
		switch {
		case why != "":
			return 0, durations.refuse(s, why)
		case t.unit == "M":
			return 0, durations.refuse(s, "M could be minutes or months")
		case larger != 0 && t.scale >= larger:
			return 0, durations.refuse(s, "its units must go from large to small")
		}
		sum.Add(sum, t.value)
		rest, larger = t.rest, t.scale
	}
	n, err := durations.whole(s, sum)
	return time.Duration(n), err
}

// ParseDurations reads a list such as 1s,2s,3s.
func ParseDurations(s string) (list []time.Duration, err error) {
	for word := range strings.SplitSeq(s, ",") {
		d, err := ParseDuration(word)
		if err != nil {
			return nil, err
		}
		list = append(list, d)
	}
	return list, nil
}

// ParseDurationOrNone reads "none" as 0.
func ParseDurationOrNone(s string) (time.Duration, error) {
	if IsNone(s) {
		return 0, nil
	}
	return ParseDuration(s)
}

// ParseDurationsOrNone reads "none" as a list that is empty, and not nil.
func ParseDurationsOrNone(s string) ([]time.Duration, error) {
	if IsNone(s) {
		return []time.Duration{}, nil
	}
	return ParseDurations(s)
}

// IsNone reports whether s is the word that removes a setting.
func IsNone(s string) bool { return strings.EqualFold(strings.TrimSpace(s), "none") }

var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// ParseMoment reads a time in RFC 3339, one like 2026-12-25 03:00, which is in
// the local zone, or a duration before now, such as 2h.
func ParseMoment(s string) (t time.Time, ok bool) {
	if ago, err := ParseDuration(s); err == nil {
		return time.Now().Add(-ago), true
	}
	s = strings.Replace(strings.ToUpper(strings.TrimSpace(s)), " ", "T", 1)
	for _, layout := range timeLayouts {
		if t, err := time.ParseInLocation(layout, s, time.Local); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// amount is a number with its unit, and the text after them.
type amount struct {
	number, unit, rest string
	scale              int64
	value              *big.Rat
}

// cut reads the amount at the start of s, or says why there is none.
func (q quantity) cut(s string) (a amount, why string) {
	m := term.FindStringSubmatch(s)
	switch {
	case s == "":
		return a, "it is empty"
	case s[0] == '-':
		return a, "it is negative"
	case len(s) > 100:
		return a, "it is too long"
	case m == nil:
		return a, "a number is missing"
	case !decimal.MatchString(m[1]):
		return a, "commas go between thousands, and one point before a fraction"
	}
	a = amount{number: m[1], unit: m[2], rest: s[len(m[0]):], scale: q.units[strings.ToLower(m[2])]}
	switch {
	case a.scale == 0 && a.unit == "":
		return a, "a unit is missing"
	case a.scale == 0:
		return a, fmt.Sprintf("the unit %q is unknown or ambiguous", a.unit)
	}
	a.value, _ = new(big.Rat).SetString(strings.NewReplacer(",", "", "_", "").Replace(a.number))
	a.value.Mul(a.value, new(big.Rat).SetInt64(a.scale))
	return a, ""
}

func (q quantity) parseOne(s string) (int64, error) {
	a, why := q.cut(strings.TrimSpace(s))
	switch {
	case why != "":
		return 0, q.refuse(s, why)
	case a.rest != "":
		return 0, q.refuse(s, fmt.Sprintf("%q is left over", a.rest))
	case a.scale == 1 && strings.Contains(a.number, "."): // 1.000 is a thousand in much of the world.
		return 0, q.refuse(s, "a point could mark a fraction or thousands")
	case a.scale&(a.scale-1) == 0 && !a.value.IsInt(): // 1.2GiB is no whole number of bytes, but is clear.
		a.value.SetInt(new(big.Int).Quo(a.value.Num(), a.value.Denom()))
	}
	return q.whole(s, a.value)
}

func (q quantity) whole(s string, v *big.Rat) (int64, error) {
	switch {
	case !v.IsInt():
		return 0, q.refuse(s, "it has too many decimals")
	case !v.Num().IsInt64():
		return 0, q.refuse(s, "it is too large")
	}
	return v.Num().Int64(), nil
}

func (q quantity) refuse(s, why string) error {
	return fmt.Errorf("%q is not a %s (%s): write it like %s", Clip(s, 40), q.name, why, q.forms)
}

// ParseRate reads so many a second: 0.5, 2000, 2k or 2k/s. "none" is 0.
func ParseRate(s string) (float64, error) {
	s = strings.TrimSuffix(strings.TrimSpace(s), "/s")
	if strings.EqualFold(s, "none") {
		return 0, nil
	}
	if f, err := strconv.ParseFloat(s, 64); err == nil && f >= 0 && f < 1e15 {
		return f, nil
	}
	n, err := ParseCount(s)
	return float64(n), err
}

// ParseFraction reads a share: 0.2 or 20%.
func ParseFraction(s string) (float64, error) {
	number, percent := strings.CutSuffix(strings.TrimSpace(s), "%")
	f, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := f >= 0 && f < 1e6; err != nil || !inRange {
		return 0, errors.New("write it like 0.2 or 20%")
	}
	if percent {
		f /= 100
	}
	return f, nil
}
