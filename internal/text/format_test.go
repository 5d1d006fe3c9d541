package text

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/spillway/spillway/internal/test/seeded"
)

// formats checks a function against a table of its inputs and outputs.
func formats[T comparable](t *testing.T, format func(T) string, table map[T]string) {
	t.Helper()
	for in, want := range table {
		if got := format(in); got != want {
			t.Errorf("%#v: got %q, want %q", in, got, want)
		}
	}
}

func TestCount(t *testing.T) {
	formats(t, Count, map[int64]string{
		0: "0", 999: "999", 1000: "1,000", 1_200_000: "1,200,000", -100: "-100", -123456: "-123,456",
		math.MinInt64: "-9,223,372,036,854,775,808",
	})
}

func TestPlural(t *testing.T) {
	formats(t, func(n int64) string { return Plural(n, "record") }, map[int64]string{0: "0 records", 1: "1 record", 1000: "1,000 records"})
	formats(t, func(noun string) string { return Plural(2, noun) }, map[string]string{
		"batch": "2 batches", "process": "2 processes", "retry": "2 retries", "key": "2 keys", "replay": "2 replays",
	})
}

func TestBytes(t *testing.T) {
	formats(t, Bytes, map[int64]string{
		0: "0 B", 10: "10 B", 1023: "1023 B", 1024: "1 KiB", 1536: "1.5 KiB", 1<<20 - 1: "1 MiB", 100 << 20: "100 MiB",
		-1536: "-1.5 KiB", math.MaxInt64: "8 EiB", math.MinInt64: "-8 EiB",
	})
}

func TestDuration(t *testing.T) {
	formats(t, Duration, map[time.Duration]string{
		0: "0s", 1500: "2µs", 850 * time.Millisecond: "850ms", time.Second - 1: "1s", 1540 * time.Millisecond: "1.5s",
		10*time.Second - 1: "10s", time.Minute - 1: "1m", 200 * time.Second: "3m20s", time.Hour - 1: "1h",
		336 * time.Minute: "5h36m", day - 1: "1d", 36 * time.Hour: "1d12h", -90 * time.Second: "-1m30s",
		math.MaxInt64: "106751d23h", math.MinInt64: "-106751d23h",
	})
}

func TestList(t *testing.T) {
	formats(t, func(s string) string { return List(strings.Fields(s), 3) }, map[string]string{
		"": "", "a": "a", "a b": "a and b", "a b c": "a, b and c", "a b c d e": "a, b, c and 2 more",
	})
	if got := List([]string{"a", "b", "c", "d"}, 0); got != "a, b, c and d" {
		t.Errorf("with no limit: %q", got)
	}
}

func TestSafe(t *testing.T) {
	formats(t, Safe, map[string]string{
		"": "", `é 注文 😀 \n`: `é 注文 😀 \n`, "\ufffd\n": "\ufffd" + `\n`, "a\r\n\tb": `a\r\n\tb`, "\x1b[2J": `\x1b[2J`,
		"\x00\x7f\xff": `\x00\x7f\xff`, "\u009b\u202e\u2028\ufeff": `\u009b\u202e\u2028\ufeff`, "\U000e0041": `\U000e0041`,
	})
	seeded.Check(t, func(t *rapid.T) {
		got := Safe(rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")))
		if !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || Safe(got) != got {
			t.Fatalf("got %q", got)
		}
	})
}

func TestClip(t *testing.T) {
	formats(t, func(n int) string { return Clip("é注文😀", n) }, map[int]string{-1: "", 0: "", 1: "…", 3: "é注…", 4: "é注文😀", 5: "é注文😀"})
}

func TestShellQuoteQuotesOnlyWhenItMust(t *testing.T) {
	formats(t, ShellQuote, map[string]string{
		"orders:3:1042": "orders:3:1042", "a=b": "a=b", "=ls": "'=ls'", "": "''", "it's": `'it'\''s'`, "a\n'": `$'a\012\047'`,
	})
}

func TestNear(t *testing.T) {
	known := []string{"payments", "orders-dlq", "orders", "orders", "order-service", "a", "t1", "t2", "t3", "t4"}
	for typed, want := range map[string][]string{
		"odrers": {"orders"}, " PAYMENTS ": {"payments"}, "order": {"orders", "orders-dlq", "order-service"},
		"orders": {"orders-dlq"}, "prod.payments": {"payments"}, "t5": {"t1", "t2", "t3"}, "A": {"a"},
		"inventory": nil, "b": nil, "": nil,
	} {
		if got := Near(typed, known); !slices.Equal(got, want) {
			t.Errorf("Near(%q) = %q, want %q", typed, got, want)
		}
	}
}

func TestRateAndSpan(t *testing.T) {
	for _, c := range [][2]string{
		{Rate(0), "0/s"}, {Rate(0.25), "0.25/s"}, {Rate(83.333), "83.3/s"}, {Rate(1999.7), "2,000/s"},
		{Span(0), "0 s"}, {Span(0.01), "under 0.1 s"}, {Span(59.99), "1 min"}, {Span(3599), "1 h"}, {Span(7 * 86400), "7 days"}, {Span(1e30), "over 10 years"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}
