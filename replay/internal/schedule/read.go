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

	part  *part
	epoch int
	lanes []fed
}

// fed is a lane's share of a read.
type fed struct {
	lane    *lane
	version int
}

func (s *Scheduler) readBytes() int { return s.Memory / 32 }

func (s *Scheduler) full() bool { return s.used+s.reading*s.readBytes() >= s.Memory }

// NextRead returns a read that the owner should begin, or nil. It reads ahead
// until want records are ready to be sent.
func (s *Scheduler) NextRead(want int) *Read {
	// Whatever else fills the memory, lanes must be fed, or it would never empty.
	full := s.full()
	if full && s.heads > 0 || len(s.outcomes) >= maxUnsaved {
		return nil
	}
	mayScan := !full && !s.limitReached() && s.fresh.len()+s.promoted.len()+s.bidding+s.reading*s.Batch < want
	for range s.parts {
		s.turn = (s.turn + 1) % len(s.parts)
		p := s.parts[s.turn]
		if !p.open || p.reading {
			continue
		}
		canScan := mayScan && p.cursor < p.end
		var r *Read
		if p.hungry.len() > 0 && (p.scanned || !canScan) {
			r = s.refill(p)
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

func (s *Scheduler) refill(p *part) *Read {
	r := &Read{}
	for p.hungry.len() > 0 && len(r.Offsets) < s.Batch {
		l := p.hungry.pop()
		n := min(s.appetite(l), s.Batch-len(r.Offsets))
		l.hungry = n > 0
		if l.hungry {
			r.Offsets = l.parked.peek(r.Offsets, n)
			r.lanes = append(r.lanes, fed{l, l.version})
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

// Answer ends a read with its items, in order. For a range, next is the offset
// below which no other record is pending. For offsets, the items may be only the first few.
func (s *Scheduler) Answer(r *Read, items []*Item, next int64) {
	p := r.part
	p.reading = false
	s.reading--
	switch {
	case r.epoch != p.epoch:
	case r.Offsets == nil:
		for _, it := range items {
			if !p.skip[it.Offset] {
				s.admit(p, it)
			}
		}
		p.cursor = next
	default:
		for _, f := range r.lanes {
			f.lane.hungry = false
			if f.version == f.lane.version {
				s.feed(f.lane, items)
			}
			s.advance(f.lane)
		}
	}
}

// feed moves a lane's first parked records into memory, as far as they were read and there is room.
func (s *Scheduler) feed(l *lane, items []*Item) {
	for l.parked.n > 0 && (s.hasRoom(l) || l.head == nil && l.queue.len() == 0) {
		i, found := slices.BinarySearchFunc(items, l.parked.first, func(it *Item, offset int64) int { return cmp.Compare(it.Offset, offset) })
		if !found {
			return
		}
		s.changeParked(l, func() { l.parked.pop() })
		s.follow(l, items[i])
	}
}

func (s *Scheduler) allRead() bool {
	return !slices.ContainsFunc(s.parts, func(p *part) bool { return !p.open || p.cursor < p.end })
}
