package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
)

// call is one trip to the target, with one record or a batch.
type call struct {
	destination *destination
	number      int64
	items       []*schedule.Item
	// errs has an error for each item, or is nil if all were delivered.
	errs []error
	// tenant is nil unless tenants are kept apart. A permit is nil where that breaker does not count the call.
	tenant               *tenantHealth
	permit, tenantPermit *breaker.Call
	// successes is how many its tenant had when it began.
	successes int
	// doubted means that it is likely to fail, and excused means that it no longer holds a worker.
	probe, doubted, excused bool
	index                   int // Its place in the session's calls.
	deadline                *deadline
	began                   time.Time
	took                    time.Duration
	single                  [1]*schedule.Item
}

func (c *call) fail(i int, err error) {
	if err == nil {
		return
	}
	if c.errs == nil {
		c.errs = make([]error, len(c.items))
	}
	c.errs[i] = err
}

// send makes the call. An item with a fault fails without reaching the target.
func (s *session) send(c *call) {
	ctx := c.deadline.ctx
	var batch []*schedule.Item
	var indexes []int
	for i, it := range c.items {
		switch {
		case it.Fault != nil:
			c.fail(i, it.Fault)
		case c.destination.batcher == nil && s.forwarder == nil:
			c.fail(i, deliver(ctx, c.destination.target, &it.Delivery))
		default:
			batch, indexes = append(batch, it), append(indexes, i)
		}
	}
	if len(batch) > 0 {
		for i, err := range s.sendBatch(ctx, c.destination, batch) {
			c.fail(indexes[i], err)
		}
	}
	c.took = time.Since(c.began)
	for i, err := range c.errs {
		// A handler that was cut off may not say so in its error.
		if err != nil && ctx.Err() != nil && spillway.ClassOf(err) == spillway.Failed {
			c.errs[i] = spillway.Unavailable.Wrap(err)
		}
	}
	for i, it := range c.items {
		if s.opts.Observe != nil && it.Fault == nil {
			s.opts.Observe(Call{ID: it.ID(), Took: c.took, Err: c.err(i), Retry: it.HasFailed(), Fallback: c.destination != s.main})
		}
	}
}

func (s *session) sendBatch(ctx context.Context, to *destination, items []*schedule.Item) []error {
	batch := lo.Map(items, func(it *schedule.Item, _ int) *target.Delivery { return &it.Delivery })
	if s.forwarder != nil {
		return s.forwarder.write(ctx, items, batch)
	}
	return deliverBatch(ctx, to.batcher, batch)
}

func (c *call) err(i int) error {
	if c.errs == nil {
		return nil
	}
	return c.errs[i]
}

func deliver(ctx context.Context, to target.Target, d *target.Delivery) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = panicked(p)
		}
	}()
	return to.Deliver(ctx, d)
}

// deliverBatch returns an error for each delivery, or nil, whatever the target does.
func deliverBatch(ctx context.Context, to target.Batcher, batch []*target.Delivery) (errs []error) {
	defer func() {
		var all error
		if p := recover(); p != nil {
			all = panicked(p)
		} else if errs != nil && len(errs) != len(batch) {
			all = spillway.Misconfigured.Wrap(fmt.Errorf("the target gave %d results for %d records", len(errs), len(batch)))
		}
		if all != nil {
			errs = slices.Repeat([]error{all}, len(batch))
		}
	}()
	return to.DeliverBatch(ctx, batch)
}

func panicked(p any) error { return spillway.Failed.Wrap(fmt.Errorf("panic: %v", p)) }

// recordResult tells the scheduler and the breaker how a call ended. The caller holds mu.
func (s *session) recordResult(c *call) {
	var outcomes [breaker.Ignored + 1]int
	var retryAfter time.Duration
	for i, it := range c.items {
		err := c.err(i)
		if err != nil {
			retryAfter = max(retryAfter, s.noteFailure(c, it, err))
		} else if s.forwarder != nil {
			s.forwarder.noteWritten(it, c.began.Add(c.took))
		}
		switch {
		case c.destination == s.main || it.Fault != nil:
			outcomes[s.sched.Done(it, c.number, err)]++
		case err == nil:
			s.sched.Degraded(it, nil)
			outcomes[breaker.Success]++
		default:
			s.sched.Degraded(it, fmt.Errorf("the fallback: %w", err))
			outcomes[breaker.Failure]++
		}
	}
	outcome := breaker.Ignored
	if outcomes[breaker.Failure] > outcomes[breaker.Success] {
		outcome = breaker.Failure
	} else if outcomes[breaker.Success] > 0 {
		outcome = breaker.Success
	}
	end := c.began.Add(c.took)
	if h := s.throttleOf(c); retryAfter > 0 {
		h.throttle.Refused(c.began, end, retryAfter)
		if outcome == breaker.Failure && !c.probe && c.destination == s.main && end.Sub(h.answered) < 2*retryAfter+time.Second {
			outcome = breaker.Ignored // The target works, and limits the rate.
		}
	}
	s.recordHealth(c, outcome, outcomes[breaker.Success])
}

// recordHealth tells the breakers and the automatic limit of a call that delivered so many records.
func (s *session) recordHealth(c *call, outcome breaker.Outcome, delivered int) {
	to, own, end := c.destination, c.tenant, c.began.Add(c.took)
	to.endCall(c.permit, outcome)
	if own != nil {
		own.endCall(c.tenantPermit, outcome)
		if delivered > 0 {
			own.succeeded(c)
			own.earned, own.failures, own.failingFrom, own.unanswered = own.earned+1, 0, 0, 0
		} else if outcome == breaker.Failure {
			own.failures, own.failingFrom = own.failures+1, cmp.Or(own.failingFrom, s.sched.Calls())
		}
	}
	// A probe, a key that hangs and a key or tenant that keeps failing say nothing of a limit.
	expected := outcome == breaker.Failure && (c.doubted || own != nil && (own.earned == 0 || own.failures > ownFailures))
	if outcome != breaker.Ignored && !c.probe && !c.excused && !expected {
		to.auto.Observe(breaker.Observation{End: end, Took: c.took, Done: delivered, Busy: to.busy + 1, Slow: 2*c.took > to.slowCall})
	}
	if delivered == 0 {
		return
	}
	if to.succeeded(c); to == s.main {
		s.failingSince, s.blind, s.allFail = time.Time{}, 0, false
		s.stats.observe(c.took)
	}
}

// noteFailure returns the error's Retry-After, or 0.
func (s *session) noteFailure(c *call, it *schedule.Item, err error) (retryAfter time.Duration) {
	s.result.LastError, s.result.LastErrorUnsent = text.Clip(text.Safe(err.Error()), 500), it.Fault != nil
	c.destination.lastError = s.result.LastError
	if c.tenant != nil {
		c.tenant.lastError = s.result.LastError
	}
	if s.failingSince.IsZero() || s.sched.Failing() == 0 {
		s.failingSince = time.Now()
	}
	if spillway.ClassOf(err) == spillway.Misconfigured {
		s.stopLocked(fmt.Errorf("replay stopped at record %s, which stays pending with the rest: %w", text.Safe(it.ID().String()), err))
	}
	if f, ok := errors.AsType[*spillway.Failure](err); ok {
		return f.RetryAfter
	}
	return 0
}
