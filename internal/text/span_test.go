package text

import "testing"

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
