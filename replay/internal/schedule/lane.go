package schedule

import (
	"container/heap"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// laneDepth is the most followers that one lane keeps in memory.
const laneDepth = 1024

// lane is the unsettled records of one key, in order: head, queue, parked.
type lane struct {
	id     uint64
	part   *part
	head   *Item
	queue  fifo[*Item]
	parked parked
	// version changes when offsets are put in front of the parked ones, which voids a read of those.
	version int
	hungry  bool
	// wake is when a lane that sleeps goes on; zero if it is awake.
	wake time.Time
	naps uint8
	// asked is when its first record began to bid for a unique key, or zero.
	asked time.Time
}

// admit takes the next pending record of a partition.
func (s *Scheduler) admit(p *part, it *Item) {
	if it.Drop != "" {
		s.outcomes = append(s.outcomes, store.Outcome{Ref: store.Ref{Part: p.id, Offset: it.Offset}, State: it.Drop})
		return
	}
	l := p.lanes[it.Lane]
	if l == nil {
		l = &lane{id: it.Lane, part: p}
		p.lanes[it.Lane] = l
		s.lanes++
		s.used += laneCost
		s.charge(l, it)
		s.lead(l, it, &s.fresh)
	} else if l.parked.n == 0 && s.hasRoom(l) {
		s.follow(l, it)
	} else {
		s.changeParked(l, func() { l.parked.push(it.Offset) })
	}
	s.advance(l)
}

// hasRoom reports whether the lane may keep one more follower in memory.
func (s *Scheduler) hasRoom(l *lane) bool {
	return l.queue.len() < laneDepth && s.followerBytes < s.Memory/4 && (l.head == nil || l.head.trouble == nil)
}

func (s *Scheduler) charge(l *lane, it *Item) {
	it.lane, it.size = l, store.Weight(&it.Record)+itemCost
	s.used += it.size
}

func (s *Scheduler) follow(l *lane, it *Item) {
	s.charge(l, it)
	s.followerBytes += it.size
	l.queue.push(it)
}

func (s *Scheduler) nextFollower(l *lane) *Item {
	it := l.queue.pop()
	s.followerBytes -= it.size
	return it
}

func (s *Scheduler) changeParked(l *lane, change func()) {
	s.used -= l.parked.size()
	change()
	s.used += l.parked.size()
}

// lead makes it the lane's head, unless it must be held or is not due.
func (s *Scheduler) lead(l *lane, it *Item, queue *fifo[*Item]) {
	l.head, l.asked = it, time.Time{}
	s.heads++
	switch holder, held := l.part.holders[l.id]; {
	case held && holder < it.Offset:
		s.settle(it, store.Outcome{State: spillway.Held, Holder: holder})
	case it.Due.After(s.now):
		s.sleep(l, it.Due)
	case it.Unique != nil && it.Fault == nil:
		it.phase, l.asked = bidding, s.now
		s.bidding++
		s.bids.push(it)
	default:
		it.phase = ready
		queue.push(it)
	}
}

// advance gives a lane a head if it can, asks for a read if it needs one, and forgets it if it is empty.
func (s *Scheduler) advance(l *lane) {
	for l.head == nil && l.queue.len() > 0 {
		s.lead(l, s.nextFollower(l), &s.promoted)
	}
	switch {
	case !l.wake.IsZero():
	case l.parked.n > 0:
		if !l.hungry && s.appetite(l) > 0 {
			l.hungry = true
			l.part.hungry.push(l)
		}
	case l.head == nil && l.part.lanes[l.id] == l:
		delete(l.part.lanes, l.id)
		s.lanes--
		s.used -= laneCost
	}
}

// appetite returns how many of the lane's parked records are worth reading now.
func (s *Scheduler) appetite(l *lane) int {
	switch {
	case !l.wake.IsZero():
		return 0
	case l.queue.len() <= laneDepth/2 && s.hasRoom(l) && l.naps == 0:
		return min(l.parked.n, laneDepth/2)
	case l.head == nil:
		return min(l.parked.n, 1)
	}
	return 0
}

// settle records the outcome of a lane's head. The caller then advances the lane.
func (s *Scheduler) settle(it *Item, o store.Outcome) {
	o.Ref = it.ref()
	s.outcomes = append(s.outcomes, o)
	it.lane.naps = 0
	s.forget(it)
}

// forget takes an item out of memory. It must not be in a queue.
func (s *Scheduler) forget(it *Item) {
	if it.lane.head == it {
		it.lane.head = nil
		s.heads--
	}
	if it.phase == bidding {
		s.bidding--
	}
	it.phase = gone
	s.used -= it.size
	if it.trouble != nil {
		s.untrouble(it)
	}
}

// park puts the lane's followers back among its parked offsets, after the offsets given.
func (s *Scheduler) park(l *lane, offsets ...int64) {
	for l.queue.len() > 0 {
		it := s.nextFollower(l)
		offsets = append(offsets, it.Offset)
		s.forget(it)
	}
	if len(offsets) > 0 {
		s.changeParked(l, func() { l.parked.pushFront(offsets) })
		l.version++
	}
}

// sleep parks the whole lane until a time, so that a long wait costs no room for records.
func (s *Scheduler) sleep(l *lane, until time.Time) {
	head := l.head
	s.forget(head)
	s.park(l, head.Offset)
	l.wake, l.naps = until, min(l.naps+1, 6)
	heap.Push(&s.sleepers, l)
}

// Tick tells the time, and wakes the lanes that are due.
func (s *Scheduler) Tick(now time.Time) {
	s.now = now
	for len(s.sleepers) > 0 && !s.sleepers[0].wake.After(now) {
		l := heap.Pop(&s.sleepers).(*lane)
		l.wake = time.Time{}
		s.advance(l)
	}
}

// sleepers is a heap of lanes, the first to wake on top.
type sleepers []*lane

func (h sleepers) Len() int           { return len(h) }
func (h sleepers) Less(i, j int) bool { return h[i].wake.Before(h[j].wake) }
func (h sleepers) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *sleepers) Push(l any)        { *h = append(*h, l.(*lane)) }

func (h *sleepers) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
