package replay_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// fakeStart is when the fake clock starts.
var fakeStart = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func stamped(records []spillway.Record, at time.Time) []spillway.Record {
	for i := range records {
		records[i].Timestamp = at.Truncate(time.Millisecond)
	}
	return records
}

func from(offset int64) func(*target.Delivery) bool {
	return func(d *target.Delivery) bool { return d.Offset >= offset }
}

func TestUrgentRecordsGoFirstAndTakeTheirKeysAlong(t *testing.T) {
	simulate(t, orders(2, 2000, 500), func(t *testing.T, r *rig) {
		r.run(replay.Options{Rate: 200, Batch: 100, Priorities: replay.Priorities{First: []string{"offset >= 1990", "value.n >= 1950"}}})
		r.wantOnceInOrder(4000)
		within(t, "the most urgent, behind three of their keys each", r.lastOf(20, from(1990)), 0, 600*time.Millisecond)
		within(t, "the next", r.lastOf(100, from(1950)), time.Second, 2400*time.Millisecond)
	})
}

func TestPrioritiesChangeLiveAndAreRemembered(t *testing.T) {
	simulate(t, orders(1, 2000, 2000), func(t *testing.T, r *rig) {
		tune := func(p replay.Priorities) string {
			c, err := replay.Tune(t.Context(), r.store, "", replay.Tuning{Priorities: &p})
			r.check(err)
			return c.Priorities
		}
		wait := r.start(replay.Options{Rate: 100, Limit: 300})
		time.Sleep(time.Second)
		equal(t, "the flags", tune(replay.Priorities{First: []string{"offset >= 1950"}, MaxAge: new(1000000 * time.Hour)})[:24], "--first 'offset >= 1950'")
		wait()
		within(t, "the urgent", r.lastOf(50, from(1950)), time.Second, 2*time.Second)

		equal(t, "with no replay running", tune(replay.Priorities{First: []string{"offset >= 1900"}, MaxAge: new(time.Duration(0))}), "--first 'offset >= 1900'")
		var told string
		began := r.elapsed()
		r.run(replay.Options{Rate: 100, Notify: func(message string) { told += message }})
		within(t, "the next replay's urgent", r.lastOf(100, from(1900))-began, 0, time.Second)
		equal(t, "it names what is remembered: "+told, strings.Contains(told, "--first 'offset >= 1900'"), true)
		r.wantOnceInOrder(2000)
		equal(t, "after none", tune(replay.Priorities{First: []string{"none"}}), "")
	})
}

func TestWrongPrioritiesChangeNothing(t *testing.T) {
	simulate(t, orders(1, 3, 3), func(t *testing.T, r *rig) {
		for _, p := range []replay.Priorities{
			{First: []string{"offset +"}}, {First: []string{"key"}}, {First: strings.Fields(strings.Repeat("true ", 9))},
			{Tenant: new("value.(")}, {MaxAge: new(-time.Second)}, {RetryDead: []time.Duration{0}},
		} {
			_, errRun := r.try(r, replay.Options{Priorities: p})
			_, errTune := replay.Tune(t.Context(), r.store, "", replay.Tuning{Priorities: &p})
			if !errors.Is(errRun, replay.ErrUsage) || !errors.Is(errTune, replay.ErrUsage) {
				t.Errorf("%+v: got %v and %v, want wrong usage", p, errRun, errTune)
			}
		}
		r.want(counts{pending: 3})
	})
}

func TestARecordThatAPriorityFailsOnIsDelivered(t *testing.T) {
	records := orders(1, 20, 20)
	records[3].Value, records[4].Value = []byte("no JSON"), []byte("no JSON")
	simulate(t, records, func(t *testing.T, r *rig) {
		var told []string
		r.run(replay.Options{Priorities: replay.Priorities{First: []string{"value.n > 5"}, Tenant: new("value.shop")}, Notify: func(s string) { told = append(told, s) }})
		r.want(counts{delivered: 20})
		if len(told) != 3 || !strings.Contains(told[0], "--tenant reads value.shop") || !strings.Contains(told[1], "--first fails on record orders:0:3") {
			t.Fatalf("it told: %q", told)
		}
	})
}

func TestFreshRecordsGoAtOnceAndTheBacklogEnds(t *testing.T) {
	simulate(t, stamped(orders(1, 600, 200), fakeStart.Add(-time.Second)), func(t *testing.T, r *rig) {
		feeding := make(chan struct{})
		wait := r.start(replay.Options{Rate: 100, Batch: 20, Feeding: feeding, Priorities: replay.Priorities{FreshFirst: new(true)}})
		all := orders(1, 2000, 200)
		time.Sleep(time.Second)
		storetest.Pending(t, r.store, "shop", stamped(all[600:605], time.Now())...)
		_, err := replay.Tune(t.Context(), r.store, "", replay.Tuning{Priorities: &replay.Priorities{First: []string{"offset < 0"}}})
		r.check(err) // They stay fresh, though they are ranked again.
		time.Sleep(time.Second)
		within(t, "five fresh records", r.lastOf(5, from(600)), time.Second, 1500*time.Millisecond)

		for i := range all[605:] { // A flood of fresh keys that takes all that it is given.
			all[605+i].Key = fmt.Append(nil, "new", i)
		}
		storetest.Pending(t, r.store, "shop", stamped(all[605:], time.Now())...)
		time.Sleep(11 * time.Second)
		if old := len(r.callsWhere(func(c call) bool { return c.at > 3*time.Second && c.Offset < 600 })); old < 80 || old > 120 {
			t.Errorf("the backlog had %d of 1,000 calls, want a tenth", old)
		}
		close(feeding)
		wait()
		r.wantOnceInOrder(2000)
	})
}

// The first tenant has four records in five, and they come first.
func TestATenantThatFloodsFailsOrHangsSlowsNoOther(t *testing.T) {
	const tenant, down = `offset < 4000 ? "big" : string(offset % 20)`, 40 * time.Second
	for name, answer := range map[string]target.Func{
		"floods": func(context.Context, *target.Delivery) error { return nil },
		"503":    unavailable,
		"500":    func(context.Context, *target.Delivery) error { return errFailed },
		"hangs":  hang,
		"429": func(context.Context, *target.Delivery) error {
			return &spillway.Failure{Class: spillway.Unavailable, Err: errors.New("HTTP 429"), RetryAfter: 15 * time.Second}
		},
	} {
		for _, workers := range []int{0, 20} {
			t.Run(fmt.Sprint(name, " with ", workers), func(t *testing.T) {
				simulate(t, orders(1, 5000, 5000), func(t *testing.T, r *rig) {
					r.answer = func(ctx context.Context, d *target.Delivery) error {
						if d.Offset < 4000 && r.elapsed() < down {
							return answer(ctx, d)
						}
						return nil
					}
					var named replay.Tenant
					r.run(replay.Options{Workers: workers, Rate: 1000, Priorities: replay.Priorities{Tenant: new(tenant)}, Progress: func(p replay.Progress) {
						if at := r.elapsed(); p.Tenants != nil && p.Tenants.Behind > 0 && at < 12*time.Second {
							named = p.Tenants.Named[0]
						}
						if p.Breaker != "closed" {
							t.Errorf("the whole target's breaker is %s", p.Breaker)
						}
					}})
					r.wantOnceInOrder(5000)
					r.want(counts{delivered: 5000})
					within(t, "the others, who take a second alone", r.lastOf(1000, from(4000)), 0, 1200*time.Millisecond)
					if named.Name != "big" || named.Down != (name != "floods" && name != "429") || (named.Note == "") != (name == "floods") || name != "floods" && named.Pending != 4000 {
						t.Errorf("progress names %#v", named)
					}
				})
			})
		}
	}
}

func TestTheOtherTenantsGoOnWhateverShareOfThemIsDown(t *testing.T) {
	for _, down := range []int64{40, 80} {
		simulate(t, orders(1, 2000, 2000), func(t *testing.T, r *rig) {
			r.answer = func(_ context.Context, d *target.Delivery) error {
				if d.Offset%100 < down && r.elapsed() < 10*time.Second {
					return errUnavailable
				}
				return nil
			}
			r.run(replay.Options{Priorities: replay.Priorities{Tenant: new("offset % 100")}})
			within(t, "the last healthy record", r.lastOf(int(100-down)*20, func(d *target.Delivery) bool { return d.Offset%100 >= down }), 0, 2*time.Second)
		})
	}
}

// Between two arrivals, the only tenants with work are those that are down.
func TestManySmallTenantsThatAreDownDoNotOpenTheTargetsBreaker(t *testing.T) {
	all := orders(1, 1040, 1040)
	simulate(t, all[:1000], func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			return lo.Ternary(d.Offset%200 >= 140 && r.elapsed() < 15*time.Second, errUnavailable, nil)
		}
		feeding := make(chan struct{})
		wait := r.start(replay.Options{Feeding: feeding, Priorities: replay.Priorities{Tenant: new("offset % 200")}, Progress: func(p replay.Progress) {
			if p.Breaker != "closed" {
				t.Errorf("at %s: %s", r.elapsed(), p.Note)
			}
		}})
		for _, record := range all[1000:] {
			time.Sleep(300 * time.Millisecond)
			storetest.Pending(t, r.store, "shop", record)
		}
		close(feeding)
		wait()
	})
}

func TestATenantsKeysThatHangDoNotHoldUpItsLaterOnes(t *testing.T) {
	all := orders(1, 210, 210)
	simulate(t, all[:200], func(t *testing.T, r *rig) {
		r.answer = func(ctx context.Context, d *target.Delivery) error {
			if d.Offset < 200 && d.Offset%5 == 4 && r.elapsed() < 10*time.Second { // So does the last call.
				return hang(ctx, d)
			}
			return nil
		}
		feeding := make(chan struct{})
		wait := r.start(replay.Options{Feeding: feeding, Timeout: 10 * time.Second, Priorities: replay.Priorities{Tenant: new(`"one"`)}})
		time.Sleep(3 * time.Second)
		storetest.Pending(t, r.store, "shop", all[200:]...)
		close(feeding)
		wait()
		within(t, "the later records", r.lastOf(10, from(200)), 3*time.Second, 4*time.Second)
	})
}

func TestTenantsWhoseLargeRecordsHangLeaveMemoryToTheOthers(t *testing.T) {
	records, value := orders(1, 300, 300), make([]byte, 1<<20)
	for i := range 100 {
		records[i].Value = value
	}
	simulate(t, records, func(t *testing.T, r *rig) {
		r.answer = func(ctx context.Context, d *target.Delivery) error {
			if d.Offset < 100 && r.elapsed() < 10*time.Second {
				return hang(ctx, d)
			}
			return nil
		}
		r.run(replay.Options{Rate: 50, Batch: 10, Timeout: 10 * time.Second, Priorities: replay.Priorities{Tenant: new(`offset < 100 ? string(offset % 4) : "ok"`)}})
		within(t, "the healthy tenant, who takes 4 s alone", r.lastOf(200, from(100)), 0, 5500*time.Millisecond)
	})
}

func TestMaxAgeFiltersWhatIsOlderWhenItsTurnComes(t *testing.T) {
	records := stamped(orders(1, 300, 300), fakeStart.Add(-50*time.Second))
	stamped(records[:100], fakeStart.Add(-time.Hour))
	stamped(records[299:], time.UnixMilli(-1))
	simulate(t, records, func(t *testing.T, r *rig) {
		preview, err := replay.DryRun(t.Context(), r.store, r, replay.Options{Priorities: replay.Priorities{MaxAge: new(time.Minute)}})
		r.check(err)
		equal(t, "what a dry run would filter", preview.Expired, 100)
		r.fail(errRejected, 100)
		result := r.run(replay.Options{Rate: 10, Priorities: replay.Priorities{MaxAge: new(time.Minute)}})
		sent := int64(len(r.accepted()))
		if sent < 95 || sent > 105 || len(r.callsOf(299)) != 1 {
			t.Fatalf("%d were delivered in the 10 s that they had left, and the one without a timestamp %d times", sent, len(r.callsOf(299)))
		}
		r.want(counts{delivered: sent, dead: 1, spillway.Filtered: 299 - sent})
		equal(t, "expired", result.Expired, 299-sent)
		r.answer = nil
		r.redrive(100)
		equal(t, "a redriven record is delivered whatever its age", r.run(replay.Options{}).Delivered, 1)
		r.run(replay.Options{Include: []spillway.State{spillway.Filtered}, Priorities: replay.Priorities{MaxAge: new(time.Duration(0))}})
		r.want(counts{delivered: 300})
	})
}

func TestDeadLettersAreRedrivenOnScheduleAndThenLeft(t *testing.T) {
	simulate(t, orders(1, 20, 10), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset == 0 || d.Offset == 1 && r.elapsed() < 20*time.Second {
				return errRejected
			}
			return nil
		}
		r.setAside(2)
		result := r.run(replay.Options{Priorities: replay.Priorities{RetryDead: []time.Duration{10 * time.Second, time.Minute}}})
		equal(t, "calls for the record that never passes", len(r.callsOf(0)), 3)
		within(t, "its first redrive", r.callsOf(0)[1].at, 10*time.Second, 12*time.Second)
		within(t, "its second", r.callsOf(0)[2].at-r.callsOf(0)[1].at, time.Minute, 62*time.Second)
		equal(t, "calls for the one that a person set aside", len(r.callsOf(2)), 0)
		r.want(counts{delivered: 16, dead: 2, held: 2})
		r.wantOnceInOrder(16)
		equal(t, "still dead", result.StillDead, 1)
	})
}

func TestManyLettersThatDieAgainAreNoOutage(t *testing.T) {
	for _, answer := range []error{errRejected, errFailed} {
		simulate(t, orders(1, 1000, 1000), func(t *testing.T, r *rig) {
			r.answer = func(_ context.Context, d *target.Delivery) error { return lo.Ternary(d.Offset%20 == 0, answer, nil) }
			var news string
			result := r.run(replay.Options{Priorities: replay.Priorities{RetryDead: []time.Duration{5 * time.Second}}, Notify: func(s string) { news += s }})
			equal(t, "stopped", result.Stopped, "")
			r.want(counts{delivered: 950, dead: 50})
			equal(t, "it redrove, and saw no outage, by: "+news, strings.Contains(news, "Redrove") && !strings.Contains(news, "breaker"), true)
		})
	}
}

func TestATuneThatTheDecoderCannotServeStopsNothing(t *testing.T) {
	simulate(t, orders(1, 20, 20), func(t *testing.T, r *rig) {
		_, err := replay.Tune(t.Context(), r.store, "", replay.Tuning{Priorities: &replay.Priorities{Tenant: new("value.shop")}})
		r.check(err)
		var news string
		r.run(replay.Options{Notify: func(s string) { news += s }, Decoder: hook(func(*spillway.Record) error {
			return spillway.Misconfigured.Wrap(errors.New("give --schema-registry"))
		})})
		r.want(counts{delivered: 20})
		equal(t, "it says why, in: "+news, strings.Contains(news, "give --schema-registry"), true)
	})
}

func TestAKeyThatChangesBetweenTwoReadsStopsTheReplay(t *testing.T) {
	simulate(t, orders(1, 200, 200), func(t *testing.T, r *rig) {
		_, err := r.try(r, replay.Options{Batch: 5, OrderKey: "value.k", Decoder: &everNewKey{}, Priorities: replay.Priorities{FreshFirst: new(true)}})
		if err == nil || !strings.Contains(err.Error(), "another key") {
			t.Fatal(err)
		}
	})
}

type everNewKey struct{ n atomic.Int64 }

func (d *everNewKey) Decode(context.Context, *spillway.Record) (any, bool, error) {
	return map[string]any{"k": d.n.Add(1)}, true, nil
}

// A whole replay, on a real store, through a seeded mix of faults, stops, lost leases and changes of priorities.
func TestOrderHoldsAndNoHealthyKeyStarvesWhateverThePriorities(t *testing.T) {
	for seed := range uint64(6) {
		simulate(t, stamped(orders(3, 300, 60), fakeStart.Add(time.Second)), func(t *testing.T, r *rig) {
			random, mended := rand.New(rand.NewPCG(seed, 0)), atomic.Bool{}
			broken := func(d *target.Delivery) bool { return d.Offset%60 < 15 }
			r.answer = func(ctx context.Context, d *target.Delivery) error {
				lot := rand.New(rand.NewPCG(uint64(r.elapsed()), uint64(d.Offset)<<8|uint64(d.Partition))).IntN(100)
				switch {
				case mended.Load():
				case broken(d) && d.Offset%60 < 2:
					return hang(ctx, d)
				case broken(d) || lot < 5:
					return errUnavailable
				case lot == 5 && r.elapsed() < 3*time.Second:
					return errRejected
				}
				return nil
			}
			draw := func() replay.Priorities {
				return replay.Priorities{
					First: []string{fmt.Sprint("offset % 7 == ", random.IntN(7)), "offset > 280"}[:random.IntN(3)], FreshFirst: new(random.IntN(2) == 0),
					Tenant: &[]string{"none", "partition", "offset % 60 < 15", "offset % 11"}[random.IntN(4)], RetryDead: []time.Duration{time.Second, time.Second, time.Second},
				}
			}
			for _, lasts := range []time.Duration{time.Second, 2 * time.Second, 10 * time.Minute} {
				ctx, cancel := context.WithTimeout(t.Context(), lasts)
				change, loseLease := draw(), random.IntN(2) == 0
				timer := time.AfterFunc(time.Duration(random.IntN(900))*time.Millisecond, func() {
					if _, err := replay.Tune(ctx, r.store, "", replay.Tuning{Priorities: &change}); err != nil {
						t.Error(err)
					}
					if loseLease {
						storetest.Exec(t, r.spill.Store(), "UPDATE spillway_workers SET ended = 1")
					}
				})
				_, err := replay.Run(ctx, r.store, r, replay.Options{Batch: 10, Rate: 200, Timeout: 5 * time.Second, Priorities: draw(), Progress: func(replay.Progress) {
					if r.elapsed() > 20*time.Second && len(r.firstDeliveries()) == 675 {
						cancel()
					}
				}})
				equal(t, fmt.Sprint("seed ", seed, " stopped by ", err), errors.Is(err, ctx.Err()) || errors.Is(err, store.ErrLeaseLost), true)
				timer.Stop()
				cancel()
			}
			equal(t, fmt.Sprint("healthy records delivered with seed ", seed), len(r.firstDeliveries()), 675)
			mended.Store(true)
			r.run(replay.Options{})
			r.want(counts{delivered: 900})
			next := map[string]int64{}
			for _, c := range r.firstDeliveries() {
				equal(t, fmt.Sprint("the next record of its key with seed ", seed), c.Offset/60, next[keyOf(&c.Record)])
				next[keyOf(&c.Record)]++
			}
		})
	}
}

// firstDeliveries leaves out the repeats that a lost lease allows.
func (r *rig) firstDeliveries() []call {
	return lo.UniqBy(r.accepted(), func(c call) spillway.ID { return c.ID() })
}
