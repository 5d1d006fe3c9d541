package store

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/spillway/spillway/internal/test/seeded"
)

func TestCauseOf(t *testing.T) {
	for message, want := range map[string]string{
		`HTTP 422 Unprocessable Entity: order A17 wants -3 of sku-0042`:                    `HTTP 422 Unprocessable Entity: order # wants # of #`,
		`HTTP 404 Not Found: no customer 404`:                                              `HTTP 404 Not Found: no customer #`,
		`no 6f9619ff-8b86-d011-b42d-00c04fc964ff at 10.0.4.17:8080.`:                       `no # at #.`,
		`expired 2026-12-25T03:00:00.120+01:00, 2026-12-25 03:00:00Z, 1.5s or 1,200 ms`:    `expired #, #, # or # ms`,
		`expired Fri, 25 Dec 2026 03:00:00 GMT`:                                            `expired # GMT`,
		`can't ship "red shoes" or 'blue hat' to buyer@example.com, it's late`:             `can't ship '#' or '#' to #, it's late`,
		`violates unique constraint "orders_pkey" (SQLSTATE 23505): Key (id)=(abc) exists`: `violates unique constraint "orders_pkey" (SQLSTATE 23505): Key (id)=(#) exists`,
		`invalid input syntax for type integer: "abc" (SQLSTATE 22P02)`:                    `invalid input syntax for type integer: '#' (SQLSTATE 22P02)`,
		`exit status 3: not UTF-8 in line 12`:                                              `exit status 3: not UTF-8 in line #`,
		`HTTP 400: {"error": "unknown sku \"hat\" in 7", "order":"abc", "qty": 2}`:         `HTTP 400: {"error":"unknown sku '#' in #", "order":"#", "qty":#}`,
		`HTTP 400: {"errors":[{"message":"out of stock"}],"trace":"cut sho…`:               `HTTP 400: {"errors":[{"message":"out of stock"}],"trace":"#"`,
	} {
		if got := causeOf(message); got != want {
			t.Errorf("the cause of %s\n got %s\nwant %s", message, got, want)
		}
	}
	if n := utf8.RuneCountInString(causeOf(strings.Repeat("é", 2000))); n != causeLength {
		t.Errorf("a long error's cause has %d characters, want %d", n, causeLength)
	}
}

// People keep the IDs of causes in scripts, so the quick search must find just what the plain one does.
func TestMaskFindsWhatOneExpressionWould(t *testing.T) {
	whole := regexp.MustCompile(variableParts + `|[\w-]*[0-9][\w-]*(?:[.,:+][\w-]*[0-9][\w-]*)*`)
	pieces := strings.Split(`HTTP|HTTP/1.1|Status|status code:|SQLSTATE|23505|exit code|EXIT status|utf-8|UTF16|int8|uint64|float32|Base64|type|table|column|`+
		`constraint|field|relation|"error"|"id":|"|\"|\|'|)=(|)|Mon|Sat,|25 Dec|Dec  5|2026-12-25|03:00:00|Z|404|7|a|B|_|-|.|,|:|+|@|x.com|é|[| | | | | | `, "|")
	seeded.Check(t, func(t *rapid.T) {
		for range 100 {
			s := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 12).Draw(t, "pieces"), "")
			want, done := "", 0
			for _, m := range whole.FindAllStringSubmatchIndex(s, -1) {
				want, done = want+s[done:m[0]]+maskPart(s, m), m[1]
			}
			if want += s[done:]; mask(s) != want {
				t.Fatalf("%q is masked as %q, want %q", s, mask(s), want)
			}
		}
	})
}
