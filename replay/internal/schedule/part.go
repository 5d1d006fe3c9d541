package schedule

import (
	"container/heap"
	"slices"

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
	// waiting has the offsets of records that their windows have kept out.
	waiting map[*Window]*offsetList
	// skip holds offsets that the store shows as pending, but that were already in hand at the last reset.
	skip map[int64]bool
	// All that was pending below cursor has been admitted. Nothing is pending from end on.
	cursor, end int64
	// epoch changes at a reset, which voids the read in progress.
	epoch                  int
	open, reading, scanned bool
}

func (s *Scheduler) part(id int64) *part {
	for _, p := range s.parts {
		if p.id == id {
			return p
		}
	}
	p := &part{id: id, queues: map[uint64]*keyQueue{}, waiting: map[*Window]*offsetList{}}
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
	s.delayed = slices.DeleteFunc(s.delayed, func(q *keyQueue) bool { return q.part == p })
	heap.Init(&s.delayed)
	for w := range p.waiting {
		s.changeWaiting(p, w, func(list *offsetList) { *list = offsetList{} })
	}
	for _, q := range p.queues {
		q.window.add(-q.buffered.len() - q.unloaded.n)
		for q.buffered.len() > 0 {
			s.forget(s.popBuffered(q))
		}
		s.changeUnloaded(q, func() { *q = keyQueue{id: q.id, part: p, window: q.window, head: q.head} })
		if it := q.head; it != nil && (it.phase == inFlight || it.failed != nil) {
			p.skip[it.Offset], kept = true, append(kept, it.Offset)
		} else if it != nil {
			s.drop(it)
		}
		s.advance(q)
	}
	s.compactLists()
	return kept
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
	s.withdraw(p, func(it *Item) bool {
		_, found := slices.BinarySearch(settled, it.Offset)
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
	s.withdraw(p, func(*Item) bool { return true })
	if len(p.queues) > 0 || slices.ContainsFunc(s.outcomes, func(o store.Outcome) bool { return o.Part == id }) {
		return false
	}
	s.parts = slices.DeleteFunc(s.parts, func(other *part) bool { return other == p })
	return true
}

// withdraw drops the chosen heads of a partition that has been reset: now, or when their calls end.
// One that was withdrawn and is no longer chosen has been redriven, and goes on.
func (s *Scheduler) withdraw(p *part, chosen func(*Item) bool) {
	for _, q := range p.queues {
		it := q.head
		it.withdrawn = chosen(it)
		if it.withdrawn && it.phase != inFlight {
			s.drop(it)
			s.advance(q)
		}
	}
	s.compactLists()
}

// drop forgets a head without an outcome: if it is pending, it is read again. The caller then compacts the lists.
func (s *Scheduler) drop(it *Item) {
	delete(it.queue.part.skip, it.Offset)
	it.queue.window.add(-1)
	s.forget(it)
}

// compactLists takes removed items out of the ready lists and the reservations.
func (s *Scheduler) compactLists() {
	for _, list := range []*fifo[*Item]{&s.newHeads, &s.nextHeads, &s.retries, &s.toReserve} {
		list.items = slices.DeleteFunc(list.items, func(it *Item) bool { return it.phase == removed })
	}
}

func (s *Scheduler) hold(p *part, keyID uint64, offset int64) {
	if first, held := p.holders[keyID]; s.Hold && keyID != KeylessID(offset) && (!held || offset < first) {
		p.holders[keyID] = offset
	}
}
