// Package breaker is a circuit breaker that stops calls to a target that fails
// or is slow, and probes until it has recovered. It never blocks, and starts no
// timer or goroutine: its owner asks before each call, and ticks it.
package breaker

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"
)

// Config sets when a Breaker opens. A field that is not positive takes its default.
type Config struct {
	// Ratio is the share of recent calls that may fail or be slow: 0.5 by
	// default. At 1 the breaker never opens.
	Ratio float64
	// SlowCall is how long a call may take: 1 s by default.
	SlowCall time.Duration
	// Wait is how long the breaker stays open before each probe: 5 s by default.
	Wait time.Duration
	// Lenient keeps the breaker closed where chance may explain that Ratio is passed, as it often
	// is among 20 calls to a target of which one shard in three is down. See [Breaker].
	Lenient bool
}

// State says which calls a Breaker allows.
type State string

// The states of a Breaker.
const (
	Closed   State = "closed"    // All calls.
	Open     State = "open"      // None.
	HalfOpen State = "half-open" // One probe at a time.
)

// Status describes a Breaker at one moment.
type Status struct {
	State State
	// Since is when the breaker last left Closed. It is zero while closed.
	Since time.Time
	// Trips is how often it has left Closed. A failed probe is no new trip.
	Trips int64
	// Failed and Slow, out of Total, are the outcomes that keep it open: those
	// that opened it, and the probes since. A probe that shows another cause
	// (slow where most had failed, or the reverse) starts the count again. All
	// are zero while closed.
	Failed, Slow, Total int
	// NextProbe is when it turns half-open. It is zero unless the state is Open.
	NextProbe time.Time
}

// Breaker opens when more than a set share of at least 20 recent calls failed
// or were slow. Recent calls are those of the last second, or the last 20 if
// that second had fewer. It is safe for concurrent use.
//
// A lenient one also wants either 20 such calls in a row, and no fewer than are
// in flight, or a share that is well past Ratio even if all in flight succeed.
type Breaker struct {
	ratio   float64
	lenient bool
	wait    time.Duration
	epoch   time.Time

	mu       sync.Mutex
	slowCall time.Duration
	// circuit owns the states and admits probes. The outcomes are counted in
	// window instead, since gobreaker's own is of fixed length and drops a call
	// that outlives it. So a call through a closed breaker need not visit it.
	circuit   *gobreaker.TwoStepCircuitBreaker[struct{}]
	window    window
	inFlight  Call        // The head of a ring of calls, oldest first.
	calls     int         // How many the ring has.
	probeDone func(error) // Reports the probe in flight to circuit.
	tripped   bool        // Whether circuit is open or half-open.
	trips     int64
	cause     counts
	since     time.Time
	nextProbe time.Time
}

var (
	errUnhealthy = errors.New("the call failed or was slow")
	errIgnored   = errors.New("the call does not count")
)

// New returns a closed Breaker.
func New(c Config) *Breaker {
	b := &Breaker{ratio: positiveOr(c.Ratio, 0.5), lenient: c.Lenient, wait: positiveOr(c.Wait, 5*time.Second), epoch: time.Now()}
	b.SetSlowCall(c.SlowCall)
	b.inFlight.prev, b.inFlight.next = &b.inFlight, &b.inFlight
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: 1,
		// gobreaker turns half-open only after its time-out, and NextProbe promises "at".
		Timeout:     max(b.wait-1, 1),
		ReadyToTrip: func(gobreaker.Counts) bool { return true }, // It hears of a failure only from tripIfUnhealthy.
		IsExcluded:  func(err error) bool { return errors.Is(err, errIgnored) },
	})
	return b
}

func positiveOr[T float64 | time.Duration](r, otherwise T) T {
	if r > 0 {
		return r
	}
	return otherwise
}

// SetSlowCall changes how long a call may take, also for those in flight.
func (b *Breaker) SetSlowCall(d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.slowCall = positiveOr(d, time.Second)
}

// Allow reports whether a call may begin now. If so, the caller must end it with [Call.Done].
func (b *Breaker) Allow() (*Call, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tripped {
		done, err := b.circuit.Allow()
		if err != nil {
			return nil, false
		}
		b.probeDone = done
	}
	c := &Call{breaker: b, start: b.now()}
	c.linkBefore(&b.inFlight)
	b.calls++
	return c, true
}

// Tick counts the calls that are still in flight past SlowCall as slow, so
// that hung calls open the breaker and a hung probe does not keep it
// half-open. Call it every 50 ms or so.
func (b *Breaker) Tick() {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.now()
	for c := b.inFlight.next; c != &b.inFlight && now-c.start > b.slowCall; c = b.inFlight.next {
		b.count(c, slow, now)
	}
	if !b.tripped {
		b.tripIfUnhealthy(now) // Successes age out of the window even while no call ends.
	}
}

// Status returns the breaker's state, and the reason for it.
func (b *Breaker) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.tripped {
		return Status{State: Closed, Trips: b.trips}
	}
	s := Status{
		State: HalfOpen, Since: b.since, Trips: b.trips,
		Failed: b.cause[failed], Slow: b.cause[slow], Total: b.cause.total(),
	}
	if b.circuit.State() == gobreaker.StateOpen {
		s.State, s.NextProbe = Open, b.nextProbe
	}
	return s
}

// now reads only the monotonic clock, which costs half of what time.Now does.
func (b *Breaker) now() time.Duration { return time.Since(b.epoch) }

func (b *Breaker) count(c *Call, r result, now time.Duration) {
	c.unlink()
	b.calls--
	switch {
	case b.tripped:
		b.countProbe(r)
	case r != uncounted:
		b.window.add(r, now)
		b.tripIfUnhealthy(now)
	}
}

func (b *Breaker) countProbe(r result) {
	switch r {
	case uncounted:
		b.probeDone(errIgnored)
	case quick:
		b.probeDone(nil)
		b.tripped, b.window = false, window{}
	case slow, failed:
		b.probeDone(errUnhealthy)
		b.nextProbe = time.Now().Add(b.wait)
		if b.cause[r] < max(b.cause[slow], b.cause[failed]) {
			b.cause = counts{}
		}
		b.cause[r]++
	}
}

// tripIfUnhealthy opens a closed breaker if the recent outcomes call for it.
func (b *Breaker) tripIfUnhealthy(now time.Duration) {
	t := b.window.recent(now)
	if t.total() < minOutcomes || float64(t[slow]+t[failed])/float64(t.total()) <= b.ratio || b.lenient && !b.pastChance(t) {
		return
	}
	if done, err := b.circuit.Allow(); err == nil {
		done(errUnhealthy)
	}
	b.tripped, b.cause, b.since = true, t, time.Now()
	b.nextProbe = b.since.Add(b.wait)
	b.trips++
	// Calls from before the trip are no evidence of a recovery, nor of a relapse after one.
	for b.inFlight.next != &b.inFlight {
		b.inFlight.next.unlink()
	}
	b.calls = 0
}

// pastChance reports whether more calls went wrong than luck explains. Those in
// flight count as successes, since a failure is often answered sooner.
func (b *Breaker) pastChance(t counts) bool {
	const deviations = 2.5
	n := float64(t.total() + b.calls)
	return b.window.run >= max(minOutcomes, b.calls) ||
		float64(t[slow]+t[failed])/n > b.ratio+deviations*math.Sqrt(b.ratio*(1-b.ratio)/n)
}
