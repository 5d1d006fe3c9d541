package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// patience is how long a call is made again while the broker is away.
	patience = 2 * time.Minute
	// poll is how often a drain looks at what others are doing.
	poll = 250 * time.Millisecond

	noteBroker = "waiting for the broker"
)

// patiently calls try until it ends other than with [source.ErrUnavailable], or
// patience runs out, which under Follow it never does.
func (r *run) patiently(ctx context.Context, try func() error) error {
	var since time.Time
	err := retry.Do(try,
		retry.Context(ctx), retry.Attempts(0), retry.LastErrorOnly(true),
		retry.Delay(10*time.Millisecond), retry.MaxDelay(2*time.Second), retry.MaxJitter(10*time.Millisecond),
		retry.RetryIf(func(err error) bool {
			if !errors.Is(err, source.ErrUnavailable) || ctx.Err() != nil {
				return false
			}
			if since.IsZero() {
				since = time.Now()
				if r.waiting.Add(1) == 1 { // One outage is told once, however many calls meet it.
					limit := "for up to " + text.Duration(patience)
					if r.opts.Follow {
						limit = "until the broker is back"
					}
					r.notify("Trying again %s: %s.", limit, err)
					r.note(noteBroker)
				}
			}
			return r.opts.Follow || time.Since(since) < patience
		}))
	if !since.IsZero() {
		r.waiting.Add(-1)
	}
	if !since.IsZero() && errors.Is(err, source.ErrUnavailable) {
		// Only text, so that an outer call does not wait all over again.
		return fmt.Errorf("gave up after %s: %s. What is staged is safe: when the broker is back, run the same command again", text.Duration(patience), err.Error())
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// withGrace returns a context that ends a little later than ctx.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}
