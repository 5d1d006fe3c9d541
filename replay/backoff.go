package replay

import (
	"context"
	"time"

	"github.com/avast/retry-go/v4"
)

// longestBackoff bounds the growth of the default waits, and so how long a key may stay away from a target that is back.
const longestBackoff = 30 * time.Second

// backoff returns the wait after so many failures, the first of them so long ago.
func (r *run) backoff(failures int, failingFor time.Duration) time.Duration {
	wait := r.opts.Backoff[min(failures, len(r.opts.Backoff))-1]
	if r.growBackoff {
		wait = max(wait, min(failingFor/4, longestBackoff))
	}
	return wait
}

// retryOptions retry for as long as ctx lasts, with the waits of Options.Backoff.
func (r *run) retryOptions(ctx context.Context, more ...retry.Option) []retry.Option {
	retries := 0
	return append(more, retry.Context(ctx), retry.Attempts(0), retry.LastErrorOnly(true),
		retry.DelayType(func(uint, error, *retry.Config) time.Duration {
			retries++
			return r.backoff(retries, 0)
		}))
}
