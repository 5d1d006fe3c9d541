package replay

import (
	"context"
	"slices"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// waitForDecoder tries until the error is not [spillway.Unavailable]. It treats an
// outage of the Decoder or of Rewrite as it would the target's: no record is blamed for it.
func (r *run) waitForDecoder(ctx context.Context, try func() error) error {
	if r.opts.MaxOutage > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.opts.MaxOutage)
		defer cancel()
	}
	return retry.Do(try, r.retryOptions(ctx,
		retry.WrapContextErrorWithLastError(true),
		retry.RetryIf(func(err error) bool { return spillway.ClassOf(err) == spillway.Unavailable }),
		retry.OnRetry(func(n uint, err error) {
			if n == 1 {
				r.opts.Notify("Waiting to decode records: " + text.Safe(err.Error()))
			}
		}))...)
}

// keyFailure is a record whose order key the Decoder has failed to give.
type keyFailure struct {
	item     **schedule.Item
	evaluate func(context.Context) (*schedule.Item, error)
	err      error
}

// retryKeys retries such records together. No later record may be sent meanwhile, since
// any may be of the same key. Those that use up their attempts get a fault, and a key ID of their own.
func (r *run) retryKeys(ctx context.Context, left []*keyFailure) error {
	attempts := 0
	return r.waitForDecoder(ctx, func() error {
		for _, u := range left {
			*u.item, u.err = u.evaluate(ctx)
			if u.err != nil && spillway.ClassOf(u.err) != spillway.Failed {
				return u.err
			}
		}
		left = slices.DeleteFunc(left, func(u *keyFailure) bool { return u.err == nil })
		if len(left) > 0 && r.decoderWorks(ctx, len(left)) {
			attempts++
		}
		if len(left) > 0 && attempts < r.opts.Attempts {
			return spillway.Unavailable.Wrap(left[0].err)
		}
		for _, u := range left {
			(*u.item).Fault, (*u.item).Pinned = u.err, true
		}
		return nil
	})
}

// decoderWorks reports whether failures of the Decoder may be blamed on their records:
// it still reads a record that it has read before, or there is none such and they are few.
func (r *run) decoderWorks(ctx context.Context, failures int) bool {
	known := r.decodable.Load()
	if known == nil {
		return failures <= schedule.FewRecords && !r.feeding()
	}
	_, err := r.evaluator.orderKey.Bytes(expression.NewView(ctx, known, r.evaluator.decoder))
	return err == nil
}
