package text

import (
	"math"
	"strconv"
	"strings"
)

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
