package schedule

import (
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/store"
)

// FewRecords is the most records that are blamed without evidence, for want of others to compare with.
const FewRecords = 20

// A partition is taken to be down alone after partStreak failures in a row, until its tenant has had tenantStreak.
const partStreak, tenantStreak = 5, 100

// The dead-letter budgets.
const (
	BudgetStreak = "max_dead_streak"
	BudgetDead   = "max_dead"
)

// blame is the evidence of whose fault a failure is. Calls are numbered as they begin.
type blame struct {
	calls int64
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

// evidence is what one tenant's calls have shown.
type evidence struct {
	// accepted is the latest call that the target has accepted, and outage as in [blame].
	accepted, outage int64
	// failures counts the records that have failed since one was accepted.
	failures int
	// retriesWork is the share of the latest retries that succeeded. doubts means that
	// it was under half when a call last succeeded: what fails after that may be an outage.
	retriesWork float64
	doubts      bool
}

// Done ends an item's call, and returns what that says of the target's health.
func (s *Scheduler) Done(it *Item, call int64, err error) breaker.Outcome {
	s.endCall(it, err)
	q, t := it.queue, it.lane.tenant
	defer s.advance(q)
	if it.retry {
		t.retriesWork += (lo.Ternary(err == nil, 1.0, 0) - t.retriesWork) / 16
	}
	if err == nil {
		t.accepted, t.failures, q.part.failures, s.streak = max(t.accepted, call), 0, 0, 0
		t.doubts = t.retriesWork < 0.5
		o := store.Outcome{State: spillway.Delivered, Unique: it.Unique}
		if it.Window != nil {
			o.State, o.To, o.At = spillway.Forwarded, it.To, it.At
			it.Window.Room--
		}
		s.settle(q, o)
		return breaker.Success
	}
	class := spillway.ClassOf(err)
	if class != spillway.Rejected {
		s.lastFailure, t.failures, q.part.failures = s.calls, t.failures+1, q.part.failures+1
	}
	atFault := class == spillway.Failed && q.failed != nil && q.failed.attempts > 0 || s.diesAgain(it, class)
	if retries := s.fail(it, call, class, err); !retries || atFault || s.downAlone(q.part, t) {
		return breaker.Ignored
	}
	return breaker.Failure
}

// diesAgain reports whether a failure is that of a dead letter which has been redriven on schedule, and not mended.
func (s *Scheduler) diesAgain(it *Item, class spillway.Class) bool {
	return s.RetriesDead && it.Redriven && (class == spillway.Failed || class == spillway.Rejected)
}

// downAlone reports whether a partition may be all that fails. Its records are read, and so sent, in runs.
func (s *Scheduler) downAlone(p *part, t *Tenant) bool {
	return p.failures > partStreak && t.failures <= tenantStreak && !s.down(t) && slices.ContainsFunc(s.parts, func(other *part) bool {
		return other.failures <= partStreak && (len(other.queues) > 0 || other.cursor < other.end)
	})
}

// awaitsOtherPartitions reports whether a tenant's calls all fail, while the first records of more partitions are on their way.
func (s *Scheduler) awaitsOtherPartitions(t *Tenant) bool {
	return t.failures > partStreak && !s.down(t) && slices.ContainsFunc(s.parts, func(p *part) bool { return p.reading && p.scanned && p.cursor == 0 })
}

// doubted reports whether an item's failure would say nothing new: its key has failed while the target took others, and so do most retries.
func (s *Scheduler) doubted(it *Item) bool {
	if !it.retry || s.Fallback { // A fallback gets its records only from an open breaker.
		return false
	}
	log, t := it.queue.failed, it.lane.tenant
	log.known = log.known || t.accepted > log.ended
	return log.known && t.doubts
}

// fail notes a failure, and reports whether the item now waits to be retried.
func (s *Scheduler) fail(it *Item, call int64, class spillway.Class, err error) (retries bool) {
	q := it.queue
	if it.withdrawn {
		s.drop(q)
		return false
	}
	log := s.logOf(q, s.laneOf(it))
	s.countFailure(q)
	s.addAttempt(log, class, err)
	log.suspect, log.ended, log.unsent = lo.Ternary(class == spillway.Failed, call, 0), s.calls, it.Fault != nil
	if s.diesAgain(it, class) {
		s.prove(log)
	}
	if class == spillway.Rejected && s.deadLetter(q, log.attempts+1) {
		return false
	}
	s.backOff(it)
	return true
}

// endBackoff ends the backoff after a failure. Only now is the failure judged, since
// the evidence is what the target has done with other records meanwhile.
func (s *Scheduler) endBackoff(q *keyQueue) {
	log, t := q.failed, q.failed.lane.tenant
	suspect := log.suspect
	log.suspect = 0 // A reset may bring it here again.
	evidence := suspect > max(s.outage, t.outage) && t.accepted > log.ended
	if !evidence && (suspect == 0 || !s.nothingToCompare()) {
		s.makeDue(q)
		return
	}
	if evidence {
		s.prove(log)
	}
	switch log.attempts++; {
	case int(log.attempts) < s.Attempts:
		s.release(q) // It has few tries left, so they cost no credit.
	case s.deadLetter(q, log.attempts):
		s.advance(q)
	default:
		s.makeDue(q)
	}
}

func (s *Scheduler) prove(log *failureLog) {
	if !log.proven {
		log.proven = true
		s.unproven--
	}
}

// nothingToCompare reports whether no other record can show whose fault a failure is: every
// record that can be sent fails, and few of them are not known to be at fault.
func (s *Scheduler) nothingToCompare() bool {
	switch {
	case s.Continuous || s.unproven > FewRecords || s.shelved > 0 && !s.limitReached():
		return false
	case s.limitReached():
		return s.firstCalls == 0
	case s.full() && s.unproven == 0:
		return s.heads == 0 // No other record can be read until some of these are gone.
	}
	return s.allRead() && s.queues-len(s.delayed) == len(s.failing)
}

// deadLetter makes a dead letter of a key queue's first record, if the budgets allow.
func (s *Scheduler) deadLetter(q *keyQueue, attempts int32) bool {
	log := q.failed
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
	ref := q.part.ref(q.first())
	s.hold(q.part, q.id, ref.Offset)
	if !log.unsent {
		s.sent.Add(ref)
	}
	s.settle(q, store.Outcome{State: spillway.Dead, Failure: &store.Failure{Ref: ref, KeyID: q.id, Attempts: int(attempts), History: log.storedHistory()}})
	return true
}

// Outage says that a tenant's breaker, or with nil that of the whole target, is open or has been
// since the last call. No failure of a call that has begun by now will count as evidence.
func (s *Scheduler) Outage(t *Tenant) {
	for _, other := range lo.Ternary(t == nil, s.tenants, []*Tenant{t}) {
		other.outage, other.retriesWork, other.doubts = s.calls, 1, false // What has been parked may well succeed.
	}
	if t == nil {
		s.outage = s.calls // For tenants that are yet to come.
	}
}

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
