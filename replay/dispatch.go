package replay

import (
	"math"
	"time"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// pump starts all that can start now: calls, reads and a bid for unique keys. The caller holds mu.
func (s *session) pump(now time.Time) {
	if s.stopping {
		return
	}
	for c := s.nextCall(now); c != nil; c = s.nextCall(now) {
		go s.work(c)
	}
	want := max(readers*s.opts.Batch, 2*s.workers()*s.main.size)
	for s.sched.Reading() < s.readers {
		r := s.sched.NextRead(want)
		if r == nil {
			break
		}
		l := *s.leases[r.Part]
		s.helpers.Go(func() { s.read(r, l) })
	}
	if s.bidding == nil {
		if items := s.sched.Bids(s.opts.Batch); len(items) > 0 {
			s.bidding = items
			s.helpers.Go(func() { s.bid(items) })
		}
	}
}

// changed follows each change to the scheduler that may have settled a record. It returns the time.
func (s *session) changed() time.Time {
	now := time.Now()
	if s.untaken.IsZero() && s.sched.Unsaved() > 0 {
		s.untaken = now
		if s.unsaved.IsZero() {
			s.unsaved = now
		}
	}
	if s.sched.Unsaved() >= 50_000 || s.busy == 0 && s.sched.Unsaved() > 0 && s.sched.Idle() {
		s.wakeLoop()
	}
	return now
}

// workers returns how many calls may be in flight.
func (s *session) workers() int { return s.main.workers(s.settings.Workers) }

// barrier returns what keeps every call from beginning, or "".
func (s *session) barrier(now time.Time) string {
	switch {
	case s.settings.Paused:
		return LimitedByPause
	case now.Before(s.quietUntil):
		return LimitedByRetryAfter
	case !s.unsaved.IsZero() && now.Sub(s.unsaved) > maxUnsaved, !s.worker.Valid(now):
		return LimitedByStore
	}
	return ""
}

// nextCall returns a call that may begin now, or nil.
func (s *session) nextCall(now time.Time) *call {
	// Calls that hang must not keep probes back, when it is they that brought an automatic limit down.
	open := s.circuit.State != breaker.Closed
	room := s.main.busy < s.workers() || open && s.settings.Workers == 0 && s.main.busy < s.main.most && s.breaker.Status().State == breaker.HalfOpen
	spare := open && s.fallback != nil && s.fallback.busy < s.fallback.workers(s.settings.Workers)
	if s.stopping || !room && !spare || !s.sched.Ready() || s.barrier(now) != "" {
		return nil
	}
	tokens := math.MaxInt32
	if s.limiter != nil {
		tokens = int(s.limiter.TokensAt(now))
		if tokens < 1 {
			s.gauge.throttled = now
			return nil
		}
	}
	var c *call
	if room {
		c = s.main.begin(now)
	}
	if c == nil && spare {
		c = s.fallback.begin(now)
	}
	if c == nil {
		return nil
	}
	c.items, c.number = s.sched.Take(c.room[:0], min(c.outlet.size, tokens))
	if s.limiter != nil {
		s.limiter.AllowN(now, len(c.items))
	}
	c.limit = s.joinDeadline(now)
	s.busy++
	return c
}

// work makes calls for as long as there is one to make.
func (s *session) work(c *call) {
	for c != nil {
		s.send(c)
		s.mu.Lock()
		s.busy--
		c.outlet.busy--
		c.limit.calls--
		c.limit.leave()
		if s.calls.Err() == nil || c.errs == nil { // A call that fails once the session has ended leaves its records pending.
			s.conclude(c)
		}
		now := s.changed()
		c = s.nextCall(now)
		s.pump(now)
		s.mu.Unlock()
	}
}

// bid reserves the items' unique keys.
func (s *session) bid(items []*schedule.Item) {
	bids := make([]*store.Unique, len(items))
	for i, it := range items {
		bids[i] = it.Unique
	}
	err := s.worker.Reserve(s.calls, bids)
	s.tellScheduler(err, func() {
		for _, it := range items {
			s.sched.Answered(it)
		}
		s.bidding = nil
	})
}

// tellScheduler ends a read or a reservation. It calls tell under mu, or stops the session if the store has failed.
func (s *session) tellScheduler(err error, tell func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		tell()
		s.pump(s.changed())
	} else if s.calls.Err() == nil {
		s.stopLocked(err)
	}
}
