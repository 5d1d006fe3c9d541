package schedule

import (
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

func (s *Scheduler) limitReached() bool { return s.Limit > 0 && s.started >= s.Limit }

// Ready reports whether [Scheduler.Take] would return an item.
func (s *Scheduler) Ready() bool { return s.next() != nil }

// next returns the queue whose turn it is. Retries get one turn in four while
// others are ready, so that one broken shard of a target does not look like an outage of all.
func (s *Scheduler) next() *fifo[*Item] {
	if s.Budget() != "" {
		return nil
	}
	order := [3]*fifo[*Item]{&s.fresh, &s.promoted, &s.retries}
	switch s.picks % 4 {
	case 1:
		order[0], order[1] = order[1], order[0]
	case 3:
		order[0], order[2] = order[2], order[0]
	}
	for _, q := range order {
		if q.len() > 0 && (q == &s.retries || !s.limitReached()) {
			return q
		}
	}
	return nil
}

// Take begins a call, and appends up to n items for it to dst, each of another
// lane. It returns the call's number, which [Scheduler.Done] needs for each.
func (s *Scheduler) Take(dst []*Item, n int) (items []*Item, call int64) {
	scatter := s.failed > 0 && s.calls < max(s.failed, s.outage)+FewRecords
	s.calls++
	for q := s.next(); q != nil && n > 0; q, n = s.next(), n-1 {
		if scatter && q != &s.retries {
			// Poison comes in runs. Working through one in order would open the breaker, and then take minutes of probes.
			far := uint64(s.calls) * 0x9e3779b97f4a7c15 >> 32 % uint64(q.len())
			q.items[0], q.items[far] = q.items[far], q.items[0]
		}
		it := q.pop()
		if it.trouble == nil {
			s.firstCalls++
			if it.Fault == nil && !s.sentDead.Has(it.ref()) {
				s.started++
			}
		}
		it.phase = flying
		s.picks++
		dst = append(dst, it)
	}
	return dst, s.calls
}

func (s *Scheduler) land(it *Item) {
	if it.trouble == nil {
		s.firstCalls--
	}
}

// Degraded ends an item's call to a fallback, which says nothing of the target or the record.
func (s *Scheduler) Degraded(it *Item, err error) {
	s.land(it)
	if err == nil {
		s.settle(it, store.Outcome{State: spillway.Degraded})
	} else {
		s.fail(it, 0, spillway.Unavailable, err)
	}
	s.advance(it.lane)
}

// Bids returns up to n items whose unique keys the owner should reserve, and then pass to [Scheduler.Answered].
func (s *Scheduler) Bids(n int) (items []*Item) {
	for s.bids.len() > 0 && len(items) < n {
		items = append(items, s.bids.pop())
	}
	return items
}

// Answered acts on the answer to an item's bid.
func (s *Scheduler) Answered(it *Item) {
	if it.phase != bidding {
		return
	}
	switch l := it.lane; it.Unique.Answer {
	case store.Reserved:
		it.phase = ready
		s.bidding--
		if l.queue.len()+l.parked.n > 0 {
			s.promoted.push(it)
		} else {
			s.fresh.push(it)
		}
	case store.Taken:
		s.settle(it, store.Outcome{State: spillway.Duplicate, Unique: it.Unique})
	case store.Wait:
		s.sleep(l, s.now.Add(100*time.Millisecond<<l.naps))
	}
	s.advance(it.lane)
}

// Finished reports whether the limit has been reached, and all that was sent is settled.
func (s *Scheduler) Finished() bool {
	return s.limitReached() && s.firstCalls == 0 && len(s.troubled) == 0
}

// Started returns how many records have been sent at least once.
func (s *Scheduler) Started() int64 { return s.started }
