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

// health is what the calls to a target, or those of one tenant, have shown. It says whether more may go. The session's lock guards it.
type health struct {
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
	// hanging is the share of the latest calls that were overdue while later ones succeeded.
	hanging float64
	// answered is when the last of them ended, and accepted the number of the latest.
	answered  time.Time
	accepted  int64
	lastError string
}

func newHealth(c breaker.Config) *health {
	c.Lenient = c.Lenient || c.Ratio == 0
	h := &health{breaker: breaker.New(c)}
	h.tick(time.Now(), c.SlowCall)
	return h
}

// tick returns the status that the breaker had before. slowCall is 0 unless it is given.
func (h *health) tick(now time.Time, slowCall time.Duration) (was breaker.Status) {
	own := firstSlowCall
	if h.successes > 0 {
		own = max(leastSlowCall, seconds(slowTimes*h.mean))
	}
	h.slowCall = cmp.Or(slowCall, own)
	h.breaker.SetSlowCall(h.slowCall)
	h.breaker.Tick()
	h.throttle.Tick(now)
	was, h.circuit = h.circuit, h.breaker.Status()
	h.open = h.circuit.State != breaker.Closed
	return was
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// allows reports whether the target's Retry-After, and the pace that follows one, let a call begin.
func (h *health) allows(now time.Time) bool {
	if !h.throttle.Allows(now) {
		h.paced = now
		return false
	}
	return true
}

// endCall ends a call's permit, if it has one.
func (h *health) endCall(permit *breaker.Call, outcome breaker.Outcome) {
	if permit == nil {
		return
	}
	if permit.Done(outcome); h.open || outcome == breaker.Failure {
		h.open = h.breaker.Status().State != breaker.Closed
	}
}

func (h *health) succeeded(c *call) {
	took, end := max(c.took, time.Microsecond).Seconds(), c.began.Add(c.took)
	h.successes++
	h.hanging -= h.hanging / hangingOver
	h.mean += (took - h.mean) * max(1/float64(h.successes), min(end.Sub(h.answered).Seconds()/meanOver.Seconds(), 0.1))
	h.usualInLog += (math.Log(took) - h.usualInLog) / float64(min(h.successes, 64))
	h.answered, h.accepted = end, max(h.accepted, c.number)
}

// whyOpen says what opened the breaker.
func (h *health) whyOpen() string {
	c := h.circuit
	if c.Slow > c.Failed {
		return fmt.Sprintf("%s of %s calls took over %s", text.Count(int64(c.Slow)), text.Count(int64(c.Total)), text.Duration(h.slowCall))
	}
	return fmt.Sprintf("%s of %s calls failed (%s)", text.Count(int64(c.Failed)), text.Count(int64(c.Total)), text.Clip(h.lastError, 200))
}

// whyThrottled says how a Retry-After holds calls back, or returns "".
func (h *health) whyThrottled(now time.Time) string {
	switch pause := h.throttle.Paused(now); {
	case pause > 0:
		return "the target asked for a pause of " + text.Duration(pause) + " more"
	case h.throttle.Pace() > 0 && now.Sub(h.paced) < saveEvery:
		return "held to " + text.Rate(h.throttle.Pace()) + ", near the rate at which the target asked for a pause"
	}
	return ""
}
