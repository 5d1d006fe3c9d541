// Package outage makes a call again while the broker is unavailable.
package outage

import (
	"context"
	"errors"
	"time"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Limit is how long an outage is waited out.
const Limit = 2 * time.Minute

// Wait says how to wait for the broker.
type Wait struct {
	// Since is from when Limit counts: by default, from the first failure. Forever sets no limit.
	Since   time.Time
	Forever bool
	// Begin is called before the first wait, with a sentence for the user.
	Begin func(message string)
}

// Retry calls try until it ends other than with [source.ErrUnavailable], or the time is up. delays say how long to wait between calls.
func (w Wait) Retry(ctx context.Context, try func() error, delays ...retry.Option) error {
	return retry.Do(try, append(delays, retry.Context(ctx), retry.Attempts(0), retry.LastErrorOnly(true),
		retry.RetryIf(func(err error) bool {
			if w.Since.IsZero() {
				w.Since = time.Now()
			}
			return errors.Is(err, source.ErrUnavailable) && ctx.Err() == nil && (w.Forever || time.Since(w.Since) < Limit)
		}),
		retry.OnRetry(func(tries uint, err error) {
			limit := "for up to " + text.Duration(Limit)
			if w.Forever {
				limit = "until the broker is back"
			}
			if tries == 0 {
				w.Begin("Trying again " + limit + ": " + err.Error() + ".")
			}
		}))...)
}
