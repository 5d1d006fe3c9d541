package schedule

import (
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

func (s *Scheduler) limitReached() bool { return s.Limit > 0 && s.started >= s.Limit }

// Ready reports whether [Scheduler.Take] has a record to ask about.
func (s *Scheduler) Ready() bool {
	return s.Budget() == "" && slices.ContainsFunc(s.line[:s.topRank+1], func(line fifo[*lane]) bool { return line.len() > 0 })
}

// Admit returns how many of a tenant's records a call may take that begins now. After a 0, the tenant is asked about again
// at the next tick, or when one of its calls ends. A doubted call is a retry that is likely to fail, even at a healthy target.
type Admit func(t *Tenant, doubted bool) int

// Take begins the first call that admit allows, and appends its items to dst, each of another key. Unless they are forwarded, all are
// of one tenant, and either all are retries or none is. It returns the call's number, which [Scheduler.Done] needs for each.
func (s *Scheduler) Take(dst []*Item, admit Admit) (items []*Item, call int64) {
	if s.Budget() != "" {
		return dst, 0
	}
	mixed, n := len(s.Windows) > 0 && s.ranked, 0
	for l := s.nextLane(); l != nil; l = s.nextLane() {
		if s.awaitsOtherPartitions(l.tenant) {
			continue
		}
		// Retries get one turn in four while others are ready. A probe has the best chance with a record that has not failed.
		retryFirst := l.picks%4 == 3 && !s.down(l.tenant)
		for _, retry := range [2]bool{retryFirst, !retryFirst} {
			list := s.readyList(l, retry)
			if list != nil && n == 0 {
				n = admit(l.tenant, s.doubted(list.items[0]))
			}
			if list == nil || n == 0 {
				continue
			}
			if call == 0 {
				s.calls++
				call = s.calls
			}
			for list != nil {
				if dst, list, n = append(dst, s.begin(list.pop())), nil, n-1; n > 0 && !mixed {
					list = s.readyList(l, retry)
				}
			}
			s.picks++
			if s.lineUp(l); n == 0 || !mixed {
				return dst, call
			}
			break
		}
	}
	return dst, call
}

// readyList returns a lane's list whose first item is the next to retry, or to send for the first time; or nil.
func (s *Scheduler) readyList(l *lane, retry bool) *fifo[*Item] {
	for {
		list := &l.newHeads
		switch {
		case retry:
			list = &l.retries
		case s.limitReached():
			return nil
		case list.len() == 0 || l.picks%4 == 1 && l.nextHeads.len() > 0:
			list = &l.nextHeads
		}
		if list.len() == 0 {
			return nil
		}
		if !retry && s.lastFailure > 0 && s.calls < max(s.lastFailure, s.outage, l.tenant.outage)+FewRecords {
			// Bad records come in runs. Working through one in order would open the breaker, and then take minutes of probes.
			list.bringForward(s.random(list.len()))
		}
		if !s.drops(list.items[0]) {
			return list
		}
		it := list.pop()
		s.settle(it.queue, it.dropped())
		s.advance(it.queue)
	}
}

func (s *Scheduler) begin(it *Item) *Item {
	if !it.hasFailed {
		s.firstCalls++
		if it.Fault == nil && !s.sent.Has(it.queue.part.ref(it.Offset)) {
			s.started++
		}
	}
	if !it.retry {
		it.lane.heads--
	}
	it.phase = inFlight
	it.lane.picks++
	it.lane.tenant.busy++
	return it
}

func (s *Scheduler) endCall(it *Item, err error) {
	if !it.hasFailed {
		s.firstCalls--
	}
	if err == nil && it.retry {
		s.earn(it.queue.failed.lane, retryCredit)
	} else if err == nil {
		s.earn(it.lane, firstCredit)
	}
	it.lane.tenant.busy--
	for _, l := range it.lane.tenant.lanes {
		s.lineUp(l)
	}
}

// Degraded ends an item's call to a fallback, which says nothing of the target or the record.
func (s *Scheduler) Degraded(it *Item, err error) {
	s.endCall(it, err)
	if err == nil {
		s.settle(it.queue, store.Outcome{State: spillway.Degraded})
	} else {
		s.fail(it, 0, spillway.Unavailable, err)
	}
	s.advance(it.queue)
}

// TakeReservations returns up to n items whose unique keys the owner should reserve, and then pass to [Scheduler.EndReservation].
func (s *Scheduler) TakeReservations(n int) (items []*Item) {
	for s.toReserve.len() > 0 && len(items) < n {
		items = append(items, s.toReserve.pop())
	}
	return items
}

// EndReservation acts on the answer to an item's reservation.
func (s *Scheduler) EndReservation(it *Item) {
	if it.phase != reserving {
		return
	}
	switch q := it.queue; it.Unique.Answer {
	case store.Reserved:
		s.makeReady(it, q.buffered.len()+q.unloaded.n == 0)
	case store.Taken:
		s.settle(q, store.Outcome{State: spillway.Duplicate, Unique: it.Unique})
	case store.Wait:
		s.delay(q, s.now.Add(100*time.Millisecond<<q.delays))
	}
	s.advance(it.queue)
}

// Finished reports whether the limit has been reached, and all that was sent is settled.
func (s *Scheduler) Finished() bool {
	return s.limitReached() && s.firstCalls == 0 && s.Failing() == 0
}

// Calls returns the number of the latest call.
func (s *Scheduler) Calls() int64 { return s.calls }

// Started returns how many records have been sent at least once.
func (s *Scheduler) Started() int64 { return s.started }
