package replay

import (
	"cmp"
	"math"
	"time"

	"github.com/spillway/spillway/breaker"
)

const (
	// A call is overdue after overdueTimes the usual latency, and at least leastOverdue.
	overdueTimes, leastOverdue = 10, 100 * time.Millisecond
	// mostExcused is how many overdue calls may be in flight beside an automatic number of workers. Each holds a connection and its records.
	mostExcused = 4000
	// mostBlind is how many are excused while no later call succeeds: enough for the breaker to tell an outage from a few keys that hang.
	mostBlind = 16
	// hangingOver is about how many calls the share that hang is taken over.
	hangingOver = 1024
)

// overdueAfter returns how long a call may take before it is taken to hang, or 0 if none has succeeded.
func (h *health) overdueAfter() time.Duration {
	if h.successes == 0 {
		return 0
	}
	return max(leastOverdue, seconds(overdueTimes*math.Exp(h.usualInLog)))
}

// watchOverdue keeps calls that hang from holding up other keys. The caller holds mu.
func (s *session) watchOverdue(now time.Time) {
	usual := cmp.Or(s.main.overdueAfter(), leastSlowCall)
	for _, c := range s.calls {
		after, age := usual, now.Sub(c.began)
		if age <= leastOverdue || c.destination != s.main {
			continue
		}
		if c.tenant != nil {
			after = cmp.Or(c.tenant.overdueAfter(), usual)
		}
		if age <= after {
			continue
		}
		s.passOver(s.main.health, c, &c.permit)
		if t := c.tenant; t != nil && t.accepted < c.number {
			t.silent, t.failingFrom = max(t.silent, age), cmp.Or(t.failingFrom, s.sched.Calls())
		} else if t != nil {
			s.passOver(t.health, c, &c.tenantPermit)
		}
		s.excuse(c)
	}
}

// passOver takes an overdue call out of a breaker's count, if later calls succeed and most do. It
// would count only once it is slow, when the successes beside it may no longer be recent.
func (s *session) passOver(h *health, c *call, permit **breaker.Call) {
	if *permit == nil || c.probe || s.settings.SlowCall > 0 || h.accepted < c.number || h.hanging > 0.5 {
		return
	}
	(*permit).Done(breaker.Ignored)
	*permit, h.hanging = nil, h.hanging+(1-h.hanging)/hangingOver
}

// excuse frees an overdue call's worker. A number of workers that a person has set is a limit on all calls, and stays one.
func (s *session) excuse(c *call) {
	blind := s.main.accepted < c.number
	if c.excused || s.settings.Workers > 0 || blind && s.blind >= mostBlind || s.main.excused >= mostExcused || c.doubted && s.main.excused >= mostExcused/2 {
		return
	}
	s.countWorker(c, -1)
	c.excused = true
	s.main.excused++
	if blind {
		s.blind++
	}
}

// unanswered returns how many calls have been in flight for longer than a time, and how long the oldest has.
func (s *session) unanswered(now time.Time, over time.Duration) (calls int, longest time.Duration) {
	for _, c := range s.calls {
		if age := now.Sub(c.began); age > over {
			calls, longest = calls+1, max(longest, age)
		}
	}
	return calls, longest
}
