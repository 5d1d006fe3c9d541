package schedule

import (
	"container/heap"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// part is one partition's lanes, and how far it has been read.
type part struct {
	id    int64
	lanes map[uint64]*lane
	// holders has, for a lane, the offset of its first dead letter.
	holders map[uint64]int64
	hungry  fifo[*lane]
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
	p := &part{id: id, lanes: map[uint64]*lane{}}
	s.parts = append(s.parts, p)
	return p
}

// Reset forgets what it knows of a partition, new or changed by someone else,
// until [Scheduler.Resume]. It keeps the records that are in flight or have
// failed, and returns their offsets.
func (s *Scheduler) Reset(id int64) (kept []int64) {
	p := s.part(id)
	p.epoch++
	p.open, p.cursor, p.hungry = false, 0, fifo[*lane]{}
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
	s.sleepers = slices.DeleteFunc(s.sleepers, func(l *lane) bool { return l.part == p })
	heap.Init(&s.sleepers)
	for _, l := range p.lanes {
		for l.queue.len() > 0 {
			s.forget(s.nextFollower(l))
		}
		s.changeParked(l, func() { *l = lane{id: l.id, part: p, head: l.head} })
		if it := l.head; it != nil && (it.phase == flying || it.trouble != nil) {
			p.skip[it.Offset], kept = true, append(kept, it.Offset)
		} else if it != nil {
			s.drop(it)
		}
		s.advance(l)
	}
	s.sweep()
	return kept
}

// Resume lets a partition be read up to end. The holders are its dead letters:
// the first offset in each lane. Of the records that Reset kept, those in
// settled are no longer pending.
func (s *Scheduler) Resume(id, end int64, holders map[uint64]int64, settled []int64) {
	p := s.part(id)
	for lane, offset := range holders {
		s.hold(p, lane, offset)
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
	if len(p.lanes) > 0 || slices.ContainsFunc(s.outcomes, func(o store.Outcome) bool { return o.Part == id }) {
		return false
	}
	s.parts = slices.DeleteFunc(s.parts, func(other *part) bool { return other == p })
	return true
}

// withdraw drops the chosen heads of a partition that has been reset: now, or when their calls end.
// One that was withdrawn and is no longer chosen has been redriven, and goes on.
func (s *Scheduler) withdraw(p *part, chosen func(*Item) bool) {
	for _, l := range p.lanes {
		it := l.head
		it.withdrawn = chosen(it)
		if it.withdrawn && it.phase != flying {
			s.drop(it)
			s.advance(l)
		}
	}
	s.sweep()
}

// drop forgets a head without an outcome: if it is pending, it is read again. The caller then sweeps.
func (s *Scheduler) drop(it *Item) {
	delete(it.lane.part.skip, it.Offset)
	s.forget(it)
}

// sweep takes dropped items out of the queues.
func (s *Scheduler) sweep() {
	for _, q := range []*fifo[*Item]{&s.fresh, &s.promoted, &s.retries, &s.bids} {
		q.items = slices.DeleteFunc(q.items, func(it *Item) bool { return it.phase == gone })
	}
}

func (s *Scheduler) hold(p *part, lane uint64, offset int64) {
	if first, held := p.holders[lane]; s.Hold && lane != OwnLane(offset) && (!held || offset < first) {
		p.holders[lane] = offset
	}
}
