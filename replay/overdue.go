package replay

import (
	"math"
	"time"
)

const (
	// A call is overdue after overdueTimes the usual latency, and at least leastOverdue.
	overdueTimes, leastOverdue = 10, 100 * time.Millisecond
	// mostExcused is how many overdue calls may be in flight beside an automatic number of workers. Each holds a connection and its records.
	mostExcused = 4000
	// mostBlind is how many are excused while no later call succeeds: enough for the breaker to tell an outage from a few keys that hang.
	mostBlind = 16
)

// overdueAfter returns how long a call may take before it is taken to hang, or 0 if none has succeeded.
func (h *health) overdueAfter() time.Duration {
	if h.successes == 0 {
		return 0
	}
	return max(leastOverdue, seconds(overdueTimes*math.Exp(h.usualInLog)))
}

// watchOverdue frees the workers of calls that hang, so that their keys hold up no others. A number
// of workers that a person has set is a limit on all calls, and stays one. The caller holds mu.
func (s *session) watchOverdue(now time.Time) {
	usual := max(s.main.overdueAfter(), leastOverdue)
	if s.main.successes == 0 {
		usual = leastSlowCall
	}
	for _, c := range s.calls {
		after, age := usual, now.Sub(c.began)
		if age <= leastOverdue || c.destination != s.main {
			continue
		}
		if t := c.tenant; t != nil {
			if t.successes > 0 {
				after = t.overdueAfter()
			}
			if age > after && t.accepted < c.number {
				t.silent = max(t.silent, age)
			}
		}
		blind := s.main.accepted < c.number
		if age <= after || c.excused || s.settings.Workers > 0 || blind && s.blind >= mostBlind ||
			s.main.excused >= mostExcused || c.doubted && s.main.excused >= mostExcused/2 {
			continue
		}
		s.countWorker(c, -1)
		c.excused = true
		s.main.excused++
		if blind {
			s.blind++
		}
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
