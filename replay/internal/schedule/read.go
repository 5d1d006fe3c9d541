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
	waiting []waitShare
}

// refill is a key queue's share of a read.
type refill struct {
	queue   *keyQueue
	version int32
}

func (s *Scheduler) readBytes() int { return s.Memory / 32 }

func (s *Scheduler) size() int  { return s.used + s.indexSize() }
func (s *Scheduler) full() bool { return s.size()+s.reading*s.readBytes() >= s.Memory }

// indexFull reports whether reading on must wait for records to leave the index. The rest of the memory is for those that are sent.
func (s *Scheduler) indexFull() bool { return s.indexSize() >= s.Memory/8*5 }

// NextRead returns a read that the owner should begin, or nil. It reads ahead
// until want records are ready to be sent, or if ranked until the index is full.
func (s *Scheduler) NextRead(want int) *Read {
	// Whatever else fills the memory, key queues must be refilled, or it would never empty.
	full := s.full()
	if s.want = want; full && s.heads > 0 && !s.limitReached() || len(s.outcomes) >= maxUnsaved {
		return nil
	}
	mayScan := !s.limitReached() && !full && !s.indexFull() && (s.ranked || s.lanes[0].heads+s.reading*s.Batch < want)
	mayAdmit := !s.limitReached() && (!full || s.queues == 0 || len(s.Windows) > 0) && slices.ContainsFunc(s.lanes, s.hungry)
	for range s.parts {
		s.turn = (s.turn + 1) % len(s.parts)
		p := s.parts[s.turn]
		if !p.open || p.reading {
			continue
		}
		canScan := mayScan && p.cursor < p.end && (s.ranked || s.wantsMore(p))
		var r *Read
		// Scans take turns with other reads. But without ranks there is no reason to look past records that can be let in.
		if admits := mayAdmit && len(p.lists) > 0; (p.toRefill.len() > 0 || admits) && (p.scanned || !canScan) || admits && !s.ranked {
			r = s.nextByOffset(p, mayAdmit)
		}
		if r == nil && canScan {
			r = &Read{Range: spillway.Range{From: p.cursor, To: p.end}}
		}
		if r != nil {
			r.Part, r.Bytes, r.part, r.epoch = p.id, s.readBytes(), p, p.epoch
			p.reading, p.scanned = true, r.Offsets == nil
			s.reading++
			return r
		}
	}
	return nil
}

// nextByOffset returns a read of records that have been read before, or nil.
func (s *Scheduler) nextByOffset(p *part, mayAdmit bool) *Read {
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
	if mayAdmit {
		s.addWaiting(p, r)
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
// If it returns an item, that has another key than when it was first read, and the owner must stop.
func (s *Scheduler) EndRead(r *Read, items []*Item, next int64) (changed *Item) {
	p := r.part
	p.reading = false
	s.reading--
	for _, share := range r.waiting {
		share.countReading(-1)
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
		for _, share := range r.queues {
			share.queue.needsRefill = false
			if share.version == share.queue.version {
				s.load(share.queue, items)
			}
			s.advance(share.queue)
		}
		for _, share := range r.waiting {
			changed = cmp.Or(changed, s.admitWaiting(p, share, items))
		}
		p.dropEmptyLists()
	}
	return changed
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
	return s.shelved == 0 && !slices.ContainsFunc(s.parts, func(p *part) bool { return !p.open || p.cursor < p.end || len(p.lists) > 0 })
}
