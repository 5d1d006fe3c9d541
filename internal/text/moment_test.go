package text

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestParseMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for s, want := range map[string]time.Time{
			"2026-12-25T03:00:00.5Z":   time.Date(2026, 12, 25, 3, 0, 0, 5e8, time.UTC),
			" 2026-12-25t04:00+01:00 ": time.Date(2026, 12, 25, 3, 0, 0, 0, time.UTC),
			"2026-12-25 03:00":         time.Date(2026, 12, 25, 3, 0, 0, 0, time.Local),
			"2026-12-25":               time.Date(2026, 12, 25, 0, 0, 0, 0, time.Local),
			"2h":                       time.Now().Add(-2 * time.Hour),
			"01/02/2026":               {},
			"":                         {},
		} {
			if got, ok := ParseMoment(s); !got.Equal(want) || ok == want.IsZero() {
				t.Errorf("%q is %v, %v; want %v", s, got, ok, want)
			}
		}
	})
}
