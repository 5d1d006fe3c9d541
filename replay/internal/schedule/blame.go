package schedule

import (
	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/store"
)

const (
	// FewRecords is the most records that are blamed without evidence, for want of others to compare with.
	FewRecords = 20
	// keptAttempts bounds the history of a record that fails for hours.
	keptAttempts = 8
)

// The dead-letter budgets.
const (
	BudgetStreak = "max_dead_streak"
	BudgetDead   = "max_dead"
)

// blame is the evidence of whose fault a failure is. Calls are numbered as they begin.
type blame struct {
	calls int64
	// accepted is the latest call that the target has accepted.
	accepted int64
	// outage is the latest call that began before or during an outage.
	outage int64
	// unproven counts the troubled items that there is no evidence against.
	unproven int
	// streak counts deaths since the last delivery, and dead the spill's dead letters.
	streak, dead int64
	overBudget   bool
	// failed is the latest call that had begun when one failed, other than by a rejection.
	failed int64
}

// trouble is what is known of an item that has failed.
type trouble struct {
	failures, attempts int
	history            []store.Attempt
	// suspect is the call that failed last, if that may have been the record's fault; otherwise 0.
	suspect int64
	// ended is the latest call that had begun when that one failed.
	ended int64
	// proven means that the record has failed while the target accepted others.
	proven bool
}

// Done ends an item's call, and returns what that says of the target's health.
func (s *Scheduler) Done(it *Item, call int64, err error) breaker.Outcome {
	s.land(it)
	defer s.advance(it.lane)
	if err == nil {
		s.accepted, s.streak = max(s.accepted, call), 0
		s.settle(it, store.Outcome{State: spillway.Delivered, Unique: it.Unique})
		return breaker.Success
	}
	class := spillway.ClassOf(err)
	if class != spillway.Rejected {
		s.failed = s.calls
	}
	retries := s.fail(it, call, class, err)
	if !retries || class == spillway.Failed && it.trouble.attempts > 0 {
		return breaker.Ignored // The record is withdrawn, or known to be at fault.
	}
	return breaker.Failure
}

// fail notes a failure, and reports whether the item now waits to be retried.
func (s *Scheduler) fail(it *Item, call int64, class spillway.Class, err error) (waits bool) {
	if it.withdrawn {
		s.drop(it)
		return false
	}
	if it.trouble == nil {
		it.trouble = &trouble{}
		s.troubled[it] = struct{}{}
		s.unproven++
		s.used += waitCost
	}
	t := it.trouble
	t.failures++
	if len(t.history) == keptAttempts {
		t.history = append(t.history[:1], t.history[2:]...) // The first shows when it began.
	}
	t.history = append(t.history, store.NewAttempt(s.now, class, err.Error()))
	t.suspect, t.ended = 0, s.calls
	if class == spillway.Failed {
		t.suspect = call
	}
	if class == spillway.Rejected {
		if dead := s.kill(it, t.attempts+1); dead {
			return false
		}
	}
	it.phase = waiting
	s.park(it.lane)
	s.OnWait(it)
	return true
}

// Wake ends the pause after a failure. Only now is the failure judged, since
// the evidence is what the target has done with other records meanwhile.
func (s *Scheduler) Wake(it *Item) {
	if it.phase != waiting {
		return
	}
	t := it.trouble
	evidence := t.suspect > s.outage && s.accepted > t.ended
	if evidence || t.suspect > 0 && s.alone() {
		if evidence && !t.proven {
			t.proven = true
			s.unproven--
		}
		t.attempts++
		if t.attempts >= s.Attempts {
			if dead := s.kill(it, t.attempts); dead {
				s.advance(it.lane)
				return
			}
		}
	}
	it.phase = ready
	s.retries.push(it)
}

// Replace ends the pause of an item whose Fault has passed: fresh takes its place at the head of its lane.
func (s *Scheduler) Replace(it, fresh *Item) {
	l := it.lane
	switch {
	case it.phase != waiting:
		return
	case !l.part.open: // Resume must find the head that Reset kept, so it waits once more.
		s.OnWait(it)
		return
	case fresh.Drop != "":
		s.settle(it, store.Outcome{State: fresh.Drop})
	default:
		s.forget(it)
		s.charge(l, fresh)
		s.lead(l, fresh, &s.promoted)
	}
	s.advance(l)
}

// alone reports whether there is nothing to compare a failure with: every
// record that can be sent fails, and few of them are not known to be at fault.
func (s *Scheduler) alone() bool {
	switch {
	case s.Patient || s.unproven > FewRecords:
		return false
	case s.limitReached():
		return s.firstCalls == 0
	case s.full() && s.unproven == 0:
		return s.heads == len(s.troubled) // No other record can be read until some of these are gone.
	}
	return s.allRead() && s.lanes-len(s.sleepers) == len(s.troubled)
}

// kill makes a dead letter of a lane's head, if the budgets allow.
func (s *Scheduler) kill(it *Item, attempts int) bool {
	t := it.trouble
	if s.MaxDead > 0 && s.dead >= s.MaxDead {
		s.overBudget = true
		return false
	}
	if !t.proven {
		if s.MaxStreak > 0 && s.streak >= s.MaxStreak {
			return false
		}
		s.streak++
	}
	s.dead++
	s.overBudget = s.dead == s.MaxDead
	l := it.lane
	s.hold(l.part, l.id, it.Offset)
	if it.Fault == nil {
		s.sentDead.Add(it.ref())
	}
	death := &store.Failure{Ref: it.ref(), KeyID: l.id, Attempts: attempts, History: t.history}
	s.settle(it, store.Outcome{State: spillway.Dead, Failure: death})
	return true
}

func (s *Scheduler) untrouble(it *Item) {
	if !it.trouble.proven {
		s.unproven--
	}
	delete(s.troubled, it)
	s.used -= waitCost
	s.OnLeave(it)
}

// Outage says that the breaker is open, or has been since the last call. No
// failure of a call that has begun by now will count as evidence.
func (s *Scheduler) Outage() { s.outage = s.calls }

// SetDead gives the number of dead letters that the store has for the spill.
// A budget that others have used up stops this replay only at its own next death.
func (s *Scheduler) SetDead(saved int64) {
	for _, o := range s.outcomes {
		if o.Failure != nil {
			saved++
		}
	}
	s.dead, s.overBudget = saved, s.overBudget && saved >= s.MaxDead
}

// Exceeded returns the budget that forbids another dead letter, or "".
func (s *Scheduler) Exceeded() string {
	switch {
	case s.overBudget:
		return BudgetDead
	case s.MaxStreak > 0 && s.streak >= s.MaxStreak:
		return BudgetStreak
	}
	return ""
}

// Budget returns the budget that stops the replay from sending, or "". A
// delivery that is still in flight may yet end a streak.
func (s *Scheduler) Budget() string {
	if s.Patient {
		return ""
	}
	return s.Exceeded()
}
