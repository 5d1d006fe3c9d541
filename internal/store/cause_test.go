package store

import (
	"strings"
	"testing"
	"unicode/utf8"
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
