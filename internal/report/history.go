package report

import (
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// Point is a sample as a chart needs it. What was not measured is nil.
type Point struct {
	At     time.Time                `json:"at"`
	States map[spillway.State]int64 `json:"states"`
	// Rate is the records settled a second since the point before, or where those are few, over up to half a minute.
	Rate           *float64 `json:"rate"`
	LatencySeconds *float64 `json:"latency_seconds"`
	BreakerOpen    bool     `json:"breaker_open"`
	// AfterGap means that nothing ran between the point before and this one.
	AfterGap bool `json:"after_gap"`
}

// History turns samples, oldest first, into points.
func History(samples []store.Sample) []Point {
	points := make([]Point, len(samples))
	base := 0
	for i, s := range samples {
		p := Point{At: s.At, States: s.States, BreakerOpen: s.BreakerOpen, AfterGap: gapBefore(samples, i)}
		if p.AfterGap || i > 0 && samples[i-1].Replays == 0 && s.Replays == 0 {
			base = i
		}
		// A rate over less than a second would show one commit as a spike.
		switch took := s.At.Sub(samples[base].At); {
		case took >= time.Second:
			p.Rate, base = new(rateSince(samples, points, base, i)), i
		case base < i:
			p.Rate = points[i-1].Rate
		}
		if s.LatencySeconds > 0 && (p.Rate == nil || *p.Rate > 0) { // A replay repeats its last latency while no call succeeds.
			p.LatencySeconds = &s.LatencySeconds
		}
		points[i] = p
	}
	return points
}

// rateSince returns the rate from sample base to sample i. It looks further back while that
// holds only a few records, or one record in five seconds would be drawn as spikes and standstills.
func rateSince(samples []store.Sample, points []Point, base, i int) float64 {
	const few, longest = 10, 30 * time.Second
	for ; base > 0 && points[base].Rate != nil; base-- {
		before := samples[base-1]
		if settled(before) > settled(samples[base]) || settled(samples[i])-settled(before) > few || samples[i].At.Sub(before.At) > longest {
			break
		}
	}
	return float64(max(0, settled(samples[i])-settled(samples[base]))) / samples[i].At.Sub(samples[base].At).Seconds()
}

func settled(s store.Sample) int64 {
	return s.Staged - s.States[spillway.Pending] - s.States[spillway.Forwarded] - s.States[spillway.Unclaimed] - s.States[spillway.Released]
}

// gapBefore reports whether nothing ran before sample i. A long interval is no gap where those
// around it are long too, since the store keeps fewer samples of old history.
func gapBefore(samples []store.Sample, i int) bool {
	before := func(i int) time.Duration {
		if i < 1 || i >= len(samples) {
			return 0
		}
		return samples[i].At.Sub(samples[i-1].At)
	}
	return before(i) > max(10*time.Second, 3*before(i-1), 3*before(i+1))
}
