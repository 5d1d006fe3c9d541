package breaker

import (
	"math"
	"time"
)

const (
	// A step multiplies or divides the limit by so much. firstStep is for the first climb, until latency rises.
	smallStep, largeStep, firstStep = 1.1, 1.5, 2
	// minGain is the least gain in throughput, as a share of the rise in concurrency, for which to keep that rise.
	minGain = 0.25
	// restRounds is how long the limit stays where it did best, before the next trial.
	restRounds = 3
	// overloadShare is the share of the calls that usually succeed which must fail for the limit to be lowered at once.
	overloadShare = 0.45
	// A round lasts until it can tell whether a step paid, within these bounds.
	shortestRound, longestRound = 100 * time.Millisecond, 2 * time.Second
)

// Concurrency finds how many calls at a time a target can bear. It tries a
// higher or a lower limit, measures the throughput, and keeps the change only
// if it paid. So it needs no notion of the target's normal latency, and
// follows when that changes. A burst of failures lowers the limit at once.
//
// It reads no clock, and is not safe for concurrent use.
type Concurrency struct {
	limit, most int
	round       round
	// last is the previous round, against which a trial is judged.
	last measured
	up   bool
	step float64
	rest int
	// failing is the share of the latest calls that failed, and usual that of many more.
	failing, usual float64
	outcomes       int
	// lowered is when failures last lowered the limit.
	lowered time.Time
}

// measured is what a round has shown.
type measured struct {
	limit      int
	throughput float64
	// latency is the seconds for each record, in the calls that succeeded.
	latency float64
}

// Observation is one call that has ended.
type Observation struct {
	End  time.Time
	Took time.Duration
	// Done is how many records the target took: 0 if the call failed.
	Done int
	// Busy is how many calls were in flight, with this one.
	Busy int
	// Slow means that the call came near the time at which it would count against the breaker.
	Slow bool
}

// round is the calls under one limit.
type round struct {
	// warmUp is how many calls are still to end that began under the last limit.
	warmUp      int
	began       time.Time
	calls, done int
	busy, slow  int
	seconds     float64
	// The sums of the squares of the calls' seconds and records, and of their products.
	seconds2, done2, product float64
	// succeeding is the part of seconds that calls took which succeeded.
	succeeding float64
}

// NewConcurrency returns a limit that starts at initial, and never passes most.
func NewConcurrency(initial, most int) *Concurrency {
	c := &Concurrency{most: max(most, 1)}
	c.Restart(initial)
	c.step = firstStep
	return c
}

// Limit returns how many calls may be in flight.
func (c *Concurrency) Limit() int { return c.limit }

// Restart climbs again from a low limit, as a target needs that has just recovered.
func (c *Concurrency) Restart(limit int) {
	*c = Concurrency{most: c.most, up: true, step: largeStep}
	c.set(limit, 0)
}

func (c *Concurrency) set(limit, busy int) {
	c.limit = min(max(limit, 1), c.most)
	c.round = round{warmUp: busy}
}

// Observe takes in a call, and may change the limit. Leave out calls that say nothing of the target, such as rejected ones.
func (c *Concurrency) Observe(o Observation) {
	r := &c.round
	if overloaded := c.countOutcome(o); overloaded {
		c.up, c.step, c.rest, c.last.limit, c.lowered = true, smallStep, 16*restRounds, 0, o.End
		c.failing = 0.9 * c.overload()
		c.set(min(c.limit, o.Busy+1)*85/100, o.Busy)
		return
	}
	if r.warmUp > 0 {
		r.warmUp--
		return
	}
	if r.calls == 0 {
		r.began = o.End
	}
	took, done := o.Took.Seconds(), float64(o.Done)
	r.calls, r.done, r.busy, r.seconds = r.calls+1, r.done+o.Done, r.busy+o.Busy, r.seconds+took
	r.seconds2, r.done2, r.product = r.seconds2+took*took, r.done2+done*done, r.product+done*took
	if o.Done > 0 {
		r.succeeding += took
	}
	if o.Slow {
		r.slow++
	}
	if r.complete(o.End, c.limit, math.Log(c.step)/5) {
		c.endRound(o.Busy)
	}
}

// countOutcome counts a call, and reports whether so many of the latest have failed that the
// breaker is about to open. A target that sheds load does that within moments,
// since each call too many fails and makes room for the next. A steady share of
// failures, as from one broken shard, does not, and fewer calls would not cure it.
func (c *Concurrency) countOutcome(o Observation) (overloaded bool) {
	failed := 0.0
	if o.Done == 0 {
		if !c.lowered.IsZero() && !o.End.Add(-o.Took).After(c.lowered) {
			return false // The limit has been lowered for it already.
		}
		failed = 1
	}
	latest := 2*c.limit + 32
	c.outcomes = min(c.outcomes+1, 16*latest)
	c.failing += (failed - c.failing) / float64(latest)
	c.usual += (failed - c.usual) / float64(c.outcomes)
	return o.Done == 0 && c.failing > c.overload()
}

func (c *Concurrency) overload() float64 {
	usual := min(c.usual, 0.5)
	return usual + (1-usual)*overloadShare
}

// complete reports whether the round's throughput is known to within the share given.
func (r *round) complete(now time.Time, limit int, within float64) bool {
	lasted := now.Sub(r.began)
	if r.calls < max(limit, 4) || lasted < shortestRound {
		return false
	}
	done := float64(r.done)
	rate := done / r.seconds
	variance := (r.done2 - 2*rate*r.product + rate*rate*r.seconds2) / (done * done) // That of a ratio of two sums, as a share of it.
	return lasted >= longestRound || r.calls >= 8 && variance <= within*within
}

func (c *Concurrency) endRound(busy int) {
	r := c.round
	if float64(r.busy) < 0.75*float64(r.calls*c.limit) || r.done == 0 || r.seconds == 0 {
		c.last.limit = 0 // Something else held the calls back, so the round says nothing of this limit.
		c.set(c.limit, 0)
		return
	}
	// By Little's law, which unlike a count is not thrown by calls that end in waves.
	throughput, last := float64(c.limit*r.done)/r.seconds, c.last
	c.last = measured{c.limit, throughput, r.succeeding / float64(r.done)}
	switch last.limit {
	case 0:
	case c.limit:
		if change := throughput / last.throughput; change < 0.75 || change > 1/0.75 { // The target is not what it was.
			c.up, c.step, c.rest = change > 1, math.Sqrt(largeStep), 0
		}
	default:
		least := minGain
		if 2*r.slow > r.calls {
			least = 0.9 // More latency would open the breaker.
		}
		rise := math.Log(float64(c.limit) / float64(last.limit))
		gain := math.Log(throughput/last.throughput) / rise
		if (gain > least) != c.up {
			overshot := c.step > largeStep // The best may still lie above the last limit.
			if c.last, c.up, c.step, c.rest = last, !c.up, smallStep, restRounds; overshot {
				c.up, c.rest = true, 0
			}
			c.set(last.limit, busy)
			return
		}
		c.step = max(c.step, min(1+(c.step-1)*1.5, largeStep))
		if c.up && math.Log(c.last.latency/last.latency) > rise/4 {
			c.step = smallStep // The knee is near. Latency tells that, whatever fails by chance.
		}
	}
	if c.rest > 0 {
		c.rest--
		c.set(c.limit, 0)
		return
	}
	c.takeStep(busy)
}

// takeStep raises or lowers the limit, and turns round at either end.
func (c *Concurrency) takeStep(busy int) {
	if c.up && c.limit == c.most || !c.up && c.limit == 1 {
		c.up, c.step, c.rest = !c.up, smallStep, 2*restRounds
		c.set(c.limit, 0)
	} else if c.up {
		c.set(int(math.Ceil(float64(c.limit)*c.step)), busy)
	} else {
		c.set(int(float64(c.limit)/c.step), busy)
	}
}
