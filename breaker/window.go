package breaker

import "time"

const (
	minOutcomes  = 20
	bucketPeriod = 100 * time.Millisecond
	bucketCount  = 10
)

// verdict is how a call counts.
type verdict uint8

const (
	quick verdict = iota
	slow
	failed
	uncounted
)

// tally counts calls by verdict.
type tally [uncounted]int

func (t tally) total() int { return t[quick] + t[slow] + t[failed] }

// window holds the recent outcomes: those of the last second, or the last 20
// if that second has fewer. A span of time alone would never collect 20 from a
// slow target; a number alone would let a short run of bad records open the
// breaker on a fast one.
type window struct {
	buckets [bucketCount]tally
	period  int64 // The number of the newest bucket's period.
	second  tally // The sum of the buckets.

	ring [minOutcomes]verdict
	next int
	last tally // The sum of the ring.
}

func (w *window) add(v verdict, now time.Duration) {
	w.advance(now)
	w.buckets[w.period%bucketCount][v]++
	w.second[v]++

	if w.last.total() == minOutcomes {
		w.last[w.ring[w.next]]--
	}
	w.ring[w.next] = v
	w.next = (w.next + 1) % minOutcomes
	w.last[v]++
}

func (w *window) advance(now time.Duration) {
	period := int64(now / bucketPeriod)
	for p := max(w.period, period-bucketCount) + 1; p <= period; p++ {
		bucket := &w.buckets[p%bucketCount]
		for v, n := range bucket {
			w.second[v] -= n
		}
		*bucket = tally{}
		w.period = p
	}
}

func (w *window) recent(now time.Duration) tally {
	w.advance(now)
	if w.second.total() >= minOutcomes {
		return w.second
	}
	return w.last
}
