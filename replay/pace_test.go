package replay_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// callsOver waits, and returns how many calls began meanwhile.
func (r *rig) callsOver(d time.Duration) int {
	from := r.elapsed()
	time.Sleep(d)
	return len(r.callsWhere(func(c call) bool { return c.at >= from }))
}

func TestControlsReachARunningReplayWithinTwoSeconds(t *testing.T) {
	simulate(t, orders(2, 2000, 2000), func(t *testing.T, r *rig) {
		_, err := replay.Tune(t.Context(), r.store, "", replay.Tuning{Rate: new(5.0)})
		equal(t, "tuning with no replay is refused", errors.Is(err, replay.ErrUsage), true)
		wait := r.start(replay.Options{Workers: 1})
		time.Sleep(time.Second)
		after := func(_ replay.Controls, err error) int {
			r.check(err)
			time.Sleep(2 * time.Second)
			return r.callsOver(time.Second)
		}
		near := func(what string, got, want int) {
			t.Helper()
			if got < want*9/10 || got > want*11/10 {
				t.Fatalf("%s: got %d calls a second, want %d", what, got, want)
			}
		}
		near("paused", after(replay.Pause(t.Context(), r.store, "")), 0)
		near("resumed", after(replay.Resume(t.Context(), r.store, "")), 100)
		near("three workers", after(replay.Tune(t.Context(), r.store, "", replay.Tuning{Workers: new(3)})), 300)
		near("a rate", after(replay.Tune(t.Context(), r.store, "", replay.Tuning{Rate: new(50.0)})), 50)
		near("no rate", after(replay.Tune(t.Context(), r.store, "", replay.Tuning{Rate: new(0.0)})), 300)
		wait()
		r.wantOnceInOrder(4000)
	})
}

func TestWorkersRampUpAfterAnOutage(t *testing.T) {
	simulate(t, orders(2, 6000, 6000), func(t *testing.T, r *rig) {
		r.latency = 0
		var busy, before, justAfter, later atomic.Int64
		var closed atomic.Int64 // When the breaker closed again.
		r.answer = func(context.Context, *target.Delivery) error {
			n, at := busy.Add(1), r.elapsed()
			defer busy.Add(-1)
			if at > 10*time.Second && at < 12*time.Second {
				return errUnavailable
			}
			most := &before
			if since := time.Duration(closed.Load()); since > 0 && at < since+time.Second {
				most = &justAfter
			} else if since > 0 {
				most = &later
			}
			most.Store(max(most.Load(), n))
			time.Sleep(200 * time.Millisecond * time.Duration(max(n, 64)) / 64)
			return nil
		}
		wasOpen := false
		r.run(replay.Options{Progress: func(p replay.Progress) {
			wasOpen = wasOpen || p.Breaker != "closed"
			if wasOpen && p.Breaker == "closed" {
				closed.CompareAndSwap(0, int64(r.elapsed()))
			}
		}})
		if before.Load() < 55 || justAfter.Load() > 8 || later.Load() < 55 {
			t.Fatalf("the most calls at once were %d before the outage, %d in the second after it and %d later: want about 64, a few, and 64",
				before.Load(), justAfter.Load(), later.Load())
		}
	})
}

func TestFedReplayWaitsInsteadOfStopping(t *testing.T) {
	simulate(t, orders(1, 3, 3), func(t *testing.T, r *rig) {
		var answer atomic.Pointer[error]
		answer.Store(&errFailed)
		r.answer = func(context.Context, *target.Delivery) error { return *answer.Load() }
		feeding := make(chan struct{})
		wait := r.start(replay.Options{Feeding: feeding})
		time.Sleep(time.Minute)
		r.want(counts{pending: 3}) // There is nothing to compare them with.

		answer.Store(new(error))
		time.Sleep(10 * time.Second)
		answer.Store(&errRejected)
		storetest.Pending(t, r.store, "shop", storetest.Orders(0, 3, 203)...)
		time.Sleep(time.Minute)
		r.want(counts{delivered: 3, dead: 20, pending: 180})

		answer.Store(new(error))
		close(feeding)
		time.Sleep(time.Second)
		if result := wait(); result.Stopped != replay.StoppedMaxDeadStreak {
			t.Fatalf("once feeding has ended, the budget must stop the replay: got %+v", result)
		}
	})
}

func TestFedReplayGoesOnByItselfAfterAStreak(t *testing.T) {
	simulate(t, orders(1, 200, 200), func(t *testing.T, r *rig) {
		r.answer = func(context.Context, *target.Delivery) error {
			if r.elapsed() < time.Minute {
				return errRejected
			}
			return nil
		}
		feeding := make(chan struct{})
		wait := r.start(replay.Options{Feeding: feeding})
		time.Sleep(90 * time.Second)
		r.want(counts{delivered: 180, dead: 20})
		close(feeding)
		equal(t, "stopped", wait().Stopped, "")
	})
}
