package replay

import (
	"cmp"
	"time"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// watchBreaker tells the scheduler of an outage, and returns what a person should hear of it. The caller holds mu.
func (s *session) watchBreaker(now time.Time) (message string) {
	was := s.main.tick(now, s.settings.SlowCall)
	if s.fallback != nil {
		s.fallback.tick(now, s.settings.SlowCall)
	}
	if s.settings.Paused {
		s.stats.paused = now
	}
	s.sched.Down = s.main.open
	switch opened, closed := s.followBreaker(s.main.health, was, nil); {
	case opened:
		s.audit("breaker_open", map[string]any{"why": s.main.whyOpen()})
		return "The breaker is open: " + s.main.whyOpen() + ". Nothing is dead-lettered for this. " + s.outageAdvice()
	case closed:
		s.audit("breaker_closed", map[string]any{"open_seconds": now.Sub(was.Since).Seconds()})
		return "The breaker is closed again after " + text.Duration(now.Sub(was.Since)) + ", and replay goes on."
	}
	return ""
}

// followBreaker tells the scheduler what has become of a tenant's breaker since the last tick, or with nil of the whole target's.
func (s *session) followBreaker(h *health, was breaker.Status, t *schedule.Tenant) (opened, closed bool) {
	tripped := h.circuit.Trips != was.Trips
	if h.open || tripped {
		s.sched.Outage(t)
	}
	if !tripped && h.circuit.State == breaker.Open && !h.circuit.NextProbe.Equal(was.NextProbe) { // A probe has failed.
		s.sched.Park(t)
	}
	return h.open && tripped, !h.open && !was.Since.IsZero()
}

// audit adds an event in the background. The replay does not depend on it.
func (s *session) audit(action string, detail any) {
	s.background.Go(func() { _, _ = s.spill.Audit(s.storeCtx, action, detail) })
}

// watchBudget says once that a replay which never stops has reached a budget. The caller holds mu.
func (s *session) watchBudget() (message string) {
	was := s.exceeded
	s.exceeded = s.sched.Exceeded()
	if !s.sched.Continuous || s.exceeded == was {
		return ""
	}
	switch s.exceeded {
	case schedule.BudgetDead:
		return "The spill has reached --max-dead. Records that would die stay pending and are tried again, until you redrive or discard dead letters."
	case schedule.BudgetStreak:
		if s.result.LastErrorUnsent {
			return "Records die with no delivery between, the last before it was sent (" + text.Clip(s.result.LastError, 200) +
				"). The rest stay pending and are tried again, until one is delivered."
		}
		return "Records die with no delivery between, which looks like a fault of the target (" + text.Clip(s.result.LastError, 200) +
			"). The rest stay pending and are tried again, until it takes one."
	}
	return ""
}

func (s *session) outageAdvice() string {
	way := "Replay probes every " + text.Duration(cmp.Or(s.opts.Breaker.Wait, 5*time.Second)) + " and goes on by itself"
	if s.fallback != nil {
		way = "The fallback takes the records meanwhile. " + way
	}
	if s.opts.MaxOutage > 0 {
		way += ", or gives up after " + text.Duration(s.opts.MaxOutage) + " (--max-outage)"
	}
	if way += "."; s.main.circuit.Slow > s.main.circuit.Failed {
		way += " If the target is always this slow, raise --slow-call."
	}
	if s.forwarder == nil && (s.ranking == nil || s.ranking.tenant == nil) {
		way += " If only one customer or shard is down, say which a record is of with spillway tune --tenant EXPR, and the others go on."
	}
	return way
}

// outage returns for how long the breaker has been open, or the target has taken nothing though it was asked to.
func (s *session) outage(now time.Time) time.Duration {
	since := s.main.circuit.Since
	if s.sched.Failing() > 0 && !s.failingSince.IsZero() && (since.IsZero() || s.failingSince.Before(since)) {
		since = s.failingSince
	}
	if since.IsZero() {
		return 0
	}
	return min(now.Sub(since), now.Sub(s.stats.paused))
}
