package breaker

import "time"

const (
	minOutcomes  = 20
	bucketPeriod = 100 * time.Millisecond
	bucketCount  = 10
)

// result is how a call counts.
type result uint8

const (
	quick result = iota
	slow
	failed
	uncounted
)

// counts is the number of calls with each result.
type counts [uncounted]int

func (t counts) total() int { return t[quick] + t[slow] + t[failed] }

// window holds the recent outcomes: those of the last second, or the last 20
// if that second has fewer. A span of time alone would never collect 20 from a
// slow target; a number alone would let a short run of bad records open the
// breaker on a fast one.
type window struct {
	buckets [bucketCount]counts
	period  int64  // The number of the newest bucket's period.
	second  counts // The sum of the buckets.

	ring [minOutcomes]result
	next int
	last counts // The sum of the ring.
	run  int    // How many have been slow or failed since the last quick one.
}

func (w *window) add(r result, now time.Duration) {
	w.advance(now)
	w.buckets[w.period%bucketCount][r]++
	w.second[r]++

	if w.last.total() == minOutcomes {
		w.last[w.ring[w.next]]--
	}
	w.ring[w.next] = r
	w.next = (w.next + 1) % minOutcomes
	w.last[r]++

	w.run++
	if r == quick {
		w.run = 0
	}
}

func (w *window) advance(now time.Duration) {
	period := int64(now / bucketPeriod)
	for p := max(w.period, period-bucketCount) + 1; p <= period; p++ {
		bucket := &w.buckets[p%bucketCount]
		for r, n := range bucket {
			w.second[r] -= n
		}
		*bucket = counts{}
		w.period = p
	}
}

func (w *window) recent(now time.Duration) counts {
	w.advance(now)
	if w.second.total() >= minOutcomes {
		return w.second
	}
	return w.last
}
