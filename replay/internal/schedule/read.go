package schedule

import (
	"cmp"
	"slices"

	"github.com/spillway/spillway"
)

// maxUnsaved stops reads that settle records faster than the store can save them.
const maxUnsaved = 100_000

// Read asks for records of one partition: those at Offsets, if there are any,
// and otherwise the first pending ones in Range.
type Read struct {
	Part    int64
	Offsets []int64
	spillway.Range
	// Bytes is about the most that the answer should hold.
	Bytes int

	part    *part
	epoch   int
	queues  []refill
	windows []windowShare
}

// refill is a key queue's share of a read.
type refill struct {
	queue   *keyQueue
	version int
}

func (s *Scheduler) readBytes() int { return s.Memory / 32 }

func (s *Scheduler) full() bool { return s.used+s.reading*s.readBytes() >= s.Memory }

// NextRead returns a read that the owner should begin, or nil. It reads ahead
// until want records are ready to be sent.
func (s *Scheduler) NextRead(want int) *Read {
	// Whatever else fills the memory, key queues must be refilled, or it would never empty.
	full := s.full()
	if full && s.heads > 0 || len(s.outcomes) >= maxUnsaved {
		return nil
	}
	mayAdmit := !s.limitReached() && s.newHeads.len()+s.nextHeads.len()+s.reserving+s.reading*s.Batch < want
	for range s.parts {
		s.turn = (s.turn + 1) % len(s.parts)
		p := s.parts[s.turn]
		if !p.open || p.reading {
			continue
		}
		canScan := mayAdmit && !full && p.cursor < p.end && s.wantsMore(p)
		var r *Read
		if p.toRefill.len() > 0 && (p.scanned || !canScan) {
			r = s.nextRefill(p)
		}
		if r == nil && mayAdmit {
			r = s.nextWaiting(p)
		}
		if r == nil && canScan {
			r = &Read{Range: spillway.Range{From: p.cursor, To: p.end}}
		}
		if r != nil {
			r.Part, r.Bytes, r.part, r.epoch = p.id, s.readBytes(), p, p.epoch
			p.reading, p.scanned = true, r.queues == nil
			s.reading++
			return r
		}
	}
	return nil
}

func (s *Scheduler) nextRefill(p *part) *Read {
	r := &Read{}
	for p.toRefill.len() > 0 && len(r.Offsets) < s.Batch {
		q := p.toRefill.pop()
		n := min(s.refillSize(q), s.Batch-len(r.Offsets))
		q.needsRefill = n > 0
		if q.needsRefill {
			r.Offsets = q.unloaded.peek(r.Offsets, n)
			r.queues = append(r.queues, refill{q, q.version})
		}
	}
	if r.Offsets == nil {
		return nil
	}
	slices.Sort(r.Offsets)
	return r
}

// Reading returns how many reads are in progress.
func (s *Scheduler) Reading() int { return s.reading }

// EndRead ends a read with its items, in order. For a range, next is the offset
// below which no other record is pending. For offsets, the items may be only the first few.
func (s *Scheduler) EndRead(r *Read, items []*Item, next int64) {
	p := r.part
	p.reading = false
	s.reading--
	for _, share := range r.windows {
		share.window.reading -= share.n
	}
	switch {
	case r.epoch != p.epoch:
	case r.Offsets == nil:
		for _, it := range items {
			if !p.skip[it.Offset] {
				s.offer(p, it)
			}
		}
		p.cursor = next
	default:
		for _, share := range r.windows {
			s.admitWaiting(p, share, items)
		}
		for _, share := range r.queues {
			share.queue.needsRefill = false
			if share.version == share.queue.version {
				s.load(share.queue, items)
			}
			s.advance(share.queue)
		}
	}
}

// load moves a key queue's first unloaded records into memory, as far as they were read and there is room.
func (s *Scheduler) load(q *keyQueue, items []*Item) {
	for q.unloaded.n > 0 && (s.hasRoom(q) || q.head == nil && q.buffered.len() == 0) {
		it := itemAt(items, q.unloaded.first)
		if it == nil {
			return
		}
		s.changeUnloaded(q, func() { q.unloaded.pop() })
		s.buffer(q, it)
	}
}

// itemAt returns the item with an offset, or nil.
func itemAt(items []*Item, offset int64) *Item {
	if i, found := slices.BinarySearchFunc(items, offset, func(it *Item, offset int64) int { return cmp.Compare(it.Offset, offset) }); found {
		return items[i]
	}
	return nil
}

func (s *Scheduler) allRead() bool {
	return !slices.ContainsFunc(s.parts, func(p *part) bool { return !p.open || p.cursor < p.end || len(p.waiting) > 0 })
}
