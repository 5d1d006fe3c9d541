package replay

import (
	"math"
	"time"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// workers returns how many calls may be in flight, beside those that are excused.
func (s *session) workers() int { return s.main.workers(s.settings.Workers) }

// blockedBy returns what keeps every call from beginning, or "".
func (s *session) blockedBy(now time.Time) string {
	switch {
	case s.settings.Paused:
		return LimitedByPause
	case s.main.throttle.Paused(now) > 0:
		return LimitedByRetryAfter
	case !s.unsaved.IsZero() && now.Sub(s.unsaved) > maxUnsaved, !s.worker.Valid(now):
		return LimitedByStore
	}
	return ""
}

// nextCall returns a call that may begin now, or nil. What holds for all tenants is
// settled before the scheduler is asked, so that none of them loses its place in line over it.
func (s *session) nextCall(now time.Time) *call {
	// Hung calls may have lowered an automatic limit and still fill it. A probe may pass that limit, or the breaker could not close.
	room := (s.main.busy < s.workers() || s.main.open && s.settings.Workers == 0) && s.main.busy+s.main.excused < s.main.most
	fallbackRoom := s.fallback != nil && s.fallback.busy < s.fallback.workers(s.settings.Workers)
	if s.stopping || !room && (!fallbackRoom || !s.main.open) || !s.sched.Ready() || s.blockedBy(now) != "" || !s.main.allows(now) {
		return nil
	}
	tokens := math.MaxInt32
	if s.limiter != nil {
		if tokens = int(s.limiter.TokensAt(now)); tokens < 1 {
			s.stats.throttled = now
			return nil
		}
	}
	var probe *breaker.Call
	if room && s.main.open {
		if probe, room = s.main.breaker.Allow(); !room && !fallbackRoom {
			return nil
		}
	}
	c := &call{began: now}
	c.items, c.number = s.sched.Take(c.single[:0], func(t *schedule.Tenant, doubted bool) int {
		*c = call{began: now, tenant: s.healthOf(t), permit: probe}
		switch own := c.tenant; {
		case own != nil && !own.allows(now):
			return 0
		case room && s.permit(c, doubted):
			c.destination = s.main
		case fallbackRoom && (s.main.open || own != nil && own.open) && s.permitFallback(c):
			c.destination = s.fallback
		default:
			return 0
		}
		return min(c.destination.size, tokens)
	})
	if probe != nil && (len(c.items) == 0 || c.permit != probe) {
		probe.Done(breaker.Ignored)
	}
	if len(c.items) == 0 {
		return nil
	}
	if s.limiter != nil {
		s.limiter.AllowN(now, len(c.items))
	}
	s.beginCall(c)
	return c
}

// permit asks the breakers for a call to the target, which has its permit already if it is to probe the whole.
// A doubted call that is no probe passes them by. Those, and tenants' probes, get half the workers at most, since they may all hang.
func (s *session) permit(c *call, doubted bool) (allowed bool) {
	own := c.tenant
	if own != nil && !s.hasRoom(own) {
		return false
	}
	c.probe = s.main.open || own != nil && own.open
	c.doubted = !s.main.open && (doubted || c.probe)
	if c.doubted && s.doubting >= max(1, s.workers()/2) {
		return false
	}
	if c.doubted && !c.probe {
		return true
	}
	if own != nil {
		if c.tenantPermit, allowed = own.breaker.Allow(); !allowed {
			return false
		}
	}
	if c.permit != nil || own != nil && (own.open || !s.allFail || s.downAlone(own)) {
		return true
	}
	if c.permit, allowed = s.main.breaker.Allow(); !allowed && own != nil {
		c.tenantPermit.Done(breaker.Ignored)
	}
	return allowed
}

func (s *session) permitFallback(c *call) (allowed bool) {
	*c = call{began: c.began}
	c.permit, allowed = s.fallback.breaker.Allow()
	return allowed
}

func (s *session) beginCall(c *call) {
	c.deadline, c.index = s.joinDeadline(c.began), len(s.calls)
	s.calls = append(s.calls, c)
	s.countWorker(c, 1)
	s.throttleOf(c).throttle.Begin(c.began)
	if c.tenant != nil {
		c.tenant.unanswered, c.successes = c.tenant.unanswered+1, c.tenant.successes
	}
}

func (s *session) endCall(c *call) {
	last := len(s.calls) - 1
	s.calls[c.index], s.calls[last].index = s.calls[last], c.index
	s.calls[last], s.calls = nil, s.calls[:last]
	c.deadline.leave()
	if c.excused {
		s.main.excused--
	} else {
		s.countWorker(c, -1)
	}
	if c.tenant != nil && c.successes == c.tenant.successes {
		c.tenant.unanswered--
	}
}

// countWorker counts a call as one that holds a worker, or as one that no longer does.
func (s *session) countWorker(c *call, n int) {
	c.destination.busy += n
	if c.doubted {
		s.doubting += n
	}
	if c.tenant != nil {
		c.tenant.busy += n
	}
}

// throttleOf returns the health that a Retry-After in the call's answer is for. A fallback's holds up all sending.
func (s *session) throttleOf(c *call) *health {
	if c.tenant != nil {
		return c.tenant.health
	}
	return s.main.health
}
