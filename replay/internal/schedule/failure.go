package schedule

import (
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// keptAttempts bounds the history of a record that fails for hours.
const keptAttempts = 8

// failureLog is what is known of a key queue's first record, once that has failed or been parked.
type failureLog struct {
	lane *lane
	// failures is 0 for a record that is parked. Of them, attempts are blamed on the record.
	failures, attempts int32
	history            []attempt
	// suspect is the call that failed last, if that may have been the record's fault; otherwise 0.
	suspect int64
	// ended is the latest call that had begun when that one failed.
	ended int64
	// pinned is the item, if it must not be read again.
	pinned *Item
	// wakes is when its last backoff ends or ended, in Unix nanoseconds.
	wakes int64
	// proven means that a failure has been blamed on the record, with evidence. known
	// means only that the target has accepted a later call than one that failed.
	proven, known bool
	// unsent means that the last failure was the item's Fault.
	unsent bool
	// due means that it is in a list of keys to retry, and reloading that it has left that and is being read.
	due, reloading bool
}

type attempt struct {
	millis int64
	cause  *cause
}

// cause is an error. Failures in a row that have the same share one.
type cause struct {
	class spillway.Class
	text  string
	users int
}

func (a attempt) stored() store.Attempt {
	return store.Attempt{At: time.UnixMilli(a.millis).UTC(), Class: a.cause.class, Error: a.cause.text}
}

func (log *failureLog) storedHistory() []store.Attempt {
	return lo.Map(log.history, func(a attempt, _ int) store.Attempt { return a.stored() })
}

// logOf returns a key queue's log, which it begins if there is none.
func (s *Scheduler) logOf(q *keyQueue, l *lane) *failureLog {
	if q.failed == nil {
		q.failed = &failureLog{}
		s.logs++
		s.used += failureCost
	}
	q.failed.lane = l
	return q.failed
}

func (s *Scheduler) countFailure(q *keyQueue) {
	if q.failed.failures++; q.failed.failures == 1 {
		s.failing[q] = struct{}{}
		s.unproven++
	}
}

func (s *Scheduler) addAttempt(log *failureLog, class spillway.Class, err error) {
	if message := err.Error(); s.lastCause == nil || s.lastCause.class != class || s.lastMessage != message {
		s.lastCause, s.lastMessage = &cause{class: class, text: store.NewAttempt(s.now, class, message).Error}, message
	}
	if len(log.history) == keptAttempts {
		s.useCause(log.history[1].cause, -1)
		log.history = append(log.history[:1], log.history[2:]...) // The first shows when it began.
	}
	s.useCause(s.lastCause, 1)
	log.history = append(log.history, attempt{s.now.UnixMilli(), s.lastCause})
}

func (s *Scheduler) useCause(c *cause, users int) {
	if c.users == 0 || c.users+users == 0 {
		s.used += users * (causeCost + len(c.text))
	}
	c.users += users
}

// clearLog forgets a key queue's failures. What is left of it in a timer or a list of keys to retry is passed over there.
func (s *Scheduler) clearLog(q *keyQueue) {
	log := q.failed
	log.endReload()
	for _, a := range log.history {
		s.useCause(a.cause, -1)
	}
	if log.failures > 0 && !log.proven {
		s.unproven--
	}
	delete(s.failing, q)
	q.failed, q.asleep = nil, false
	s.logs--
	s.used -= failureCost
}

func (log *failureLog) endReload() {
	if log.reloading {
		log.reloading = false
		log.lane.reloading--
	}
}
