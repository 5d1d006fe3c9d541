package replay_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

func TestClassesOfFailure(t *testing.T) {
	for name, c := range map[string]struct {
		answer func() error
		calls  []time.Duration
		class  spillway.Class
	}{
		"rejected":    {func() error { return errRejected }, []time.Duration{0}, spillway.Rejected},
		"failed":      {func() error { return errFailed }, []time.Duration{0, 1, 3}, spillway.Failed},
		"plain error": {func() error { return errors.New("no") }, []time.Duration{0, 1, 3}, spillway.Failed},
		"panic":       {func() error { panic("no") }, []time.Duration{0, 1, 3}, spillway.Failed},
		"unavailable": {func() error { return errUnavailable }, []time.Duration{0, 1, 3, 6, 9, 12}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, orders(1, 100, 50), func(t *testing.T, r *rig) {
				r.answer = func(_ context.Context, d *target.Delivery) error {
					if d.Offset == 0 && r.elapsed() < 10*time.Second {
						return c.answer()
					}
					return nil
				}
				r.run(replay.Options{})
				equal(t, "calls", len(r.callsOf(0)), len(c.calls))
				for i, call := range r.callsOf(0) {
					equal(t, "a call's time", call.at.Round(time.Second), c.calls[i]*time.Second)
				}
				if c.class == "" {
					r.want(counts{delivered: 100})
					return
				}
				r.want(counts{delivered: 98, dead: 1, held: 1})
				equal(t, "class", r.letter(0).Class, c.class)
				equal(t, "attempts", r.letter(0).Attempts, len(c.calls))
			})
		})
	}
}

func TestMisconfiguredStops(t *testing.T) {
	simulate(t, orders(1, 100, 100), func(t *testing.T, r *rig) {
		r.fail(spillway.Misconfigured.Wrap(errors.New("HTTP 401")), 10)
		_, err := r.try(r, replay.Options{Workers: 1})
		equal(t, "class", spillway.ClassOf(err), spillway.Misconfigured)
		r.want(counts{delivered: 10, pending: 90})
	})
}

func TestStreakBudget(t *testing.T) {
	for n, stopped := range map[int64]string{500: replay.StoppedMaxDeadStreak, 20: ""} {
		simulate(t, orders(1, n, n), func(t *testing.T, r *rig) {
			r.answer = func(context.Context, *target.Delivery) error { return errRejected }
			result := r.run(replay.Options{})
			equal(t, "stopped", result.Stopped, stopped)
			equal(t, "died, dead, pending", [3]int64{result.Died, result.States[dead], result.States[pending]}, [3]int64{20, 20, n - 20})
		})
	}
}

func rejectEveryFifth(_ context.Context, d *target.Delivery) error {
	if d.Offset%5 == 0 {
		return errRejected
	}
	return nil
}

func TestDeadBudget(t *testing.T) {
	simulate(t, orders(1, 1000, 1000), func(t *testing.T, r *rig) {
		r.answer = rejectEveryFifth
		for _, died := range []int64{30, 0} {
			result := r.run(replay.Options{MaxDead: 30})
			equal(t, "stopped", result.Stopped, replay.StoppedMaxDead)
			equal(t, "died", result.Died, died)
			n := int64(len(r.accepted()))
			r.want(counts{dead: 30, delivered: n, pending: 970 - n})
		}
	})
}

func TestTombstoneDiesOfAnErrorThatIsNotText(t *testing.T) {
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		records := orders(1, 1, 1)
		records[0].Value = nil
		r, topic := newRig(t, s, records), &rig{t: t, inFlight: map[string]bool{}}
		r.fail(spillway.Rejected.Wrap(errors.New("bad \x00\xff\x1b[2J end")), 0)
		result := r.run(replay.Options{DeadLetters: topic})
		letter := r.letter(0)
		equal(t, "the record is unchanged", letter.Record.Equal(&records[0]), true)
		equal(t, "the published value is null", topic.accepted()[0].Value == nil, true)
		for _, message := range []string{letter.Error, result.LastError} {
			if !utf8.ValidString(message) || strings.ContainsAny(message, "\x00\x1b") || !strings.HasSuffix(message, " end") {
				t.Fatalf("the error is %q", message)
			}
		}
	})
}

func TestDyingManyTimesGivesOneLetter(t *testing.T) {
	records := orders(1, 2, 1)
	records[0].Headers = []spillway.Header{{Key: "trace", Value: []byte("1")}, {Key: "spillway.dead.error", Value: []byte("old")}}
	simulate(t, records, func(t *testing.T, r *rig) {
		// The topic is so slow that the replay has nothing left to do while a letter is on its way.
		topic := &rig{t: t, inFlight: map[string]bool{}, latency: time.Second}
		r.fail(errRejected, 0)
		for i := range 5 {
			if i > 0 {
				r.redrive(0)
			}
			r.run(replay.Options{DeadLetters: topic})
			r.want(counts{dead: 1, held: 1})
		}
		equal(t, "failures in the history", len(r.letter(0).History), 5)
		equal(t, "published letters", len(topic.calls), 1)
		headers := map[string]string{}
		for _, h := range topic.calls[0].Headers {
			headers[h.Key] += string(h.Value)
		}
		equal(t, "the record's own header", headers["trace"], "1")
		equal(t, "the error header", headers["spillway.dead.error"], "HTTP 422")
	})
}

func TestDeadLetterTargetIsDown(t *testing.T) {
	simulate(t, orders(1, 10, 10), func(t *testing.T, r *rig) {
		topic := &rig{t: t, inFlight: map[string]bool{}}
		r.fail(errRejected, 2, 4, 6)
		topic.fail(errUnavailable, 2, 4, 6)
		equal(t, "unpublished", r.run(replay.Options{DeadLetters: topic}).Unpublished, "HTTP 503")
		r.want(counts{delivered: 7, dead: 3})
		topic.fail(errRejected, 2)
		equal(t, "unpublished", r.run(replay.Options{DeadLetters: topic}).Unpublished, "HTTP 422")
		topic.wantOnceInOrder(2)
		topic.answer = nil
		equal(t, "unpublished", r.run(replay.Options{DeadLetters: topic}).Unpublished, "")
		topic.wantOnceInOrder(3)
	})
}

func TestContinueAfterDeadFreesWhatIsHeld(t *testing.T) {
	simulate(t, orders(1, 5, 1), func(t *testing.T, r *rig) {
		r.fail(errRejected, 0, 2)
		r.run(replay.Options{})
		r.want(counts{dead: 1, held: 4})
		r.run(replay.Options{ContinueAfterDead: true})
		r.want(counts{dead: 2, delivered: 3})
	})
}

func TestRedriveDeliversOnlyItsKeys(t *testing.T) {
	simulate(t, orders(1, 30, 10), func(t *testing.T, r *rig) {
		r.fail(errRejected, 1, 2)
		r.run(replay.Options{})
		storetest.Pending(t, r.store, "shop", append(storetest.Orders(0, 30, 35), storetest.Orders(1, 0, 5)...)...)
		r.answer = nil
		r.redrive(2)
		equal(t, "delivered", r.run(replay.Options{Redrive: r.redrive(1)}).Delivered, 3)
		r.want(counts{delivered: 27, pending: 13})
		equal(t, "calls for the key's last record", len(r.callsOf(21)), 1)
		r.wantOnceInOrder(27)
	})
}

func TestARedriveLeavesTheSpillItsDelay(t *testing.T) {
	records := orders(1, 3, 3)
	for i := range records {
		records[i].Timestamp = time.UnixMilli(0) // Long due.
	}
	simulate(t, records, func(t *testing.T, r *rig) {
		r.fail(errRejected, 1)
		r.run(replay.Options{Delay: "20s"})
		r.answer = nil
		r.run(replay.Options{Redrive: r.redrive(1), Delay: "none"})
		var told string
		r.run(replay.Options{Notify: func(s string) { told += s }})
		equal(t, "the next replay has the delay", strings.Contains(told, "--delay 20s"), true)
	})
}

func TestSetAsideAndRedriveDuringARun(t *testing.T) {
	simulate(t, orders(1, 100, 10), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset == 0 && r.elapsed() < 5*time.Second || d.Offset == 99 && r.elapsed() < 10*time.Second {
				return errUnavailable
			}
			return nil
		}
		wait := r.start(replay.Options{})
		time.Sleep(2 * time.Second)
		r.setAside(0)
		time.Sleep(5 * time.Second)
		r.want(counts{delivered: 89, dead: 1, held: 9, pending: 1})
		r.redrive(0)
		wait()
		r.wantOnceInOrder(100)
	})
}

func TestSetAsideAndRedriveDuringOneCall(t *testing.T) {
	simulate(t, orders(1, 3, 2), func(t *testing.T, r *rig) {
		r.answer = func(ctx context.Context, d *target.Delivery) error {
			if r.elapsed() < time.Second {
				return hang(ctx, d)
			}
			return nil
		}
		wait := r.start(replay.Options{Timeout: 5 * time.Second})
		time.Sleep(time.Second)
		r.setAside(0)
		time.Sleep(time.Second)
		r.redrive(0)
		wait()
		r.wantOnceInOrder(3)
	})
}
