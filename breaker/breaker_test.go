package breaker_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/breaker"
)

// rig drives a Breaker on the fake clock of a synctest bubble.
type rig struct {
	*breaker.Breaker
	t *testing.T
}

func run(t *testing.T, c breaker.Config, test func(rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(rig{breaker.New(c), t}) })
}

func (r rig) begin() *breaker.Call {
	r.t.Helper()
	call, ok := r.Allow()
	if !ok {
		r.t.Fatalf("a call was refused: %+v", r.Status())
	}
	return call
}

// calls makes n calls, one after the other, that each take d.
func (r rig) calls(n int, d time.Duration, o breaker.Outcome) {
	r.t.Helper()
	for range n {
		call := r.begin()
		time.Sleep(d)
		call.Done(o)
	}
}

func (r rig) want(state breaker.State, failed, slow, total int) {
	r.t.Helper()
	if s := r.Status(); s.State != state || s.Failed != failed || s.Slow != slow || s.Total != total {
		r.t.Fatalf("got %+v, want %s with %d failed and %d slow of %d", s, state, failed, slow, total)
	}
}

func (r rig) wantClosed() { r.t.Helper(); r.want(breaker.Closed, 0, 0, 0) }

func (r rig) wantRefusal() {
	r.t.Helper()
	if _, ok := r.Allow(); ok {
		r.t.Fatalf("a call was allowed: %+v", r.Status())
	}
}

func (r rig) awaitProbe() { time.Sleep(time.Until(r.Status().NextProbe)) }

func TestOpensAtTheTwentiethFailureAtAnySpeed(t *testing.T) {
	for _, d := range []time.Duration{0, time.Millisecond, 300 * time.Millisecond, 30 * time.Second, time.Hour} {
		run(t, breaker.Config{}, func(r rig) {
			r.calls(19, d, breaker.Failure)
			r.wantClosed()
			r.calls(1, d, breaker.Failure)
			r.want(breaker.Open, 20, 0, 20)
			r.wantRefusal()
		})
	}
}

func TestOpensOnlyAboveTheRatio(t *testing.T) {
	for ratio, tolerated := range map[float64]int{0: 50, -1: 50, 0.1: 10, 0.29: 29, 0.9: 90} {
		run(t, breaker.Config{Ratio: ratio}, func(r rig) {
			r.calls(100-tolerated, 0, breaker.Success)
			r.calls(tolerated, 0, breaker.Failure)
			r.wantClosed()
			r.calls(1, 0, breaker.Failure)
			r.want(breaker.Open, tolerated+1, 0, 101)
		})
	}
}

func TestALenientBreakerOpensForAnOutageAndNotByChance(t *testing.T) {
	for seed := range uint64(20) {
		run(t, breaker.Config{Lenient: true}, func(r rig) {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 30 { // Waves of eight calls, whose failures are answered first.
				var succeeding []*breaker.Call
				for len(succeeding) < 8 {
					if call := r.begin(); random.Float64() < 0.4 {
						call.Done(breaker.Failure)
					} else {
						succeeding = append(succeeding, call)
					}
				}
				time.Sleep(100 * time.Millisecond)
				for _, call := range succeeding {
					call.Done(breaker.Success)
				}
			}
			r.wantClosed()
		})
	}
	run(t, breaker.Config{Lenient: true}, func(r rig) {
		r.calls(20, 0, breaker.Failure)
		r.want(breaker.Open, 20, 0, 20)
	})
	run(t, breaker.Config{Lenient: true}, func(r rig) {
		for i := 0; r.Status().State == breaker.Closed; i++ {
			if i == 100 {
				t.Fatal("it stays closed while three calls in four fail")
			}
			r.calls(1, 0, breaker.Outcome(min(i%4, 1)))
		}
	})
}

func TestNeverOpensAtRatioOne(t *testing.T) {
	run(t, breaker.Config{Ratio: 1}, func(r rig) {
		r.calls(500, time.Millisecond, breaker.Failure)
		r.wantClosed()
	})
}

func TestASlowSuccessCountsAgainstTheTarget(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		r.calls(30, time.Second, breaker.Success)
		r.wantClosed()
		r.calls(6, time.Second+1, breaker.Success)
		r.calls(5, 0, breaker.Failure)
		r.want(breaker.Open, 5, 6, 20)
	})
}

func TestIgnoredCallsCountNeitherWay(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		r.calls(19, 0, breaker.Failure)
		r.calls(100, 0, breaker.Ignored)
		r.wantClosed()
		r.calls(1, 0, breaker.Failure)
		r.want(breaker.Open, 20, 0, 20)
	})
}

func TestABurstOfBadRecordsDoesNotOpenItOnAFastTarget(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		for range 5 {
			r.calls(1000, time.Millisecond, breaker.Success)
			r.calls(100, time.Millisecond, breaker.Failure)
		}
		r.wantClosed()
	})
}

func TestOldSuccessesDoNotHideAnOutage(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		r.calls(5000, 0, breaker.Success)
		time.Sleep(500 * time.Millisecond)
		r.calls(25, 0, breaker.Failure)
		r.wantClosed()
		time.Sleep(500 * time.Millisecond)
		r.Tick()
		r.want(breaker.Open, 25, 0, 25)
	})
}

func TestHungCallsOpenItAndTheirLateEndsDoNotCloseIt(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		var hung []*breaker.Call
		for range 50 {
			hung = append(hung, r.begin())
		}
		time.Sleep(time.Second)
		r.Tick()
		r.wantClosed()
		time.Sleep(time.Nanosecond)
		r.Tick()
		r.want(breaker.Open, 0, 20, 20)
		r.awaitProbe()
		r.begin()
		for _, call := range hung {
			call.Done(breaker.Success)
		}
		r.want(breaker.HalfOpen, 0, 20, 20)
	})
}

func TestACallCountsOnce(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		for range 19 {
			call := r.begin()
			time.Sleep(2 * time.Second)
			r.Tick()
			r.Tick()
			call.Done(breaker.Failure)
			call.Done(breaker.Failure)
		}
		r.wantClosed()
		r.calls(1, 0, breaker.Failure)
		r.want(breaker.Open, 1, 19, 20)
	})
}

func TestSetSlowCallReachesCallsInFlight(t *testing.T) {
	run(t, breaker.Config{SlowCall: 100 * time.Millisecond}, func(r rig) {
		for range 20 {
			r.begin()
		}
		r.SetSlowCall(time.Minute)
		time.Sleep(30 * time.Second)
		r.Tick()
		r.wantClosed()
		r.SetSlowCall(0)
		r.Tick()
		r.want(breaker.Open, 0, 20, 20)
	})
}

func TestConcurrentCallersLoseNoOutcome(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				for range 250 {
					if call, ok := r.Allow(); ok {
						r.Tick()
						r.Status()
						call.Done(breaker.Success)
					}
				}
			})
		}
		callers.Wait()
		r.calls(2001, 0, breaker.Failure)
		r.want(breaker.Open, 2001, 0, 4001)
	})
}
