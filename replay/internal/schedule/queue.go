package schedule

import (
	"container/heap"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// maxBuffered is the most records that one key queue keeps in memory behind its head.
const maxBuffered = 1024

// keyQueue is the unsettled records of one key, in order: head, buffered, unloaded.
type keyQueue struct {
	id       uint64
	part     *part
	window   *Window
	head     *Item
	buffered fifo[*Item]
	unloaded offsetList
	// version changes when offsets are put in front of the unloaded ones, which voids a read of those.
	version     int
	needsRefill bool
	// due is when a delayed queue goes on; zero if it is not delayed.
	due time.Time
	// delays counts how often it has been delayed since a record of it was last settled.
	delays uint8
	// reservingSince is when its first record last asked for its unique key, or zero.
	reservingSince time.Time
}

// admit takes the next pending record of a partition.
func (s *Scheduler) admit(p *part, it *Item) {
	if it.Drop != "" {
		s.outcomes = append(s.outcomes, store.Outcome{Ref: store.Ref{Part: p.id, Offset: it.Offset}, State: it.Drop})
		return
	}
	q := p.queues[it.KeyID]
	if q == nil {
		q = &keyQueue{id: it.KeyID, part: p, window: it.Window}
		p.queues[it.KeyID] = q
		s.queues++
		s.used += queueCost
		s.account(q, it)
		s.setHead(q, it, &s.newHeads)
	} else if q.unloaded.n == 0 && s.hasRoom(q) {
		s.buffer(q, it)
	} else {
		s.changeUnloaded(q, func() { q.unloaded.push(it.Offset) })
	}
	q.window.add(1)
	s.advance(q)
}

// hasRoom reports whether the key queue may buffer one more record.
func (s *Scheduler) hasRoom(q *keyQueue) bool {
	return q.buffered.len() < maxBuffered && s.bufferedBytes < s.Memory/4 && (q.head == nil || q.head.failed == nil)
}

func (s *Scheduler) account(q *keyQueue, it *Item) {
	it.queue, it.size = q, store.Weight(&it.Record)+itemCost
	s.used += it.size
}

func (s *Scheduler) buffer(q *keyQueue, it *Item) {
	s.account(q, it)
	s.bufferedBytes += it.size
	q.buffered.push(it)
}

func (s *Scheduler) popBuffered(q *keyQueue) *Item {
	it := q.buffered.pop()
	s.bufferedBytes -= it.size
	return it
}

func (s *Scheduler) changeUnloaded(q *keyQueue, change func()) {
	s.used -= q.unloaded.size()
	change()
	s.used += q.unloaded.size()
}

// setHead makes it the key queue's head, unless it must be held or is not due.
func (s *Scheduler) setHead(q *keyQueue, it *Item, readyList *fifo[*Item]) {
	q.head, q.reservingSince = it, time.Time{}
	s.heads++
	switch holder, held := q.part.holders[q.id]; {
	case held && holder < it.Offset:
		s.settle(it, store.Outcome{State: spillway.Held, Holder: holder})
	case it.Due.After(s.now):
		s.delay(q, it.Due)
	case it.Unique != nil && it.Fault == nil:
		it.phase, q.reservingSince = reserving, s.now
		s.reserving++
		s.toReserve.push(it)
	default:
		it.phase = ready
		readyList.push(it)
	}
}

// advance gives a key queue a head if it can, asks for a read if it needs one, and forgets it if it is empty.
func (s *Scheduler) advance(q *keyQueue) {
	for q.head == nil && q.buffered.len() > 0 {
		s.setHead(q, s.popBuffered(q), &s.nextHeads)
	}
	switch {
	case !q.due.IsZero():
	case q.unloaded.n > 0:
		if !q.needsRefill && s.refillSize(q) > 0 {
			q.needsRefill = true
			q.part.toRefill.push(q)
		}
	case q.head == nil && q.part.queues[q.id] == q:
		delete(q.part.queues, q.id)
		s.queues--
		s.used -= queueCost
	}
}

// refillSize returns how many of the key queue's unloaded records are worth reading now.
func (s *Scheduler) refillSize(q *keyQueue) int {
	switch {
	case !q.due.IsZero():
		return 0
	case q.buffered.len() <= maxBuffered/2 && s.hasRoom(q) && q.delays == 0:
		return min(q.unloaded.n, maxBuffered/2)
	case q.head == nil:
		return min(q.unloaded.n, 1)
	}
	return 0
}

// settle records the outcome of a key queue's head. The caller then advances the queue.
func (s *Scheduler) settle(it *Item, o store.Outcome) {
	o.Ref = it.ref()
	s.outcomes = append(s.outcomes, o)
	it.queue.delays = 0
	it.queue.window.add(-1)
	s.forget(it)
}

// forget takes an item out of memory. The caller takes it out of any list.
func (s *Scheduler) forget(it *Item) {
	if it.queue.head == it {
		it.queue.head = nil
		s.heads--
	}
	if it.phase == reserving {
		s.reserving--
	}
	it.phase = removed
	s.used -= it.size
	if it.failed != nil {
		s.clearFailures(it)
	}
}

// unload puts the key queue's buffered records back among its unloaded offsets, after the offsets given.
func (s *Scheduler) unload(q *keyQueue, offsets ...int64) {
	for q.buffered.len() > 0 {
		it := s.popBuffered(q)
		offsets = append(offsets, it.Offset)
		s.forget(it)
	}
	if len(offsets) > 0 {
		s.changeUnloaded(q, func() { q.unloaded.pushFront(offsets) })
		q.version++
	}
}

// delay unloads the whole key queue until a time, so that a long wait costs no room for records.
func (s *Scheduler) delay(q *keyQueue, until time.Time) {
	head := q.head
	s.forget(head)
	s.unload(q, head.Offset)
	q.due, q.delays = until, min(q.delays+1, 6)
	heap.Push(&s.delayed, q)
}

// Tick tells the time, and lets the key queues that are due go on.
func (s *Scheduler) Tick(now time.Time) {
	s.now = now
	for len(s.delayed) > 0 && !s.delayed[0].due.After(now) {
		q := heap.Pop(&s.delayed).(*keyQueue)
		q.due = time.Time{}
		s.advance(q)
	}
}

// delayHeap is a heap of key queues, the first that is due on top.
type delayHeap []*keyQueue

func (h delayHeap) Len() int           { return len(h) }
func (h delayHeap) Less(i, j int) bool { return h[i].due.Before(h[j].due) }
func (h delayHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *delayHeap) Push(q any)        { *h = append(*h, q.(*keyQueue)) }

func (h *delayHeap) Pop() any {
	last := len(*h) - 1
	q := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return q
}
