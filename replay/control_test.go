package replay_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

func TestLimit(t *testing.T) {
	simulate(t, orders(2, 100, 10), func(t *testing.T, r *rig) {
		r.fail(errFailed, 0)
		result := r.run(replay.Options{Limit: 50})
		equal(t, "stopped", result.Stopped, replay.StoppedLimit)
		equal(t, "sent, settled", [2]int64{result.Sent, result.Delivered + result.Died}, [2]int64{50, 50})
		r.wantOnceInOrder(int(result.Delivered))
		equal(t, "stopped, with as many left as the limit", r.run(replay.Options{Limit: 180 - result.Delivered + 2 - result.Died}).Stopped, "")
	})
}

func TestRate(t *testing.T) {
	for rate, n := range map[float64]int64{0.5: 6, 100: 1000} {
		simulate(t, orders(1, n, n), func(t *testing.T, r *rig) {
			r.run(replay.Options{Rate: rate})
			within(t, "the last call", r.calls[n-1].at, 9900*time.Millisecond, 10500*time.Millisecond)
		})
	}
}

func (r *rig) pause(paused bool) {
	r.check(r.spill.Update(r.t.Context(), store.Lock{Spill: true}, func(tx *store.Tx) error {
		tx.Settings.Paused = paused
		return nil
	}))
}

func TestPauseIsNoOutage(t *testing.T) {
	simulate(t, orders(1, 300, 2), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if r.elapsed() > 300*time.Millisecond && r.elapsed() < 5*time.Second {
				return errUnavailable
			}
			return nil
		}
		wait := r.start(replay.Options{MaxOutage: 5 * time.Second})
		time.Sleep(500 * time.Millisecond)
		r.pause(true)
		time.Sleep(10 * time.Second)
		equal(t, "calls in the pause", len(r.callsWhere(func(c call) bool { return c.at > time.Second })), 0)
		r.pause(false)
		equal(t, "stopped", wait().Stopped, "")
		r.wantOnceInOrder(300)
	})
}

func TestTwoReplaysShareTheWorkAndTheRate(t *testing.T) {
	simulate(t, orders(4, 500, 20), func(t *testing.T, r *rig) {
		opts := replay.Options{Rate: 200, Notify: func(message string) { t.Error(message) }}
		waitFirst := r.start(opts)
		time.Sleep(time.Second)
		second, first := r.run(opts), waitFirst()
		r.wantOnceInOrder(2000)
		if first.Delivered+second.Delivered != 2000 || second.Delivered < 500 {
			t.Fatalf("they delivered %d and %d", first.Delivered, second.Delivered)
		}
		within(t, "the replays", r.elapsed(), 9500*time.Millisecond, 12*time.Second)
	})
}

func TestTwoReplaysShareTheDeadBudget(t *testing.T) {
	simulate(t, orders(4, 500, 500), func(t *testing.T, r *rig) {
		r.answer = rejectEveryFifth
		r.pause(true)
		waitFirst, waitSecond := r.start(replay.Options{MaxDead: 50}), r.start(replay.Options{MaxDead: 50})
		time.Sleep(time.Second)
		r.pause(false)
		first, second := waitFirst(), waitSecond()
		equal(t, "died", first.Died+second.Died, 50)
		n := int64(len(r.accepted()))
		r.want(counts{dead: 50, delivered: n, pending: 1950 - n})
	})
}

func TestReplayStartsOverWhenItsLeaseIsLost(t *testing.T) {
	simulate(t, orders(1, 200, 2), func(t *testing.T, r *rig) {
		var news string
		wait := r.start(replay.Options{Notify: func(message string) { news += message }})
		time.Sleep(500 * time.Millisecond)
		storetest.Exec(t, r.spill.Store(), "UPDATE spillway_workers SET ended = 1")
		wait()
		r.want(counts{delivered: 200})
		equal(t, "it says so in: "+news, strings.Contains(news, "Starting over"), true)
	})
}

func TestRulesAreRemembered(t *testing.T) {
	simulate(t, orders(1, 20, 20), func(t *testing.T, r *rig) {
		r.run(replay.Options{Filter: "value.n % 2 == 0", Limit: 2})
		storetest.Pending(t, r.store, "shop", storetest.Orders(0, 20, 30)...)
		for _, opts := range []replay.Options{{Filter: "none"}, {Order: replay.OrderNone}, {UniqueKey: "key"}} {
			_, err := r.try(r, opts)
			if !errors.Is(err, replay.ErrUsage) || !strings.Contains(err.Error(), "--force") {
				t.Fatalf("%+v: %v", opts, err)
			}
		}
		r.run(replay.Options{})
		r.want(counts{delivered: 15, spillway.Filtered: 15})
		storetest.Pending(t, r.store, "shop", storetest.Orders(0, 30, 40)...)
		r.run(replay.Options{Filter: "none", Force: true})
		r.want(counts{delivered: 25, spillway.Filtered: 15})
	})
}

func TestOrderOfAPartition(t *testing.T) {
	for _, opts := range []replay.Options{{Order: replay.OrderPartition}, {OrderKey: `"one"`}} {
		simulate(t, orders(1, 30, 30), func(t *testing.T, r *rig) {
			r.fail(errRejected, 20)
			r.run(opts)
			r.want(counts{delivered: 20, dead: 1, held: 9})
		})
	}
}

func TestWrongOptionsChangeNothing(t *testing.T) {
	simulate(t, orders(1, 1, 1), func(t *testing.T, r *rig) {
		for _, opts := range []replay.Options{
			{Workers: -1}, {Batch: -1}, {Rate: -1}, {Limit: -1}, {Backoff: []time.Duration{0}},
			{Order: "random"}, {Filter: "value.n >"}, {Order: replay.OrderNone, OrderKey: "key"},
		} {
			if _, err := r.try(r, opts); !errors.Is(err, replay.ErrUsage) {
				t.Errorf("%+v: %v", opts, err)
			}
		}
		r.want(counts{pending: 1})
		r.run(replay.Options{Order: replay.OrderPartition}) // This would need Force if any rules had been stored.
	})
}

func TestProgressAtOneRecordInFiveSeconds(t *testing.T) {
	simulate(t, orders(1, 12, 12), func(t *testing.T, r *rig) {
		var last replay.Progress
		r.run(replay.Options{Rate: 0.2, Progress: func(p replay.Progress) {
			switch at := r.elapsed(); {
			case p.Rate == 0 && !p.Measuring:
				t.Errorf("at %s nothing seems to get through", at)
			case at > 6*time.Second && p.Pending > 0:
				last = p
				if p.SecondsLeft == nil || math.Abs(*p.SecondsLeft/float64(p.Pending)-5) > 0.25 || math.Abs(p.Rate-0.2) > 0.01 {
					t.Errorf("at %s: %+v", at, p)
				}
			}
		}})
		equal(t, "the note under the same rate", last.Under(false, 0.2).Note, "held to --rate 0.2")
		equal(t, "the note under another rate", last.Under(false, 0.25).Note, "")
		equal(t, "the limit in a pause", last.Under(true, 0.2).LimitedBy, replay.LimitedByPause)
		equal(t, "the note after a pause", last.Under(true, 0.2).Under(false, 0.2).Note, "")
	})
}
