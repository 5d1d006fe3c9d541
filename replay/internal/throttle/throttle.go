// Package throttle keeps to a target's Retry-After, and then paces the calls just
// below the rate that the target took, so that it seldom has to ask for a pause again.
// It reads no clock, and is not safe for concurrent use.
package throttle

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

const (
	// After a pause the pace creeps from nine tenths of what the target took to all of it, in hold.
	// It then rises ever faster, doubling first in rise, and is given up after four times that.
	hold, rise = 15 * time.Second, 5 * time.Second
	// The first pause shows only a least rate, from which the pace doubles in each search until the next.
	search = time.Second
	// Pauses that still come at a pace so many times lower are not about the rate. There is then no pace for giveUpFor.
	giveUpAt, giveUpFor = 3, time.Minute
	// Calls are counted by the period in which they began.
	period, periods = 20 * time.Millisecond, 64
)

// Throttle is for one target. Its zero value allows every call.
type Throttle struct {
	// until is when the pause ends, and resumed when sending last began.
	until, resumed time.Time
	// refused is when the first call began that has asked for the pause, until that is over.
	refused time.Time
	taken   [periods]struct {
		period int64
		calls  int
	}
	// limiter is nil while there is no pace. That is made from base and holds.
	limiter *rate.Limiter
	base    float64
	holds   time.Duration
	// trusted is the last base that was not set by a pause which came while the pace was held.
	trusted float64
	givenUp time.Time
}

// Paused returns for how much longer the target has asked to be left alone.
func (t *Throttle) Paused(now time.Time) time.Duration { return max(0, t.until.Sub(now)) }

// Pace returns the calls a second that it allows, or 0 for any number.
func (t *Throttle) Pace() float64 {
	if t.limiter == nil {
		return 0
	}
	return float64(t.limiter.Limit())
}

// Allows reports whether a call may begin. If one does, the owner calls [Throttle.Begin].
func (t *Throttle) Allows(now time.Time) bool {
	return t.refused.IsZero() && (t.limiter == nil || t.limiter.TokensAt(now) >= 1)
}

// Begin counts a call.
func (t *Throttle) Begin(now time.Time) {
	if t.resumed.IsZero() {
		t.resumed = now
	}
	if t.limiter != nil {
		t.limiter.AllowN(now, 1)
	}
	t.count(now, 1)
}

// Refused says that a call has been answered with a Retry-After.
func (t *Throttle) Refused(began, now time.Time, wait time.Duration) {
	t.count(began, -1)
	if t.refused.IsZero() {
		t.refused = began
	}
	if now.Add(wait).After(t.until) {
		t.until = now.Add(wait)
	}
}

func periodOf(at time.Time) int64 { return at.UnixNano() / int64(period) }

func (t *Throttle) count(began time.Time, calls int) {
	p := periodOf(began)
	slot := &t.taken[uint64(p)%periods]
	if slot.period != p && calls > 0 {
		slot.period, slot.calls = p, 0
	}
	if slot.period == p {
		slot.calls += calls
	}
}

// Tick ends a pause, and moves the pace. Call it every 10 ms or so.
func (t *Throttle) Tick(now time.Time) {
	if !t.refused.IsZero() && !now.Before(t.until) {
		t.resume(now)
	}
	if t.limiter == nil || !t.refused.IsZero() {
		return
	}
	since := now.Sub(t.resumed)
	pace := t.base * math.Exp2(math.Pow((since-t.holds).Seconds()/rise.Seconds(), 2))
	if t.holds == 0 {
		pace = t.base * math.Exp2(since.Seconds()/search.Seconds())
	} else if since < t.holds {
		pace = t.base * (0.9 + 0.1*since.Seconds()/t.holds.Seconds())
	}
	t.limiter.SetLimitAt(now, rate.Limit(pace))
	t.limiter.SetBurstAt(now, int(min(pace*0.03, 1e6))+1)
	if since > t.holds+4*rise {
		t.limiter = nil
	}
}

// resume sets the pace by the calls that the target took in the second before it refused one.
func (t *Throttle) resume(now time.Time) {
	taken, ran, pace := 0.0, t.refused.Sub(t.resumed), t.Pace()
	for _, slot := range t.taken {
		if slot.period > periodOf(t.refused.Add(-time.Second)) {
			taken += float64(slot.calls)
		}
	}
	t.refused, t.resumed = time.Time{}, now
	if ran < 0 { // The call is from before the last pause.
		return
	}
	early := pace > 0 && ran < t.holds
	t.base, t.holds, t.limiter = taken, hold, nil
	switch {
	case pace > 0 && ran < time.Second:
		t.base = 0.8 * pace
	case pace > 0:
		t.base = min(taken, pace)
	default: // The calls may have come in a burst, or still been climbing.
		t.holds = 0
	}
	if !early {
		t.trusted = t.base
	} else if t.base*giveUpAt < t.trusted {
		t.givenUp = now
	}
	if taken <= 0 || now.Sub(t.givenUp) < giveUpFor {
		return
	}
	t.limiter = rate.NewLimiter(rate.Limit(t.base), 1)
}
