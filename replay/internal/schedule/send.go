package schedule

import (
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

func (s *Scheduler) limitReached() bool { return s.Limit > 0 && s.started >= s.Limit }

// Ready reports whether [Scheduler.Take] would return an item.
func (s *Scheduler) Ready() bool { return s.next() != nil }

// next returns the ready list whose turn it is. Retries get one turn in four while
// others are ready, so that one broken shard of a target does not look like an outage of all.
func (s *Scheduler) next() *fifo[*Item] {
	if s.Budget() != "" {
		return nil
	}
	order := [3]*fifo[*Item]{&s.newHeads, &s.nextHeads, &s.retries}
	switch s.picks % 4 {
	case 1:
		order[0], order[1] = order[1], order[0]
	case 3:
		order[0], order[2] = order[2], order[0]
	}
	for _, list := range order {
		if list.len() > 0 && (list == &s.retries || !s.limitReached()) {
			return list
		}
	}
	return nil
}

// Take begins a call, and appends up to n items for it to dst, each of another
// key. It returns the call's number, which [Scheduler.Done] needs for each.
func (s *Scheduler) Take(dst []*Item, n int) (items []*Item, call int64) {
	shuffle := s.lastFailure > 0 && s.calls < max(s.lastFailure, s.outage)+FewRecords
	s.calls++
	for list := s.next(); list != nil && n > 0; list, n = s.next(), n-1 {
		if shuffle && list != &s.retries {
			// Bad records come in runs. Working through one in order would open the breaker, and then take minutes of probes.
			other := uint64(s.calls) * 0x9e3779b97f4a7c15 >> 32 % uint64(list.len())
			list.items[0], list.items[other] = list.items[other], list.items[0]
		}
		it := list.pop()
		if it.failed == nil {
			s.firstCalls++
			if it.Fault == nil && !s.sentDead.Has(it.ref()) {
				s.started++
			}
		}
		it.phase = inFlight
		s.picks++
		dst = append(dst, it)
	}
	return dst, s.calls
}

func (s *Scheduler) endCall(it *Item) {
	if it.failed == nil {
		s.firstCalls--
	}
}

// Degraded ends an item's call to a fallback, which says nothing of the target or the record.
func (s *Scheduler) Degraded(it *Item, err error) {
	s.endCall(it)
	if err == nil {
		s.settle(it, store.Outcome{State: spillway.Degraded})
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
		it.phase = ready
		s.reserving--
		if q.buffered.len()+q.unloaded.n > 0 {
			s.nextHeads.push(it)
		} else {
			s.newHeads.push(it)
		}
	case store.Taken:
		s.settle(it, store.Outcome{State: spillway.Duplicate, Unique: it.Unique})
	case store.Wait:
		s.delay(q, s.now.Add(100*time.Millisecond<<q.delays))
	}
	s.advance(it.queue)
}

// Finished reports whether the limit has been reached, and all that was sent is settled.
func (s *Scheduler) Finished() bool {
	return s.limitReached() && s.firstCalls == 0 && len(s.failing) == 0
}

// Started returns how many records have been sent at least once.
func (s *Scheduler) Started() int64 { return s.started }
