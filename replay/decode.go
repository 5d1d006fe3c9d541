package replay

import (
	"context"
	"slices"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/expression"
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

// unplaced is a record whose order key the Decoder has failed to give.
type unplaced struct {
	item  **schedule.Item
	judge func(context.Context) (*schedule.Item, error)
	err   error
}

// placeAll retries such records together. No later record may be sent meanwhile, since
// any may be of the same key. Those that use up their attempts get a fault, in a lane of their own.
func (r *run) placeAll(ctx context.Context, left []*unplaced) error {
	attempts := 0
	return r.waitForDecoder(ctx, func() error {
		for _, u := range left {
			*u.item, u.err = u.judge(ctx)
			if u.err != nil && spillway.ClassOf(u.err) != spillway.Failed {
				return u.err
			}
		}
		left = slices.DeleteFunc(left, func(u *unplaced) bool { return u.err == nil })
		if len(left) > 0 && r.decoderWorks(ctx, len(left)) {
			attempts++
		}
		if len(left) > 0 && attempts < r.opts.Attempts {
			return spillway.Unavailable.Wrap(left[0].err)
		}
		for _, u := range left {
			(*u.item).Fault = u.err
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
	_, err := r.judge.orderKey.Bytes(expression.NewView(ctx, known, r.judge.decoder))
	return err == nil
}

// judgeAgain gives a record on which the Decoder or Rewrite has failed another try, before its retry.
func (s *session) judgeAgain(it *schedule.Item) (fresh *schedule.Item, err error) {
	select {
	case s.judging <- struct{}{}:
		defer func() { <-s.judging }()
	case <-s.calls.Done():
		return nil, s.calls.Err()
	}
	if fresh, err = it.Again(s.calls); err == nil && fresh.Again != nil {
		return nil, fresh.Fault
	}
	return fresh, err
}
