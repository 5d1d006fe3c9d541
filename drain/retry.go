package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind/outage"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// poll is how often a drain looks at what others are doing.
	poll = 250 * time.Millisecond

	noteBroker = "waiting for the broker"
)

// retry calls try again while the broker is away: for [outage.Limit], or under Follow for ever.
func (r *run) retry(ctx context.Context, try func() error) error {
	waited := false
	err := outage.Wait{Forever: r.opts.Follow, Begin: func(message string) {
		waited = true
		calls := r.waiting.Add(1)
		if calls == 1 { // One outage is told once, however many calls meet it.
			r.notify("%s", message)
			r.note(WaitingForBroker, noteBroker)
		}
	}}.Retry(ctx, try, retry.Delay(10*time.Millisecond), retry.MaxDelay(2*time.Second), retry.MaxJitter(10*time.Millisecond))
	if !waited {
		return err
	}
	r.waiting.Add(-1)
	if errors.Is(err, source.ErrUnavailable) {
		// Only text, so that an outer call does not wait all over again.
		return fmt.Errorf("gave up after %s: %s. What is staged is safe: when the broker is back, run the same command again", text.Duration(outage.Limit), err.Error())
	}
	return err
}

// withRetry is [run.retry] for a call with a result.
func withRetry[T any](ctx context.Context, r *run, try func() (T, error)) (result T, err error) {
	err = r.retry(ctx, func() error {
		result, err = try()
		return err
	})
	return result, err
}

func sleep(ctx context.Context, d time.Duration) error { return concurrent.Sleep(ctx, d) }

// withGrace returns a context that ends a little later than ctx.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}
