package breaker_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/spillway/spillway/breaker"
)

func TestOneProbeIsAllowedExactlyAtNextProbe(t *testing.T) {
	for given, wait := range map[time.Duration]time.Duration{0: 5 * time.Second, time.Minute: time.Minute} {
		run(t, breaker.Config{Wait: given}, func(r rig) {
			r.calls(20, 0, breaker.Failure)
			if s := r.Status(); time.Until(s.NextProbe) != wait || time.Since(s.Since) != 0 || s.Trips != 1 {
				r.t.Fatalf("got %+v at %v", s, time.Now())
			}
			time.Sleep(wait - 1)
			r.wantRefusal()
			time.Sleep(time.Nanosecond)
			r.want(breaker.HalfOpen, 20, 0, 20)
			probe := r.begin()
			r.wantRefusal()
			probe.Done(breaker.Success)
			if s := r.Status(); s != (breaker.Status{State: breaker.Closed, Trips: 1}) {
				r.t.Fatalf("after a good probe: %+v", s)
			}
		})
	}
}

func TestAFailedProbeIsNoNewTrip(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		r.calls(20, 0, breaker.Failure)
		since := r.Status().Since
		for range 120 {
			r.awaitProbe()
			r.calls(1, time.Millisecond, breaker.Failure)
			r.wantRefusal()
		}
		r.want(breaker.Open, 140, 0, 140)
		if s := r.Status(); s.Trips != 1 || !s.Since.Equal(since) || time.Until(s.NextProbe) != 5*time.Second {
			r.t.Fatalf("got %+v at %v", s, time.Now())
		}
	})
}

func TestAHungProbeReopensItAndChangesTheCause(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		r.calls(20, 0, breaker.Failure)
		r.awaitProbe()
		hung := r.begin()
		time.Sleep(2 * time.Second)
		r.Tick()
		r.want(breaker.Open, 0, 1, 1)
		r.awaitProbe()
		next := r.begin()
		hung.Done(breaker.Success)
		r.want(breaker.HalfOpen, 0, 1, 1)
		next.Done(breaker.Success)
		r.wantClosed()
	})
}

func TestAnIgnoredProbeFreesItsPlace(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		r.calls(20, 0, breaker.Failure)
		r.awaitProbe()
		r.calls(5, 0, breaker.Ignored)
		r.want(breaker.HalfOpen, 20, 0, 20)
		r.calls(1, 0, breaker.Success)
		r.wantClosed()
	})
}

func TestARecoveryForgetsTheOutage(t *testing.T) {
	run(t, breaker.Config{Wait: time.Millisecond}, func(r rig) {
		straggler := r.begin()
		r.calls(20, 0, breaker.Failure)
		r.awaitProbe()
		r.calls(1, 0, breaker.Success)
		straggler.Done(breaker.Failure)
		r.calls(19, 0, breaker.Failure)
		r.wantClosed()
		r.calls(1, 0, breaker.Failure)
		if s := r.Status(); s.State != breaker.Open || s.Trips != 2 {
			r.t.Fatalf("after a relapse: %+v", s)
		}
	})
}

func TestAfterAnyHistoryStatusIsTrueAndAHealthyTargetClosesIt(t *testing.T) {
	var trips int64
	for seed := range uint64(200) {
		run(t, breaker.Config{}, func(r rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			var inFlight []*breaker.Call
			for range 500 {
				switch step := random.IntN(10); {
				case step < 4:
					before := r.Status()
					call, ok := r.Allow()
					if ok && before.State == breaker.Open || !ok && before.State == breaker.Closed {
						r.t.Fatalf("seed %d: Allow is %v at %+v", seed, ok, before)
					}
					if ok {
						inFlight = append(inFlight, call)
					}
					if before.State == breaker.HalfOpen {
						r.wantRefusal()
					}
				case step < 8 && len(inFlight) > 0:
					i := random.IntN(len(inFlight))
					inFlight[i].Done(breaker.Outcome(random.IntN(3)))
					inFlight = slices.Delete(inFlight, i, i+1)
				default:
					time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
					r.Tick()
				}
				if s := r.Status(); (s.State == breaker.Open) != s.NextProbe.After(time.Now()) ||
					(s.State == breaker.Closed) != (s.Failed+s.Slow == 0) || s.Failed+s.Slow > s.Total {
					r.t.Fatalf("seed %d: got %+v at %v", seed, s, time.Now())
				}
			}
			time.Sleep(2 * time.Second)
			r.Tick() // The calls that are left have hung.
			for range 20 {
				time.Sleep(5 * time.Second)
				r.calls(1, 0, breaker.Success)
			}
			r.wantClosed()
			trips += r.Status().Trips
		})
	}
	if trips < 200 {
		t.Fatalf("the histories tripped it only %d times, which proves little", trips)
	}
}
