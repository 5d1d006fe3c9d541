// Package speed measures how fast a count rises, whether by thousands a second or by one a minute.
//
// A rate is taken from one rise to another, and over several of them. A window of
// fixed length would hold now one slow record and now none, and show that as a stall.
package speed

import (
	"slices"
	"time"
)

const (
	// The rate is of the last few seconds and rises, and the steady rate of the last half minute.
	recentSpan, steadySpan = 3 * time.Second, 30 * time.Second
	leastGaps              = 5
	// leastSpan is the shortest time that a rate is trusted from.
	leastSpan = time.Second
	// A gap is out of line once it is so many times longer than the others.
	outOfLine = 3
)

type rise struct {
	at    time.Time
	count int64
}

// Meter follows a count. It reads no clock.
type Meter struct {
	start rise
	rises []rise
}

// Reading is how fast the count rises, a second. All is zero while it stands still.
type Reading struct {
	Rate float64
	// Steady changes less from one moment to the next, for an estimate of time. It is 0 while Measuring.
	Steady float64
	// Measuring means that too little has happened to trust the rate, or to call it a standstill.
	Measuring bool
}

// Restart forgets the pace so far.
func (m *Meter) Restart(now time.Time, count int64) { *m = Meter{start: rise{now, count}} }

// Add notes the count, which never falls.
func (m *Meter) Add(now time.Time, count int64) {
	if m.start.at.IsZero() {
		m.Restart(now, count)
	}
	if count == m.last().count {
		return
	}
	m.rises = append(m.rises, rise{now, count})
	recent, steady := m.window(recentSpan), m.window(steadySpan)
	// After a real change of pace, the older rises would only mislead.
	if a, b := rateOf(recent, now), rateOf(steady, now); a > 2*b || b > 2*a {
		steady = recent
	}
	m.rises = steady
}

func (m *Meter) last() rise {
	if len(m.rises) == 0 {
		return m.start
	}
	return m.rises[len(m.rises)-1]
}

// window returns the latest rises that cover a span, but none from before a standstill that is over.
func (m *Meter) window(span time.Duration) []rise {
	first, longest := max(0, len(m.rises)-1), time.Duration(0)
	for ; first > 0; first-- {
		covered, gap := m.last().at.Sub(m.rises[first].at), m.rises[first].at.Sub(m.rises[first-1].at)
		if covered >= span && len(m.rises)-first > leastGaps || covered >= leastSpan && gap > patience(longest) {
			break
		}
		longest = max(longest, gap)
	}
	return m.rises[first:]
}

// patience is how long a count that usually rises after this gap may stand still.
func patience(usual time.Duration) time.Duration { return max(recentSpan, outOfLine*usual) }

// rateOf is the rate from the first of the rises until a time.
func rateOf(rises []rise, until time.Time) float64 {
	if len(rises) < 2 || !until.After(rises[0].at) {
		return 0
	}
	return float64(rises[len(rises)-1].count-rises[0].count) / until.Sub(rises[0].at).Seconds()
}

// Read returns the pace. expected is the gap between two rises that is known to be normal, or 0.
func (m *Meter) Read(now time.Time, expected time.Duration) Reading {
	last, recent := m.last(), m.window(recentSpan)
	gaps := []time.Duration{0, expected}
	for i := 1; i < len(m.rises); i++ {
		gaps = append(gaps, m.rises[i].at.Sub(m.rises[i-1].at))
	}
	slices.Sort(gaps)
	// One long gap alone may have been an outage, so the second longest is the usual one.
	longest, usual := gaps[len(gaps)-1], max(gaps[len(gaps)-2], expected)
	switch {
	case m.start.at.IsZero():
		return Reading{Measuring: true}
	case now.Sub(last.at) > patience(usual):
		return Reading{}
	case len(recent) < 2:
		return Reading{Measuring: true, Rate: float64(last.count-m.start.count) / max(now.Sub(m.start.at), expected, leastSpan/5).Seconds()}
	}
	until := last.at
	if overdue := now.Add(-usual); overdue.After(until) { // The time that the next rise is late by counts too.
		until = overdue
	}
	if last.at.Sub(recent[0].at) < leastSpan || longest > patience(usual) {
		return Reading{Measuring: true, Rate: rateOf(recent, until)}
	}
	return Reading{Rate: rateOf(recent, until), Steady: rateOf(m.rises, until)}
}
