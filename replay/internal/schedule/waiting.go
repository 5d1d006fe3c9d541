package schedule

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
)

// waitFor is what a record needs room in, to be let into its key queue.
type waitFor struct {
	lane   *lane
	window *Window
}

// waitList has the offsets of a partition's records that wait for the same room.
// It may still have some that have been taken along, and that [Scheduler.waits] no longer holds.
type waitList struct {
	waitFor
	offsetList
}

// waitShare is a wait list's share of a read: its first n offsets.
type waitShare struct {
	list *waitList
	n    int
}

// indexSize returns the memory that records take which are known only by their offsets and keys.
func (s *Scheduler) indexSize() int {
	return s.listBytes + s.waits.size() + s.links.size() + s.shelved*dueCost
}

// stillWaits reports whether an offset in a wait list has not been taken along, as none is unless ranked.
func (s *Scheduler) stillWaits(p *part, offset int64) bool {
	return !s.ranked || s.waits.Has(p.ref(offset))
}

// chained reports whether a record that waits is kept in its key's chain too. Otherwise all of its key's are in one wait list.
func (s *Scheduler) chained(it *Item) bool { return s.ranked && it.KeyID != KeylessID(it.Offset) }

// offer takes the next pending record of a partition, and lets it in or has it wait.
func (s *Scheduler) offer(p *part, it *Item) {
	if s.drops(it) {
		o := it.dropped()
		o.Ref = p.ref(it.Offset)
		s.outcomes = append(s.outcomes, o)
		return
	}
	to := waitFor{s.lane(it.Tenant, it.Rank), it.Window}
	s.count(p, to.lane.tenant, 1)
	if p.chains.byKey[it.KeyID].shelf != unshelved {
		p.chains.push(it.KeyID, it.Offset)
		return
	}
	list := p.waiting[to]
	if it.Pinned || list == nil && (!s.ranked || s.room(to.lane) > 0) && s.opens(to.window, it.Rank) && s.takeAlong(p, it) {
		s.admit(p, it)
		return
	}
	if list == nil {
		list = &waitList{waitFor: to}
		p.waiting[to], p.lists = list, append(p.lists, list)
	}
	s.changeWaiting(list, func() { list.push(it.Offset) })
	if s.ranked {
		s.waits.Add(p.ref(it.Offset))
	}
	if s.chained(it) {
		p.chains.push(it.KeyID, it.Offset)
	}
}

// takeAlong lets in the earlier records of an item's key, at its rank. It reports whether their window has room for all of them and the item.
func (s *Scheduler) takeAlong(p *part, it *Item) bool {
	var q *keyQueue
	for !it.Window.Full() {
		offset, found := p.chains.first(it.KeyID)
		if !found || offset >= it.Offset {
			return true
		}
		q = s.queueOf(p, it)
		s.unchain(q, offset)
	}
	if q != nil {
		s.raise(q, mark{it.Offset, it.Rank})
		s.advance(q)
	}
	return false
}

// unchain moves the first offset of a key's chain to the end of its queue.
func (s *Scheduler) unchain(q *keyQueue, offset int64) {
	q.part.chains.pop(q.id)
	s.waits.remove(q.part.ref(offset))
	s.changeUnloaded(q, func() { q.unloaded.push(offset) })
	q.window.add(1)
}

func (s *Scheduler) changeWaiting(list *waitList, change func()) {
	n, size := list.n, list.size()
	change()
	s.listBytes += list.size() - size
	list.lane.waiting += list.n - n
	if list.window != nil {
		list.window.waiting[list.lane.rank] += list.n - n
	}
}

func (s *Scheduler) popWaiting(p *part, list *waitList) {
	s.changeWaiting(list, func() { s.waits.remove(p.ref(list.pop())) })
}

func (p *part) dropEmptyLists() {
	p.lists = slices.DeleteFunc(p.lists, func(list *waitList) bool {
		if list.n == 0 {
			delete(p.waiting, list.waitFor)
		}
		return list.n == 0
	})
}

// hungry reports whether a lane has records that wait, and room for enough of them to be worth a read.
func (s *Scheduler) hungry(l *lane) bool {
	return l.waiting > l.reading && s.room(l) >= min(s.Batch, (s.quota(l)+1)/2)
}

// addWaiting adds to a read the waiting records that there is room for.
func (s *Scheduler) addWaiting(p *part, r *Read) {
	open := lo.Filter(p.lists, func(list *waitList, _ int) bool { return s.hungry(list.lane) && s.opens(list.window, list.lane.rank) })
	if len(open) == 0 {
		return
	}
	first := s.random(len(open))
	open = slices.Concat(open[first:], open[:first])
	if s.ticks%lowTurn != 0 {
		slices.SortStableFunc(open, func(a, b *waitList) int { return cmp.Compare(b.lane.rank, a.lane.rank) })
	}
	for _, list := range open[:min(len(open), s.Batch)] {
		for list.n > 0 && !s.stillWaits(p, list.first) {
			s.popWaiting(p, list)
		}
		share, rest := waitShare{list: list}, list.offsetList
		for want := min(s.room(list.lane), list.window.free(), max(1, s.Batch/len(open))); want > 0 && rest.n > 0; share.n++ {
			if offset := rest.pop(); s.stillWaits(p, offset) {
				r.Offsets, want = append(r.Offsets, offset), want-1
			}
		}
		if share.n > 0 {
			share.countReading(1)
			r.waiting = append(r.waiting, share)
		}
	}
	p.dropEmptyLists()
}

func (share waitShare) countReading(sign int) {
	share.list.lane.reading += sign * share.n
	if w := share.list.window; w != nil {
		w.reading += sign * share.n
	}
}

// admitWaiting lets in those of a share's records that were read. It returns one whose key is not what it was, or nil.
func (s *Scheduler) admitWaiting(p *part, share waitShare, items []*Item) (changed *Item) {
	list := share.list
	for range share.n {
		it := itemAt(items, list.first)
		switch {
		case !s.stillWaits(p, list.first):
		case it == nil:
			return nil
		case s.ranked && it.Pinned:
			return it
		case p.chains.byKey[it.KeyID].shelf != unshelved: // It stays in its chain, and comes with the rest.
		default:
			it.Rank = list.lane.rank
			if !s.takeAlong(p, it) {
				return nil
			}
			if s.chained(it) {
				if first, found := p.chains.first(it.KeyID); !found || first != it.Offset {
					return it
				}
				p.chains.pop(it.KeyID)
			}
			s.admit(p, it)
		}
		s.popWaiting(p, list)
	}
	return nil
}
