package replay_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

// hook is a Decoder and a Rewrite that change nothing, and fail as it does.
type hook func(*spillway.Record) error

func (h hook) Decode(_ context.Context, r *spillway.Record) (any, bool, error) {
	return nil, false, h(r)
}

func (h hook) rewrite(_ context.Context, r *spillway.Record) ([]byte, []spillway.Header, error) {
	return r.Value, r.Headers, h(r)
}

// eachHook runs a test for each way in which a replay calls its user's code before the target.
func eachHook(t *testing.T, test func(t *testing.T, r *rig, with func(hook) replay.Options)) {
	for name, with := range map[string]func(hook) replay.Options{
		"rewrite":    func(h hook) replay.Options { return replay.Options{Rewrite: h.rewrite} },
		"filter":     func(h hook) replay.Options { return replay.Options{Decoder: h, Filter: "value.n >= 0"} },
		"unique key": func(h hook) replay.Options { return replay.Options{Decoder: h, UniqueKey: "value.n"} },
		"order key":  func(h hook) replay.Options { return replay.Options{Decoder: h, OrderKey: "value.n % 50"} },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, orders(1, 200, 50), func(t *testing.T, r *rig) { test(t, r, with) })
		})
	}
}

func TestPlainErrorOfAHookMakesOneDeadLetter(t *testing.T) {
	eachHook(t, func(t *testing.T, r *rig, with func(hook) replay.Options) {
		opts := with(func(record *spillway.Record) error {
			if record.Offset == 150 {
				return errors.New("no such currency")
			}
			return nil
		})
		r.run(opts)
		r.want(counts{delivered: 199, dead: 1})
		r.wantOnceInOrder(199)
		within(t, "the replay", r.elapsed(), 0, 15*time.Second)
		if opts.OrderKey == "" {
			within(t, "the last delivery", r.accepted()[198].at, 0, 900*time.Millisecond)
		}
		equal(t, "the class", r.letter(150).Class, spillway.Failed)
		says(t, r.letter(150).Error, "no such currency")
	})
}

func TestPassingErrorOfAHookIsRetriedInOrder(t *testing.T) {
	eachHook(t, func(t *testing.T, r *rig, with func(hook) replay.Options) {
		r.run(with(func(record *spillway.Record) error {
			if record.Offset == 7 && r.elapsed() < 2*time.Second {
				return errors.New("connection reset")
			}
			return nil
		}))
		r.want(counts{delivered: 200})
		r.wantOnceInOrder(200)
	})
}

func TestOutageOfAHookKillsNothing(t *testing.T) {
	eachHook(t, func(t *testing.T, r *rig, with func(hook) replay.Options) {
		r.run(with(func(*spillway.Record) error {
			if r.elapsed() < time.Minute {
				return errors.New("connection refused")
			}
			return nil
		}))
		r.want(counts{delivered: 200})
		r.wantOnceInOrder(200)
	})
}

func TestPanicInRewriteIsAFailure(t *testing.T) {
	simulate(t, orders(1, 4, 2), func(t *testing.T, r *rig) {
		r.run(replay.Options{Rewrite: hook(func(record *spillway.Record) error {
			if record.Offset == 1 {
				panic("index out of range")
			}
			return nil
		}).rewrite})
		r.want(counts{delivered: 2, dead: 1, held: 1})
	})
}

func TestRunWaitsForAHandlerThatIgnoresItsContext(t *testing.T) {
	simulate(t, orders(1, 3, 3), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset == 1 {
				time.Sleep(20 * time.Second)
				r.want(counts{delivered: 2, pending: 1}) // The others' progress does not wait for this call.
				time.Sleep(40 * time.Second)
			}
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var told string
		result, err := replay.Run(ctx, r.store, r, replay.Options{Notify: func(message string) { told += message }})
		equal(t, "the error", err, context.DeadlineExceeded)
		r.wantOnceInOrder(3)
		equal(t, "delivered", result.Delivered, 3)
		r.want(counts{delivered: 3})
		says(t, told, "Waiting for 1 call")
	})
}

func TestRunMayAbandonAHandler(t *testing.T) {
	simulate(t, orders(1, 1, 1), func(t *testing.T, r *rig) {
		r.latency = time.Minute
		defer time.Sleep(r.latency)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var told string
		_, err := replay.Run(ctx, r.store, r, replay.Options{AbandonAfter: 2 * time.Second, Notify: func(message string) { told += message }})
		equal(t, "the error", err, context.DeadlineExceeded)
		within(t, "the replay", r.elapsed(), 8*time.Second, 9*time.Second)
		r.want(counts{pending: 1})
		says(t, told, "may still reach the target")
	})
}

// warner is a target that has one warning from the start, and another after its first record.
type warner struct{ *rig }

func (w warner) Warnings() []string {
	if len(w.accepted()) == 0 {
		return []string{"early"}
	}
	return []string{"early", "late"}
}

func TestEachWarningIsToldOnce(t *testing.T) {
	simulate(t, orders(1, 200, 1), func(t *testing.T, r *rig) {
		var told []string
		opts := replay.Options{Notify: func(message string) {
			told = append(told, fmt.Sprint(message, " ", len(r.accepted()) > 0, " ", len(r.accepted()) == 200))
		}}
		_, err := replay.DryRun(t.Context(), r.store, warner{r}, opts)
		r.check(err)
		equal(t, "told by a dry run", strings.Join(told, ", "), "early false false")

		told, opts.Fallback = nil, warner{r}
		_, err = r.try(warner{r}, opts)
		r.check(err)
		equal(t, "told before the first record, and before the last", strings.Join(told, ", "), "early false false, late true false")
	})
	simulate(t, orders(1, 1, 1), func(t *testing.T, r *rig) {
		var told []string
		r.run(replay.Options{DeadLetters: warner{r}, Notify: func(message string) { told = append(told, message) }})
		equal(t, "told by a short replay", strings.Join(told, ", "), "early, late")
	})
}

func TestNotifyAndProgressNeverOverlap(t *testing.T) {
	r := newRig(t, storetest.SQLite(t).Open(t), orders(4, 10, 10))
	var inside, notified, overlaps atomic.Int64
	enter := func() {
		if inside.Add(1) > 1 {
			overlaps.Add(1)
		}
		time.Sleep(100 * time.Millisecond)
		inside.Add(-1)
	}
	// Each partition's reader tells of the outage from a goroutine of its own.
	r.run(replay.Options{
		Backoff: quickly, Progress: func(replay.Progress) { enter() },
		Notify: func(string) {
			enter()
			notified.Add(1)
		},
		Rewrite: hook(func(*spillway.Record) error {
			if notified.Load() < 4 {
				return errUnavailable
			}
			return nil
		}).rewrite,
	})
	r.want(counts{delivered: 40})
	equal(t, "overlaps", overlaps.Load(), 0)
}

func TestManySmallHeadersStayWithinTheMemoryBudget(t *testing.T) {
	headers := slices.Repeat([]spillway.Header{{Key: "h", Value: []byte("v")}}, 1000)
	records := orders(6, 500, 500)
	for i := range records {
		records[i].Headers = headers
	}
	r := newRig(t, storetest.SQLite(t).Open(t), records)
	live := func() int64 {
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, most := live(), int64(0)
	// The target waits until the replay has read all that it will.
	filled := make(chan struct{})
	fill := sync.OnceFunc(func() { close(filled) })
	_, err := r.try(target.Func(func(context.Context, *target.Delivery) error {
		<-filled
		return nil
	}), replay.Options{Workers: 1, Timeout: time.Hour, Progress: func(p replay.Progress) {
		most = max(most, live()-before)
		if p.Busy > 0 && p.QueueRoom < 2000 {
			fill()
		}
	}})
	r.check(err)
	r.want(counts{delivered: 3000})
	t.Logf("%d MiB of live heap", most>>20)
	if most > 160<<20 { // What the readers allocate during a collection counts as live too.
		t.Fatalf("the replay held %d MiB, and its budget is 80", most>>20)
	}
}

func TestRecordsThatAreRedrivenMeanwhileCountOnce(t *testing.T) {
	simulate(t, orders(1, 600, 300), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset%2 == 0 && d.Offset < 300 && len(r.callsOf(d.Offset)) < 3 || d.Offset == 599 {
				return errRejected
			}
			return nil
		}
		var last replay.Progress
		feeding := make(chan struct{}) // It keeps the replay running until the last redrive.
		wait := r.start(replay.Options{Feeding: feeding, Rate: 100, MaxDeadStreak: replay.NoLimit, Progress: func(p replay.Progress) {
			last = p
			if p.Settled+p.Pending > 600 {
				t.Errorf("progress counts %d settled and %d pending, of 600", p.Settled, p.Pending)
			}
		}})
		for range 40 {
			time.Sleep(300 * time.Millisecond)
			_, err := r.desk().Redrive(t.Context(), dlq.Selection{Filter: dlq.Filter{Where: "offset != 599"}})
			r.check(err)
		}
		close(feeding)
		result := wait()
		r.want(counts{delivered: 599, dead: 1})
		equal(t, "settled", last.Settled, 600)
		equal(t, "sent, delivered, died, still dead", [4]int64{result.Sent, result.Delivered, result.Died, result.StillDead}, [4]int64{600, 599, 151, 1})
	})
}

func TestRedriveAsTheReplayEndsIsDelivered(t *testing.T) {
	simulate(t, orders(1, 3, 3), func(t *testing.T, r *rig) {
		r.fail(errRejected, 1)
		redrive := sync.OnceFunc(func() {
			r.answer = nil
			r.redrive(1)
		})
		var settled int64
		r.run(replay.Options{Progress: func(p replay.Progress) {
			settled = p.Settled
			if settled == 3 {
				redrive()
			}
		}})
		equal(t, "the last count", settled, 3)
		r.want(counts{delivered: 3})
	})
}

func TestProgressTellsOfCallsThatHang(t *testing.T) {
	simulate(t, orders(1, 1000, 1000), func(t *testing.T, r *rig) {
		r.answer = func(context.Context, *target.Delivery) error {
			if at := r.elapsed(); at > time.Second && at < 20*time.Second {
				time.Sleep(20*time.Second - at)
			}
			return nil
		}
		var healthy, hung replay.Progress
		r.run(replay.Options{Workers: 4, Progress: func(p replay.Progress) {
			if at := r.elapsed(); at < time.Second {
				healthy = p
			} else if at < 12*time.Second {
				hung = p
			}
		}})
		says(t, healthy.Note, "10ms a call")
		says(t, hung.Note, "4 calls have had no answer for up to 11s")
		equal(t, "the note gives a latency: "+hung.Note, strings.Contains(hung.Note, "a call"), false)
		equal(t, "the latency", hung.LatencySeconds, 0)
	})
}

func TestReplayStopsWhenItsRulesAreChangedUnderIt(t *testing.T) {
	simulate(t, orders(1, 500, 1), func(t *testing.T, r *rig) {
		// A replay that starts at the same moment does not see this one yet, and so may do this.
		time.AfterFunc(time.Second, func() {
			r.check(r.spill.Update(t.Context(), store.Lock{Spill: true}, func(tx *store.Tx) error {
				tx.Settings.Rules.UniqueKey = "key"
				return nil
			}))
		})
		_, err := r.try(r, replay.Options{})
		says(t, fmt.Sprint(err), "another replay has changed")
	})
}

func TestStoredReasonForAStopHoldsNoSecretOfAnAddress(t *testing.T) {
	simulate(t, orders(1, 1, 1), func(t *testing.T, r *rig) {
		r.fail(spillway.Misconfigured.Wrap(errors.New(`Post "https://me:hush@hooks/T0/hush?key=hush": refused by postgres://me:hush@db/shop`)), 0)
		_, err := r.try(r, replay.Options{})
		equal(t, "the class", spillway.ClassOf(err), spillway.Misconfigured)
		end, err := r.spill.LastEvent(t.Context(), "replay", "replay_end")
		r.check(err)
		says(t, string(end.Detail), `"ended":"error"`, "hooks/...", "refused by", "@db/shop")
		equal(t, "a secret is in "+string(end.Detail), strings.Contains(string(end.Detail), "hush"), false)
	})
}

func TestOptionsThatWouldBeIgnoredAreRefused(t *testing.T) {
	simulate(t, orders(1, 1, 1), func(t *testing.T, r *rig) {
		for _, config := range []breaker.Config{{Ratio: math.NaN()}, {Wait: -time.Second}, {SlowCall: -time.Second}} {
			_, err := r.try(r, replay.Options{Breaker: config})
			equal(t, fmt.Sprint(config, " is wrong usage"), errors.Is(err, replay.ErrUsage), true)
		}
	})
}

// neverSyncs is a target that takes records into a buffer which it cannot flush.
type neverSyncs struct{ *rig }

func (neverSyncs) Sync(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestInterruptWithoutALastSaveIsNoCleanStop(t *testing.T) {
	simulate(t, orders(1, 5, 5), func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := replay.Run(ctx, r.store, neverSyncs{r}, replay.Options{})
		if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, ctx.Err()) {
			t.Fatalf("got %v, which passes for a stop with progress saved", err)
		}
		says(t, err.Error(), "could not be saved")
		r.want(counts{pending: 5})
		end, err := r.spill.LastEvent(t.Context(), "replay", "replay_end")
		r.check(err)
		says(t, string(end.Detail), `"ended":"error"`)
	})
}
