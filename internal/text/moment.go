package text

import (
	"strings"
	"time"
)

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
