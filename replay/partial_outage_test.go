package replay_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// lastOf returns when the last of the chosen records was accepted, and fails the test unless n were.
func (r *rig) lastOf(n int, chosen func(*target.Delivery) bool) (at time.Duration) {
	r.t.Helper()
	calls := r.callsWhere(func(c call) bool { return c.ok && chosen(&c.Delivery) })
	equal(r.t, "the chosen records that were accepted", len(calls), n)
	return calls[n-1].at
}

func unavailable(context.Context, *target.Delivery) error { return errUnavailable }

func TestHealthyKeysGoOnThroughAPartialOutage(t *testing.T) {
	const down = 40 * time.Second
	for name, c := range map[string]struct {
		broken  func(*target.Delivery) bool
		answer  target.Func
		healthy int
	}{
		"two keys in five fail":     {func(d *target.Delivery) bool { return d.Offset%5 < 2 }, unavailable, 4800},
		"the first partitions fail": {func(d *target.Delivery) bool { return d.Partition == 1 || d.Partition == 2 }, unavailable, 6000},
		"one key in 25 hangs":       {func(d *target.Delivery) bool { return d.Offset%25 == 0 }, hang, 7680},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, orders(8, 1000, 500), func(t *testing.T, r *rig) {
				r.latency = 0
				r.answer = func(ctx context.Context, d *target.Delivery) error {
					if c.broken(d) && r.elapsed() < down {
						return c.answer(ctx, d)
					}
					time.Sleep(10 * time.Millisecond)
					return nil
				}
				goroutines, failing := runtime.NumGoroutine(), 0
				r.run(replay.Options{Progress: func(p replay.Progress) {
					if p.Breaker != "closed" && r.elapsed() < 10*time.Second {
						t.Errorf("the breaker is %s: %s", p.Breaker, p.Note)
					}
					if failing = max(failing, p.Failing); p.Busy+p.Excused == 0 && runtime.NumGoroutine() > goroutines+100 {
						t.Errorf("%d goroutines for %d keys that wait", runtime.NumGoroutine(), p.Failing)
					}
				}})
				r.wantOnceInOrder(8000)
				r.want(counts{delivered: 8000})
				within(t, "the last healthy record", r.lastOf(c.healthy, func(d *target.Delivery) bool { return !c.broken(d) }), 0, 1500*time.Millisecond)
				within(t, "the replay", r.elapsed(), down, 2*down)
				if retries := len(r.callsWhere(func(c call) bool { return c.at > 10*time.Second && c.at < 30*time.Second })); retries > 200 || failing == 0 {
					t.Errorf("%d retries in 20 s, of %d keys", retries, failing)
				}
			})
		})
	}
}

// That is how a rerun finds a spill, while one shard is still down.
func TestALongRunOfFailingKeysAtTheFrontIsPassed(t *testing.T) {
	simulate(t, orders(1, 1500, 1500), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset < 1000 && r.elapsed() < time.Minute {
				return errUnavailable
			}
			return nil
		}
		r.run(replay.Options{Batch: 50})
		r.wantOnceInOrder(1500)
		within(t, "the last healthy record", r.lastOf(500, func(d *target.Delivery) bool { return d.Offset >= 1000 }), 0, 30*time.Second)
	})
}

func TestAFullOutageGetsATrickleOfProbes(t *testing.T) {
	for _, tenant := range []string{"none", "offset % 200"} {
		simulate(t, orders(2, 2000, 1000), func(t *testing.T, r *rig) {
			r.answer = func(context.Context, *target.Delivery) error {
				if at := r.elapsed(); at > 200*time.Millisecond && at < 70*time.Second {
					return errFailed
				}
				return nil
			}
			r.run(replay.Options{Priorities: replay.Priorities{Tenant: &tenant}})
			r.want(counts{delivered: 4000})
			r.wantOnceInOrder(4000)
			if probes := len(r.callsWhere(func(c call) bool { return c.at > 5*time.Second && c.at < 65*time.Second })); probes < 10 || probes > 13 {
				t.Errorf("with the tenant %s, %d calls in a minute", tenant, probes)
			}
		})
	}
}

func TestASecondOutageOpensTheBreakerAgain(t *testing.T) {
	for _, between := range []int64{3, 100} {
		simulate(t, orders(1, 1500, 1500), func(t *testing.T, r *rig) {
			var taken, again atomic.Int64
			r.answer = func(context.Context, *target.Delivery) error {
				if taken.Load() >= between {
					again.CompareAndSwap(0, int64(r.elapsed()))
				}
				if at, from := r.elapsed(), time.Duration(again.Load()); at < 12*time.Second || from > 0 && at < from+30*time.Second {
					return errFailed
				}
				taken.Add(1)
				return nil
			}
			r.run(replay.Options{Workers: 4})
			r.want(counts{delivered: 1500})
			from := time.Duration(again.Load())
			if calls := len(r.callsWhere(func(c call) bool { return c.at > from && c.at < from+30*time.Second })); calls > 200 {
				t.Errorf("%d calls in the outage that came after %d deliveries", calls, between)
			}
		})
	}
}

func TestARetryIsReadThoughUnsentRecordsFillTheMemory(t *testing.T) {
	records, value := orders(1, 2375, 2375), make([]byte, 40_000)
	for i := range records {
		records[i].Value = value
	}
	simulate(t, records, func(t *testing.T, r *rig) {
		r.latency, r.answer = 200*time.Millisecond, func(_ context.Context, d *target.Delivery) error {
			if d.Offset == 0 && r.elapsed() < time.Second {
				return errUnavailable
			}
			return nil
		}
		equal(t, "delivered", r.run(replay.Options{Limit: 10}).Delivered, 10)
	})
}

func TestAFixedNumberOfWorkersHoldsForCallsThatHang(t *testing.T) {
	simulate(t, orders(1, 400, 400), func(t *testing.T, r *rig) {
		var busy atomic.Int64
		r.latency, r.answer = 0, func(ctx context.Context, d *target.Delivery) error {
			if n := busy.Add(1); n > 4 {
				t.Errorf("%d calls in flight", n)
			}
			defer busy.Add(-1)
			if time.Sleep(10 * time.Millisecond); d.Offset%50 == 49 && r.elapsed() < 5*time.Second {
				return hang(ctx, d)
			}
			return nil
		}
		var notes string
		r.run(replay.Options{Workers: 4, Timeout: 5 * time.Second, Progress: func(p replay.Progress) { notes += p.Note }})
		equal(t, "the way out is named", strings.Contains(notes, "--workers auto"), true)
	})
}

func TestOnlyARiseOfLatencyOpensTheBreaker(t *testing.T) {
	for slowFrom, opens := range map[time.Duration]bool{0: false, 300 * time.Millisecond: true} {
		simulate(t, orders(1, 4000, 4000), func(t *testing.T, r *rig) {
			r.answer = func(context.Context, *target.Delivery) error {
				if r.elapsed() >= slowFrom {
					time.Sleep(1500 * time.Millisecond)
				}
				return nil
			}
			var news string
			r.run(replay.Options{Notify: func(message string) { news += message }})
			r.wantOnceInOrder(4000)
			equal(t, "it opened, by: "+news, strings.Contains(news, "is open"), opens)
			within(t, "the replay", r.elapsed(), 0, map[bool]time.Duration{false: 40 * time.Second, true: 3 * time.Minute}[opens])
		})
	}
}

func TestItPacesItselfBelowARateLimit(t *testing.T) {
	simulate(t, orders(1, 6000, 6000), func(t *testing.T, r *rig) {
		limit := rate.NewLimiter(200, 40)
		r.answer = func(context.Context, *target.Delivery) error {
			if !limit.Allow() {
				return &spillway.Failure{Class: spillway.Unavailable, Err: errors.New("HTTP 429"), RetryAfter: time.Second}
			}
			return nil
		}
		r.run(replay.Options{Notify: func(message string) { t.Error(message) }})
		r.wantOnceInOrder(6000)
		within(t, fmt.Sprint("6,000 records at 200 a second, with ", len(r.calls), " calls"), r.elapsed(), 29*time.Second, 30*time.Second*100/80)
	})
}
