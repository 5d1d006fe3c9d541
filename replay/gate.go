package replay

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/throttle"
)

// Unless a limit is given, a call is slow past slowTimes the target's mean latency over about meanOver, and at least
// leastSlowCall. Before it has shown any latency, that is firstSlowCall.
const (
	slowTimes, meanOver          = 4, 5 * time.Minute
	leastSlowCall, firstSlowCall = time.Second, 10 * time.Second
)

// gate is the health of a target, or of one tenant there, and says whether calls may go to it. The session's lock guards it.
type gate struct {
	breaker *breaker.Breaker
	// circuit is the breaker's status at the last tick, and open whether it is anything but closed now.
	circuit  breaker.Status
	open     bool
	slowCall time.Duration
	throttle throttle.Throttle
	// paced is when the throttle last held a call back.
	paced time.Time

	// successes counts the calls that succeeded. Their seconds have a long-term mean, and their logarithms one of late.
	successes        int
	mean, usualInLog float64
	// answered is when the last of them ended, and accepted the number of the latest.
	answered  time.Time
	accepted  int64
	lastError string
}

func newGate(c breaker.Config) *gate {
	c.Lenient = c.Lenient || c.Ratio == 0
	g := &gate{breaker: breaker.New(c)}
	g.tick(time.Now(), c.SlowCall)
	return g
}

// tick returns the status that the breaker had before. slowCall is 0 unless it is given.
func (g *gate) tick(now time.Time, slowCall time.Duration) (was breaker.Status) {
	own := firstSlowCall
	if g.successes > 0 {
		own = max(leastSlowCall, seconds(slowTimes*g.mean))
	}
	g.slowCall = cmp.Or(slowCall, own)
	g.breaker.SetSlowCall(g.slowCall)
	g.breaker.Tick()
	g.throttle.Tick(now)
	was, g.circuit = g.circuit, g.breaker.Status()
	g.open = g.circuit.State != breaker.Closed
	return was
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// allows reports whether the target's Retry-After, and the pace that follows one, let a call begin.
func (g *gate) allows(now time.Time) bool {
	if !g.throttle.Allows(now) {
		g.paced = now
		return false
	}
	return true
}

// endCall ends a call's permit, if it has one.
func (g *gate) endCall(permit *breaker.Call, outcome breaker.Outcome) {
	if permit == nil {
		return
	}
	if permit.Done(outcome); g.open || outcome == breaker.Failure {
		g.open = g.breaker.Status().State != breaker.Closed
	}
}

func (g *gate) succeeded(c *call) {
	took, end := max(c.took, time.Microsecond).Seconds(), c.began.Add(c.took)
	g.successes++
	g.mean += (took - g.mean) * max(1/float64(g.successes), min(end.Sub(g.answered).Seconds()/meanOver.Seconds(), 0.1))
	g.usualInLog += (math.Log(took) - g.usualInLog) / float64(min(g.successes, 64))
	g.answered, g.accepted = end, max(g.accepted, c.number)
}

// whyOpen says what opened the breaker.
func (g *gate) whyOpen() string {
	c := g.circuit
	if c.Slow > c.Failed {
		return fmt.Sprintf("%s of %s calls took over %s", text.Count(int64(c.Slow)), text.Count(int64(c.Total)), text.Duration(g.slowCall))
	}
	return fmt.Sprintf("%s of %s calls failed (%s)", text.Count(int64(c.Failed)), text.Count(int64(c.Total)), text.Clip(g.lastError, 200))
}

// whyThrottled says how a Retry-After holds calls back, or returns "".
func (g *gate) whyThrottled(now time.Time) string {
	switch pause := g.throttle.Paused(now); {
	case pause > 0:
		return "the target asked for a pause of " + text.Duration(pause) + " more"
	case g.throttle.Pace() > 0 && now.Sub(g.paced) < saveEvery:
		return "held to " + text.Rate(g.throttle.Pace()) + ", near the rate at which the target asked for a pause"
	}
	return ""
}
