package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/text"
)

// value is a flag that is read and shown by functions.
type value[T any] struct {
	into  *T
	kind  string
	parse func(string) (T, error)
	show  func(T) string
}

func (v value[T]) Type() string   { return v.kind }
func (v value[T]) String() string { return v.show(*v.into) }

func (v value[T]) Set(s string) error {
	parsed, err := v.parse(s)
	if err == nil {
		*v.into = parsed
	}
	return err
}

func number[T, N int | ~int64](into *T, initial T, kind string, parse func(string) (N, error), show func(N) string) value[T] {
	*into = initial
	return value[T]{into, kind, func(s string) (T, error) {
		n, err := parse(s)
		return T(n), err
	}, func(n T) string {
		if n == 0 {
			return "0" // The help shows no default for this.
		}
		return show(N(n))
	}}
}

// count is a flag such as 1200000, 1,200,000 or 1.2M.
func count[T int | int64](into *T, initial T) value[T] {
	return number(into, initial, "count", text.ParseCount, func(n int64) string { return strconv.FormatInt(n, 10) })
}

// size is a flag such as 1KB or 10MiB.
func size[T int | int64](into *T, initial T) value[T] {
	return number(into, initial, "size", text.ParseSize, func(n int64) string { return strings.ReplaceAll(text.Bytes(n), " ", "") })
}

// duration is a flag such as 90s or 7d.
func duration(into *time.Duration, initial time.Duration) value[time.Duration] {
	return number(into, initial, "duration", text.ParseDuration, text.Duration)
}

// durations is a flag such as 1s,2s,3s.
func durations(into *[]time.Duration, initial ...time.Duration) value[[]time.Duration] {
	*into = initial
	return value[[]time.Duration]{into, "durations", text.ParseDurations, text.Durations}
}

// moment is a flag such as 2026-12-25T03:00:00Z, 2026-12-25 03:00 in the local zone, or 2h for so long ago.
func moment(into *time.Time) value[time.Time] {
	return value[time.Time]{into, "time", func(s string) (time.Time, error) {
		if t, ok := text.ParseMoment(s); ok && t.Unix() > 0 && t.UTC().Year() <= 9999 {
			return t, nil
		}
		return time.Time{}, errors.New("write a time such as 2026-12-25T03:00:00Z, or a duration ago such as 2h")
	}, func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.UTC().Format("2006-01-02T15:04:05.999Z")
	}}
}

// perSecond is a flag such as 0.5, 2000 or 2k. "none" is 0.
func perSecond(into *float64) value[float64] {
	return value[float64]{into, "rate", text.ParseRate, decimal}
}

// fraction is a flag such as 0.2 or 20%.
func fraction(into *float64) value[float64] {
	return value[float64]{into, "fraction", text.ParseFraction, decimal}
}

func decimal(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }

// workers is a flag that is a number or "auto", which is 0.
func workers(into *int) value[int] {
	return value[int]{into, "count", func(s string) (int, error) {
		if strings.EqualFold(strings.TrimSpace(s), "auto") {
			return 0, nil
		}
		n, err := text.ParseCount(s)
		if err != nil || n < 1 {
			return 0, errors.New("write auto, or a number from 1 up")
		}
		return int(n), nil
	}, func(n int) string {
		if n == 0 {
			return "auto"
		}
		return strconv.Itoa(n)
	}}
}
