package replay_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

func hang(ctx context.Context, _ *target.Delivery) error {
	<-ctx.Done()
	return errors.New("gave up") // A time-out is no record's fault, even if the handler hides it.
}

func TestTenMinuteOutageKillsNothing(t *testing.T) {
	for name, answer := range map[string]target.Func{
		"500":       func(context.Context, *target.Delivery) error { return errFailed },
		"503":       func(context.Context, *target.Delivery) error { return errUnavailable },
		"no answer": hang,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, orders(2, 1000, 200), func(t *testing.T, r *rig) {
				r.answer = func(ctx context.Context, d *target.Delivery) error {
					if at := r.elapsed(); at > 100*time.Millisecond && at < 10*time.Minute {
						return answer(ctx, d)
					}
					return nil
				}
				var news []string
				r.run(replay.Options{Notify: func(message string) { news = append(news, message) }})
				r.wantOnceInOrder(2000)
				r.want(counts{delivered: 2000})
				within(t, "the replay", r.elapsed(), 10*time.Minute, 11*time.Minute)
				if len(news) != 2 || !strings.Contains(news[0], "is open") || !strings.Contains(news[1], "is closed") {
					t.Fatalf("the news: %q", news)
				}
			})
		})
	}
}

func TestOneShardOfEightIsDown(t *testing.T) {
	simulate(t, orders(1, 4000, 800), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset%8 == 0 && r.elapsed() < time.Minute {
				return errUnavailable
			}
			return nil
		}
		r.run(replay.Options{})
		r.wantOnceInOrder(4000)
		r.want(counts{delivered: 4000})
		within(t, "the healthy shards' last record", r.accepted()[3499].at, 0, 2*time.Second)
	})
}

func TestNothingIsSentBeforeRetryAfter(t *testing.T) {
	simulate(t, orders(1, 100, 100), func(t *testing.T, r *rig) {
		r.answer = func(context.Context, *target.Delivery) error {
			if r.elapsed() < time.Second {
				return &spillway.Failure{Class: spillway.Unavailable, Err: errors.New("HTTP 429"), RetryAfter: 20 * time.Second}
			}
			return nil
		}
		r.run(replay.Options{Workers: 4})
		r.wantOnceInOrder(100)
		within(t, "the call after the first four", r.calls[4].at, 20*time.Second, 21*time.Second)
	})
}

// Failures that nothing follows may be an outage, so more than 20 at the very end are waited out like one.
func TestMaxOutage(t *testing.T) {
	simulate(t, orders(1, 200, 200), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset >= 179 {
				return errFailed
			}
			return nil
		}
		result := r.run(replay.Options{MaxOutage: 30 * time.Second})
		equal(t, "stopped", result.Stopped, replay.StoppedMaxOutage)
		equal(t, "the last error", result.LastError, "HTTP 500")
		within(t, "the replay", r.elapsed(), 30*time.Second, 32*time.Second)
		r.want(counts{delivered: 179, pending: 21})
	})
}

func TestSlowSuccessIsADelivery(t *testing.T) {
	simulate(t, orders(1, 24, 24), func(t *testing.T, r *rig) {
		r.latency = 1500 * time.Millisecond
		var news string
		r.run(replay.Options{Workers: 20, Breaker: breaker.Config{SlowCall: time.Second}, Notify: func(message string) { news += message }})
		r.wantOnceInOrder(24)
		r.want(counts{delivered: 24})
		equal(t, "the flag is named in: "+news, strings.Contains(news, "--slow-call"), true)
	})
}

func TestRunOfPoisonDoesNotHoldTheBreakerOpen(t *testing.T) {
	simulate(t, orders(1, 3000, 3000), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset < 200 {
				return errFailed
			}
			return nil
		}
		r.run(replay.Options{})
		r.want(counts{delivered: 2800, dead: 200})
		within(t, "the replay", r.elapsed(), 0, time.Minute)
	})
}

func TestPoisonLeftAtTheEndDoesNotWaitForMaxOutage(t *testing.T) {
	simulate(t, orders(1, 2000, 2000), func(t *testing.T, r *rig) {
		r.answer = func(_ context.Context, d *target.Delivery) error {
			if d.Offset%20 == 19 {
				return errFailed
			}
			return nil
		}
		equal(t, "stopped", r.run(replay.Options{}).Stopped, "")
		r.want(counts{delivered: 1900, dead: 100})
		within(t, "the replay", r.elapsed(), 0, 20*time.Second)
	})
}
