package schedule

import (
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// maxBuffered is the most records that one key queue keeps in memory behind its head. Its refills must keep pace with the other reads.
func (s *Scheduler) maxBuffered() int { return max(1024, s.Batch) }

// keyQueue is the unsettled records of one key, in order: head, buffered, unloaded.
type keyQueue struct {
	id       uint64
	part     *part
	window   *Window
	head     *Item
	buffered fifo[*Item]
	unloaded offsetList
	// marks are the records that lend their ranks to those before them, in falling rank.
	marks  []mark
	failed *failureLog
	// reservingSince is when its first record last asked for its unique key, in Unix nanoseconds, or 0.
	reservingSince int64
	// version changes when offsets are put in front of the unloaded ones, which voids a read of those.
	version     int32
	needsRefill bool
	// asleep means that it is unloaded until a delay ends, or until it is retried.
	asleep bool
	// delays counts how often it has been delayed since a record of it was last settled.
	delays uint8
}

type mark struct {
	offset int64
	rank   uint8
}

// first returns the offset of its first record, which must be its head or unloaded.
func (q *keyQueue) first() int64 {
	if q.head != nil {
		return q.head.Offset
	}
	return q.unloaded.first
}

func (q *keyQueue) rank() uint8 {
	if len(q.marks) == 0 {
		return 0
	}
	return q.marks[0].rank
}

func (s *Scheduler) queueOf(p *part, it *Item) *keyQueue {
	q := p.queues[it.KeyID]
	if q == nil {
		q = &keyQueue{id: it.KeyID, part: p, window: it.Window}
		p.queues[it.KeyID] = q
		s.queues++
		s.used += queueCost
	}
	return q
}

// admit puts a record at the end of its key queue.
func (s *Scheduler) admit(p *part, it *Item) {
	q := s.queueOf(p, it)
	q.window.add(1)
	switch s.raise(q, mark{it.Offset, it.Rank}); {
	case q.head == nil && q.unloaded.n == 0:
		s.account(q, it)
		s.setHead(q, it, true)
	case q.unloaded.n == 0 && s.hasRoom(q):
		s.buffer(q, it)
	default:
		s.changeUnloaded(q, func() { q.unloaded.push(it.Offset) })
	}
	s.advance(q)
}

// raise gives a key queue a rank, up to an offset.
func (s *Scheduler) raise(q *keyQueue, to mark) {
	if to.rank == 0 {
		return
	}
	q.marks = append(slices.DeleteFunc(q.marks, func(m mark) bool { return m.rank <= to.rank }), to)
	head := q.head
	if head == nil || head.phase != ready || head.retry || head.lane.rank >= to.rank {
		return
	}
	for _, list := range []*fifo[*Item]{&head.lane.newHeads, &head.lane.nextHeads} {
		if i := slices.Index(list.items, head); i >= 0 {
			list.items = slices.Delete(list.items, i, i+1)
		}
	}
	from := head.lane
	head.lane = s.laneOf(head)
	from.heads, head.lane.heads = from.heads-1, head.lane.heads+1
	from.bytes, head.lane.bytes = from.bytes-head.size, head.lane.bytes+head.size
	s.makeReady(head, false)
}

// hasRoom reports whether the key queue may buffer one more record.
func (s *Scheduler) hasRoom(q *keyQueue) bool {
	return q.buffered.len() < s.maxBuffered() && s.bufferedBytes < s.Memory/4 && q.failed == nil && s.size() < s.Memory/8*7
}

func (s *Scheduler) account(q *keyQueue, it *Item) {
	it.queue, it.size = q, store.Weight(&it.Record)+itemCost
	s.used += it.size
	s.meanSize += (it.size - s.meanSize) / 8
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

// drops reports whether an item is settled without being sent.
func (s *Scheduler) drops(it *Item) bool {
	// One that has failed on its way to a window may have been written, and must be found there.
	if it.Drop == "" && s.MaxAge > 0 && (!it.hasFailed || it.Window == nil) && it.OlderThan(s.MaxAge, s.now) {
		it.Drop, it.expired = spillway.Filtered, true
	}
	return it.Drop != ""
}

// OlderThan reports whether a record is too old to send. One that has been redriven, or has no timestamp, never is.
func (it *Item) OlderThan(age time.Duration, now time.Time) bool {
	return !it.Redriven && it.Timestamp.UnixMilli() > 0 && now.Sub(it.Timestamp) > age
}

func (it *Item) dropped() store.Outcome { return store.Outcome{State: it.Drop, Expired: it.expired} }

// setHead makes it the key queue's head, unless it must be dropped or held, or is not due.
func (s *Scheduler) setHead(q *keyQueue, it *Item, isNew bool) {
	q.head, q.reservingSince = it, 0
	s.heads++
	if q.failed != nil && s.ranked { // It may name another tenant, now that it has been read again.
		s.count(q.part, q.failed.lane.tenant, -1)
		s.count(q.part, s.tenant(it.Tenant), 1)
	}
	if q.failed != nil && q.failed.unsent && it.Fault == nil { // The fault has passed, and the target is yet to see it.
		s.clearLog(q)
	}
	if it.retry = q.failed != nil; it.retry {
		q.failed.endReload()
		it.hasFailed = q.failed.failures > 0
	}
	it.lane = s.laneOf(it)
	it.lane.bytes += it.size
	switch holder, held := q.part.holders[q.id]; {
	case s.drops(it):
		s.settle(q, it.dropped())
		return
	case held && holder < it.Offset:
		s.settle(q, store.Outcome{State: spillway.Held, Holder: holder})
		return
	case it.Due.After(s.now):
		s.delay(q, it.Due)
		return
	case it.Unique != nil && it.Fault == nil:
		it.phase, q.reservingSince = reserving, s.now.UnixNano()
		s.toReserve.push(it)
	default:
		s.makeReady(it, isNew)
	}
	if !it.retry {
		it.lane.heads++
	}
}

func (s *Scheduler) makeReady(it *Item, isNew bool) {
	switch it.phase = ready; {
	case it.retry:
		it.lane.retries.push(it)
	case isNew:
		it.lane.newHeads.push(it)
	default:
		it.lane.nextHeads.push(it)
	}
	s.lineUp(it.lane)
}

// advance gives a key queue a head if it can, asks for a read if it needs one, and forgets it if it is empty.
func (s *Scheduler) advance(q *keyQueue) {
	for q.head == nil && q.buffered.len() > 0 {
		s.setHead(q, s.popBuffered(q), false)
	}
	switch {
	case q.asleep:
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
	case q.asleep, s.limitReached() && q.failed == nil:
		return 0
	case q.buffered.len() <= s.maxBuffered()/2 && s.hasRoom(q) && q.delays == 0:
		return min(q.unloaded.n, s.maxBuffered()/2)
	case q.head == nil:
		return min(q.unloaded.n, 1)
	}
	return 0
}

// settle records the outcome of a key queue's first record. The caller then advances the queue.
func (s *Scheduler) settle(q *keyQueue, o store.Outcome) {
	o.Ref = q.part.ref(q.first())
	s.outcomes = append(s.outcomes, o)
	s.removeFirst(q)
}

func (s *Scheduler) removeFirst(q *keyQueue) {
	if len(q.marks) > 0 && q.marks[0].offset <= q.first() {
		q.marks = q.marks[1:]
	}
	if s.ranked {
		s.count(q.part, s.tenantOf(q), -1)
	}
	if q.head != nil {
		s.forget(q.head)
	} else {
		s.changeUnloaded(q, func() { q.unloaded.pop() })
		q.version++
	}
	if q.failed != nil {
		s.clearLog(q)
	}
	q.delays = 0
	q.window.add(-1)
}

// tenantOf returns the tenant of a key queue's first record, which must be its head or have a log.
func (s *Scheduler) tenantOf(q *keyQueue) *Tenant {
	if q.head != nil {
		return s.tenant(q.head.Tenant)
	}
	return q.failed.lane.tenant
}

// forget takes an item out of memory. The caller takes it out of any list.
func (s *Scheduler) forget(it *Item) {
	if it.queue.head == it {
		it.queue.head = nil
		it.lane.bytes -= it.size
		s.heads--
	}
	if !it.retry && (it.phase == ready || it.phase == reserving) {
		it.lane.heads--
	}
	it.phase = removed
	s.used -= it.size
}

// unloadAll puts a key queue's head and buffered records back among its unloaded offsets, so that a long wait costs no room for records.
func (s *Scheduler) unloadAll(q *keyQueue) {
	offsets := []int64{q.head.Offset}
	s.forget(q.head)
	for q.buffered.len() > 0 {
		it := s.popBuffered(q)
		offsets = append(offsets, it.Offset)
		s.forget(it)
	}
	s.changeUnloaded(q, func() { q.unloaded.pushFront(offsets) })
	q.buffered = fifo[*Item]{}
	q.version++
}

func (s *Scheduler) delay(q *keyQueue, until time.Time) {
	s.unloadAll(q)
	q.delays = min(q.delays+1, 6)
	s.delayed.add(q, until)
}
