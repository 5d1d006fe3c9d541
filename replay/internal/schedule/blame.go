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
	// unproven counts the failing items that there is no evidence against.
	unproven int
	// streak counts deaths since the last delivery, and dead the spill's dead letters.
	streak, dead int64
	overBudget   bool
	// lastFailure is the latest call that had begun when one failed, other than by a rejection.
	lastFailure int64
}

// failureLog is what is known of an item that has failed.
type failureLog struct {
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
	s.endCall(it)
	defer s.advance(it.queue)
	if err == nil {
		s.accepted, s.streak = max(s.accepted, call), 0
		o := store.Outcome{State: spillway.Delivered, Unique: it.Unique}
		if it.Window != nil {
			o.State, o.To, o.At = spillway.Forwarded, it.To, it.At
			it.Window.Room--
		}
		s.settle(it, o)
		return breaker.Success
	}
	class := spillway.ClassOf(err)
	if class != spillway.Rejected {
		s.lastFailure = s.calls
	}
	retries := s.fail(it, call, class, err)
	if !retries || class == spillway.Failed && it.failed.attempts > 0 {
		return breaker.Ignored // The record is withdrawn, or known to be at fault.
	}
	return breaker.Failure
}

// fail notes a failure, and reports whether the item now waits to be retried.
func (s *Scheduler) fail(it *Item, call int64, class spillway.Class, err error) (retries bool) {
	if it.withdrawn {
		s.drop(it)
		return false
	}
	if it.failed == nil {
		it.failed = &failureLog{}
		s.failing[it] = struct{}{}
		s.unproven++
		s.used += retryCost
	}
	log := it.failed
	log.failures++
	if len(log.history) == keptAttempts {
		log.history = append(log.history[:1], log.history[2:]...) // The first shows when it began.
	}
	log.history = append(log.history, store.NewAttempt(s.now, class, err.Error()))
	log.suspect, log.ended = 0, s.calls
	if class == spillway.Failed {
		log.suspect = call
	}
	if class == spillway.Rejected {
		if dead := s.deadLetter(it, log.attempts+1); dead {
			return false
		}
	}
	it.phase = backingOff
	s.unload(it.queue)
	s.OnBackoff(it)
	return true
}

// EndBackoff ends the backoff after a failure. Only now is the failure judged, since
// the evidence is what the target has done with other records meanwhile.
func (s *Scheduler) EndBackoff(it *Item) {
	if it.phase != backingOff {
		return
	}
	log := it.failed
	evidence := log.suspect > s.outage && s.accepted > log.ended
	if evidence || log.suspect > 0 && s.nothingToCompare() {
		if evidence && !log.proven {
			log.proven = true
			s.unproven--
		}
		log.attempts++
		if log.attempts >= s.Attempts {
			if dead := s.deadLetter(it, log.attempts); dead {
				s.advance(it.queue)
				return
			}
		}
	}
	it.phase = ready
	s.retries.push(it)
}

// Replace ends the backoff of an item whose Fault has passed: the replacement takes its place at the head of its key queue.
func (s *Scheduler) Replace(it, replacement *Item) {
	q := it.queue
	switch {
	case it.phase != backingOff:
		return
	case !q.part.open: // Resume must find the head that Reset kept, so it waits once more.
		s.OnBackoff(it)
		return
	case replacement.Drop != "":
		s.settle(it, store.Outcome{State: replacement.Drop})
	default:
		s.forget(it)
		s.account(q, replacement)
		s.setHead(q, replacement, &s.nextHeads)
	}
	s.advance(q)
}

// nothingToCompare reports whether no other record can show whose fault a failure is: every
// record that can be sent fails, and few of them are not known to be at fault.
func (s *Scheduler) nothingToCompare() bool {
	switch {
	case s.Continuous || s.unproven > FewRecords:
		return false
	case s.limitReached():
		return s.firstCalls == 0
	case s.full() && s.unproven == 0:
		return s.heads == len(s.failing) // No other record can be read until some of these are gone.
	}
	return s.allRead() && s.queues-len(s.delayed) == len(s.failing)
}

// deadLetter makes a dead letter of a key queue's head, if the budgets allow.
func (s *Scheduler) deadLetter(it *Item, attempts int) bool {
	log := it.failed
	if s.MaxDead > 0 && s.dead >= s.MaxDead {
		s.overBudget = true
		return false
	}
	if !log.proven {
		if s.MaxStreak > 0 && s.streak >= s.MaxStreak {
			return false
		}
		s.streak++
	}
	s.dead++
	s.overBudget = s.dead == s.MaxDead
	q := it.queue
	s.hold(q.part, q.id, it.Offset)
	if it.Fault == nil {
		s.sentDead.Add(it.ref())
	}
	failure := &store.Failure{Ref: it.ref(), KeyID: q.id, Attempts: attempts, History: log.history}
	s.settle(it, store.Outcome{State: spillway.Dead, Failure: failure})
	return true
}

func (s *Scheduler) clearFailures(it *Item) {
	if !it.failed.proven {
		s.unproven--
	}
	delete(s.failing, it)
	s.used -= retryCost
	s.OnRemove(it)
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
	if s.Continuous {
		return ""
	}
	return s.Exceeded()
}
