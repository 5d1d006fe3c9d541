package progress

import "time"

const (
	rateWindow  = 5 * time.Second
	sampleEvery = 100 * time.Millisecond
	// minSpan is the least time from which a rate is worked out.
	minSpan = time.Second
	// stallAfter is how long work may stand still before its rate means nothing.
	stallAfter = 3 * time.Second
	// maxLeft is the longest time left that is worth showing.
	maxLeft = 1000 * 24 * time.Hour
)

type sample struct {
	at    time.Time
	done  int64
	total int64
}

// pace remembers the last few seconds of a count.
type pace struct {
	samples []sample
	// moved is the latest sample that changed the count.
	moved sample
}

// reading is a Step with what is known of its pace. Zero means not known.
type reading struct {
	Step
	rate          float64
	left, stalled time.Duration
}

func (p *pace) add(now time.Time, s Step) {
	latest := sample{now, s.Done, s.Total}
	if len(p.samples) == 0 || s.Done != p.moved.done || s.Idle {
		p.moved = latest
	}
	if len(p.samples) == 0 || now.Sub(p.samples[len(p.samples)-1].at) >= sampleEvery {
		p.samples = append(p.samples, latest)
	}
	for len(p.samples) > 1 && now.Sub(p.samples[1].at) >= rateWindow {
		p.samples = p.samples[1:]
	}
}

func (p *pace) read(now time.Time, s Step) reading {
	r := reading{Step: s}
	first := p.samples[0]
	span := now.Sub(first.at)
	switch still := now.Sub(p.moved.at); {
	case s.Total > 0 && s.Done == s.Total:
	case s.Pace != nil && s.Pace.Measuring:
	case s.Pace != nil && s.Pace.Rate > 0:
		r.rate = s.Pace.Rate
		if s.Pace.SecondsLeft > 0 {
			r.left = p.timeLeft(s, float64(s.Total-s.Done)/s.Pace.SecondsLeft, span)
		}
	case still >= stallAfter:
		r.stalled = still
	case still >= minSpan && s.Note != "": // It waits for something, and nobody knows how long.
	case span >= minSpan && s.Pace == nil:
		r.rate = float64(s.Done-first.done) / span.Seconds()
		r.left = p.timeLeft(s, r.rate, span)
	}
	return r
}

// timeLeft returns the time left at a rate, or 0. Work that has arrived in the span puts the end off, perhaps for ever.
func (p *pace) timeLeft(s Step, rate float64, span time.Duration) time.Duration {
	if first := p.samples[0]; first.total > 0 && s.Total > first.total {
		rate -= float64(s.Total-first.total) / span.Seconds()
	}
	if seconds := float64(s.Total-s.Done) / rate; rate > 0 && seconds > 0 && seconds < maxLeft.Seconds() {
		return max(time.Duration(seconds*float64(time.Second)).Round(time.Second), time.Second)
	}
	return 0
}
