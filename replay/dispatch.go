package replay

import (
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/internal/schedule"
)

// dispatch starts all that can start now: calls, reads and a reservation of unique keys. The caller holds mu.
func (s *session) dispatch(now time.Time) {
	if s.stopping {
		return
	}
	for c := s.nextCall(now); c != nil; c = s.nextCall(now) {
		go s.makeCalls(c)
	}
	want := max(readers*s.opts.Batch, 2*s.workers()*s.main.size)
	for s.sched.Reading() < s.readers {
		r := s.sched.NextRead(want)
		if r == nil {
			break
		}
		l := *s.leases[r.Part]
		s.background.Go(func() { s.read(r, l) })
	}
	if s.reserving == nil {
		if items := s.sched.TakeReservations(s.opts.Batch); len(items) > 0 {
			s.reserving = items
			s.background.Go(func() { s.reserve(items) })
		}
	}
}

// noteOutcomes notes when unsaved outcomes came about, and has them saved early if they are many or the last.
// It must follow each change to the scheduler that may have settled a record. It returns the time.
func (s *session) noteOutcomes() time.Time {
	now := time.Now()
	if s.untaken.IsZero() && s.sched.Unsaved() > 0 {
		s.untaken = now
		if s.unsaved.IsZero() {
			s.unsaved = now
		}
	}
	if s.sched.Unsaved() >= 50_000 || len(s.calls) == 0 && s.sched.Unsaved() > 0 && s.sched.Idle() {
		s.requestSync()
	}
	return now
}

// makeCalls makes calls for as long as there is one to make.
func (s *session) makeCalls(c *call) {
	for c != nil {
		s.send(c)
		s.mu.Lock()
		s.endCall(c)
		if s.callCtx.Err() == nil || c.errs == nil { // A call that fails once the session has ended leaves its records pending.
			s.recordResult(c)
		}
		now := s.noteOutcomes()
		c = s.nextCall(now)
		s.dispatch(now)
		s.mu.Unlock()
	}
}

// reserve reserves the items' unique keys.
func (s *session) reserve(items []*schedule.Item) {
	reservations := lo.Map(items, func(it *schedule.Item, _ int) *store.Unique { return it.Unique })
	err := s.worker.Reserve(s.callCtx, reservations)
	s.tellScheduler(err, func() {
		for _, it := range items {
			s.sched.EndReservation(it)
		}
		s.reserving = nil
	})
}

// tellScheduler ends a read or a reservation. It calls tell under mu, or stops the session if the store has failed.
func (s *session) tellScheduler(err error, tell func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		tell()
		s.dispatch(s.noteOutcomes())
	} else if s.callCtx.Err() == nil {
		s.stopLocked(err)
	}
}
