package text

import (
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/spillway/spillway/internal/test/seeded"
)

// parses checks what a parser reads, and the reason that it gives for each refusal.
func parses[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for s, want := range good {
		if got, err := parse(s); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", s, got, err, want)
		}
	}
	for s, why := range bad {
		got, err := parse(s)
		if err == nil || !strings.Contains(err.Error(), why) || !strings.Contains(err.Error(), "write it like") || len(err.Error()) > 250 {
			t.Errorf("%.40q: got %v, %v; want a short refusal with %q", s, got, err, why)
		}
	}
}

func TestParseCount(t *testing.T) {
	parses(t, ParseCount, map[string]int64{
		"0": 0, "010": 10, "1200000": 1.2e6, "1,200,000": 1.2e6, "1_200_000": 1.2e6, "1.2M": 1.2e6, " 1.2 m\r\n": 1.2e6,
		"50K": 5e4, ".5k": 500, "1.001k": 1001, "9223372036854775807": math.MaxInt64,
	}, map[string]string{
		"": "empty", "-1": "negative", "many": "number is missing", "1,5": "commas", "0,500": "commas", "1.200.000": "commas",
		".": "commas", "1.000": "fraction or thousands", "1.0001k": "decimals", "1e6": "unknown", "0x10": "unknown",
		"1 200": "left over", "9223372036854775808": "too large", strings.Repeat("9", 1<<20): "too long",
	})
}

func TestParseSize(t *testing.T) {
	parses(t, ParseSize, map[string]int64{
		"512": 512, "512B": 512, "1KB": 1000, "1.5kb": 1500, "10MiB": 10 << 20, "10 mib": 10 << 20, "256Mi": 256 << 20, "1.2GiB": 1288490188,
	}, map[string]string{
		"10M": "ambiguous", "1.5B": "fraction or thousands", "1KB2": "left over", "9999999TiB": "too large", "MiB": "number is missing",
	})
}

func TestParseDuration(t *testing.T) {
	parses(t, ParseDuration, map[string]time.Duration{
		"0": 0, "0s": 0, "90s": 90 * time.Second, "7d": 7 * day, "1d12h": 36 * time.Hour, " 1H 30m ": 90 * time.Minute,
		"1.5h": 90 * time.Minute, "2w": 14 * day, "500ms": 500 * time.Millisecond, "3µs": 3000,
	}, map[string]string{
		"": "empty", "30": "unit is missing", "1h30": "unit is missing", "-5s": "negative", "1h-5m": "negative",
		"5M": "minutes or months", "1s1h": "large to small", "1s1s": "large to small", "1y": "unknown",
		"0.5ns": "decimals", "106752d": "too large", "106751d24h": "too large",
	})
}

func TestWhatIsPrintedCanBeTypedBack(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		n := rapid.Int64Min(0).Draw(t, "n")
		if got, err := ParseCount(Count(n)); got != n || err != nil {
			t.Fatalf("%s reads as %d, %v", Count(n), got, err)
		}
		d := time.Duration(n)
		if got, err := ParseDuration(Duration(d)); err != nil || (got-d).Abs() > max(d/20, time.Millisecond/2) {
			t.Fatalf("%s reads as %v, %v", Duration(d), got, err)
		}
		size := n % (1 << 49)
		if got, err := ParseSize(Bytes(size)); err != nil || max(got-size, size-got) > size/20+1 {
			t.Fatalf("%s reads as %d, %v", Bytes(size), got, err)
		}
	})
}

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
