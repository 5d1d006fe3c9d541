package replay

import (
	"context"
	"errors"
	"time"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway/replay/internal/schedule"
)

var errAgain = errors.New("the record is not settled yet")

// retryOptions retry for as long as ctx lasts, with the waits of Options.Backoff.
func (r *run) retryOptions(ctx context.Context, more ...retry.Option) []retry.Option {
	retries := 0
	return append(more, retry.Context(ctx), retry.Attempts(0), retry.LastErrorOnly(true),
		retry.DelayType(func(uint, error, *retry.Config) time.Duration {
			retries++
			return r.opts.Backoff[min(retries, len(r.opts.Backoff))-1]
		}))
}

// onBackoff is called by the scheduler when an item has failed. The item's retries
// are timed in a goroutine of its own, which holds no worker while it waits.
func (s *session) onBackoff(it *schedule.Item) {
	failed := s.retrying[it]
	if failed == nil {
		failed = make(chan struct{}, 1)
		s.retrying[it] = failed
		s.background.Go(func() { s.retry(it, failed) })
	}
	failed <- struct{}{}
}

// onRemove is called by the scheduler when an item needs no more retries.
func (s *session) onRemove(it *schedule.Item) {
	if failed := s.retrying[it]; failed != nil {
		close(failed)
		delete(s.retrying, it)
	}
}

func (s *session) retry(it *schedule.Item, failed <-chan struct{}) {
	first := true
	// The only error is the end of the session, which leaves the record pending.
	_ = retry.Do(func() error {
		if !first { // The first try is the call that has already failed.
			s.endBackoff(it)
		}
		first = false
		select {
		case _, again := <-failed:
			if again {
				return errAgain
			}
		case <-s.callCtx.Done():
		}
		return nil
	}, s.retryOptions(s.callCtx)...)
}

func (s *session) endBackoff(it *schedule.Item) {
	var replacement *schedule.Item
	var fault error
	if it.Again != nil {
		replacement, fault = s.reevaluate(it)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		return
	}
	if fault != nil {
		it.Fault, replacement = fault, nil
	}
	if replacement != nil {
		s.sched.Replace(it, replacement)
	} else {
		s.sched.EndBackoff(it)
	}
	s.dispatch(s.noteOutcomes())
}
