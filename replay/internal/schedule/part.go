package schedule

import (
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// part is one partition's key queues, and how far it has been read.
type part struct {
	id     int64
	queues map[uint64]*keyQueue
	// holders has, for a key ID, the offset of its first dead letter.
	holders  map[uint64]int64
	toRefill fifo[*keyQueue]
	// lists are its wait lists, which waiting finds.
	lists   []*waitList
	waiting map[waitFor]*waitList
	chains  chains
	shelved [shelvedFailed + 1]int
	// backlog is its part of each tenant's.
	backlog map[*Tenant]int
	// failures counts its records that have failed since one was accepted.
	failures int
	// skip holds offsets that the store shows as pending, but that were already in hand at the last reset.
	skip map[int64]bool
	// All that was pending below cursor has been admitted. Nothing is pending from end on.
	cursor, end int64
	// epoch changes at a reset, which voids the read in progress.
	epoch                  int
	open, reading, scanned bool
}

func (p *part) ref(offset int64) store.Ref { return store.Ref{Part: p.id, Offset: offset} }

func (s *Scheduler) part(id int64) *part {
	for _, p := range s.parts {
		if p.id == id {
			return p
		}
	}
	p := &part{id: id, queues: map[uint64]*keyQueue{}, waiting: map[waitFor]*waitList{}, chains: chains{links: &s.links}, backlog: map[*Tenant]int{}}
	s.parts = append(s.parts, p)
	return p
}

// Reset forgets what it knows of a partition, new or changed by someone else,
// until [Scheduler.Resume]. It keeps the records that are in flight or have
// failed, and returns their offsets.
func (s *Scheduler) Reset(id int64) (kept []int64) {
	p := s.part(id)
	p.epoch++
	p.open, p.cursor, p.toRefill = false, 0, fifo[*keyQueue]{}
	p.skip, p.holders = map[int64]bool{}, map[uint64]int64{}
	s.outcomes = slices.DeleteFunc(s.outcomes, func(o store.Outcome) bool {
		return o.Part == id && o.State == spillway.Held // Its holder may have been redriven.
	})
	for _, o := range s.outcomes {
		if o.Part == id {
			p.skip[o.Offset] = true
			if o.Failure != nil {
				s.hold(p, o.Failure.KeyID, o.Offset)
			}
		}
	}
	s.forgetWaiting(p)
	for _, q := range p.queues {
		if s.resetQueue(q) {
			p.skip[q.first()], kept = true, append(kept, q.first())
		}
		s.advance(q)
	}
	s.compactLists()
	return kept
}

// forgetWaiting forgets all of a partition that waits for room, for a time or for a retry.
func (s *Scheduler) forgetWaiting(p *part) {
	for _, list := range p.lists {
		for list.n > 0 {
			s.popWaiting(p, list)
		}
	}
	p.dropEmptyLists()
	p.chains.clear()
	for on, n := range p.shelved {
		s.countShelved(p, shelf(on), -n)
	}
	s.clearBacklog(p)
	s.delayed.dropPart(p)
	s.backoffs.dropPart(p)
	inPart := func(key dueKey) bool { return key.part == p }
	for _, l := range s.lanes {
		l.once.deleteFunc(inPart)
		l.often.deleteFunc(inPart)
	}
}

// resetQueue empties a key queue, but for a first record that is in flight or has failed. It reports whether it keeps one.
func (s *Scheduler) resetQueue(q *keyQueue) (keeps bool) {
	first, flying := q.first(), q.head != nil && q.head.phase == inFlight
	q.window.add(-q.buffered.len() - q.unloaded.n)
	for q.buffered.len() > 0 {
		s.forget(s.popBuffered(q))
	}
	if q.head != nil && !flying {
		q.window.add(-1)
		s.forget(q.head)
	}
	s.changeUnloaded(q, func() { *q = keyQueue{id: q.id, part: q.part, window: q.window, head: q.head, failed: q.failed} })
	switch log := q.failed; {
	case flying:
	case log == nil:
		return false
	case log.failures == 0:
		s.clearLog(q)
		return false
	default:
		log.endReload()
		log.due = false
		q.unloaded.push(first)
		q.window.add(1)
		s.backoffs.add(q, time.Unix(0, log.wakes))
	}
	s.count(q.part, s.tenantOf(q), 1)
	return true
}

// Resume lets a partition be read up to end. The holders are its dead letters:
// the first offset of each key. Of the records that Reset kept, those in
// settled are no longer pending.
func (s *Scheduler) Resume(id, end int64, holders map[uint64]int64, settled []int64) {
	p := s.part(id)
	for keyID, offset := range holders {
		s.hold(p, keyID, offset)
	}
	slices.Sort(settled)
	s.withdraw(p, func(offset int64) bool {
		_, found := slices.BinarySearch(settled, offset)
		return found
	})
	p.open, p.end = true, end
}

// Extend says that records up to end have become pending, all past the last end.
func (s *Scheduler) Extend(id, end int64) { s.part(id).end = end }

// Close stops work on a partition. It reports whether it is done with it; if
// calls are in flight or outcomes are not yet taken, it must be called again.
func (s *Scheduler) Close(id int64) (done bool) {
	s.Reset(id)
	p := s.part(id)
	s.withdraw(p, func(int64) bool { return true })
	if len(p.queues) > 0 || slices.ContainsFunc(s.outcomes, func(o store.Outcome) bool { return o.Part == id }) {
		return false
	}
	s.parts = slices.DeleteFunc(s.parts, func(other *part) bool { return other == p })
	return true
}

// withdraw drops the chosen records of a partition that has been reset: now, or when their calls end.
// One that was withdrawn and is no longer chosen has been redriven, and goes on.
func (s *Scheduler) withdraw(p *part, chosen func(offset int64) bool) {
	for _, q := range p.queues {
		if withdrawn := chosen(q.first()); q.head != nil && q.head.phase == inFlight {
			q.head.withdrawn = withdrawn
		} else if withdrawn {
			s.drop(q)
			s.advance(q)
		}
	}
	s.compactLists()
}

// drop forgets a key queue's first record without an outcome: if it is pending, it is read again. The caller then compacts the lists.
func (s *Scheduler) drop(q *keyQueue) {
	delete(q.part.skip, q.first())
	s.removeFirst(q)
}

// compactLists takes removed items out of the ready lists and the reservations.
func (s *Scheduler) compactLists() {
	gone := func(it *Item) bool { return it.phase == removed }
	for _, l := range s.lanes {
		l.newHeads.deleteFunc(gone)
		l.nextHeads.deleteFunc(gone)
		l.retries.deleteFunc(gone)
	}
	s.toReserve.deleteFunc(gone)
}

func (s *Scheduler) hold(p *part, keyID uint64, offset int64) {
	if first, held := p.holders[keyID]; s.Hold && keyID != KeylessID(offset) && (!held || offset < first) {
		p.holders[keyID] = offset
	}
}
