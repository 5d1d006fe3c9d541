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

// onWait hears from the scheduler that an item has failed. The item's retries
// are timed in a goroutine of its own, which holds no worker while it waits.
func (s *session) onWait(it *schedule.Item) {
	failed := s.retrying[it]
	if failed == nil {
		failed = make(chan struct{}, 1)
		s.retrying[it] = failed
		s.helpers.Go(func() { s.retry(it, failed) })
	}
	failed <- struct{}{}
}

// onLeave hears that an item needs no more retries.
func (s *session) onLeave(it *schedule.Item) {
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
			s.wake(it)
		}
		first = false
		select {
		case _, again := <-failed:
			if again {
				return errAgain
			}
		case <-s.calls.Done():
		}
		return nil
	}, s.retryOptions(s.calls)...)
}

func (s *session) wake(it *schedule.Item) {
	var fresh *schedule.Item
	var fault error
	if it.Again != nil {
		fresh, fault = s.judgeAgain(it)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		return
	}
	if fault != nil {
		it.Fault, fresh = fault, nil
	}
	if fresh != nil {
		s.sched.Replace(it, fresh)
	} else {
		s.sched.Wake(it)
	}
	s.pump(s.changed())
}
