package schedule

import (
	"slices"

	"github.com/samber/lo"
)

// Window limits the records that are forwarded to one partition of the target. Those that do not
// fit wait in order as offsets, at about a byte each, so that a full window holds up no other.
type Window struct {
	// Room is how many more may be forwarded. The owner sets it, and each that is forwarded lowers it.
	Room int
	// admitted are in key queues, reading on their way there, and waiting kept out.
	admitted, reading, waiting int
}

// Full reports whether the window lets no more records in.
func (w *Window) Full() bool { return w.free() <= 0 }

// Backlog returns how many records are known to be bound for the partition.
func (w *Window) Backlog() int { return w.admitted + w.waiting }

func (w *Window) free() int { return w.Room - w.admitted - w.reading }

// add counts records that enter or leave its key queues. A nil Window has no limit.
func (w *Window) add(n int) {
	if w != nil {
		w.admitted += n
	}
}

// windowShare is a window's share of a read.
type windowShare struct {
	window *Window
	n      int
}

// offer takes the next pending record of a partition, or has it wait for its window.
func (s *Scheduler) offer(p *part, it *Item) {
	w := it.Window
	if w == nil || it.Drop != "" || !w.Full() && p.waiting[w] == nil {
		s.admit(p, it)
		return
	}
	if p.waiting[w] == nil {
		p.waiting[w] = &offsetList{}
	}
	s.changeWaiting(p, w, func(list *offsetList) { list.push(it.Offset) })
}

func (s *Scheduler) changeWaiting(p *part, w *Window, change func(*offsetList)) {
	list := p.waiting[w]
	s.used, w.waiting = s.used-list.size(), w.waiting-list.n
	if change(list); list.n == 0 {
		delete(p.waiting, w)
		return
	}
	s.used, w.waiting = s.used+list.size(), w.waiting+list.n
}

// wantsMore reports whether reading on in the partition could find a record that may be sent.
func (s *Scheduler) wantsMore(p *part) bool {
	return len(s.Windows) == 0 || slices.ContainsFunc(s.Windows, func(w *Window) bool { return !w.Full() && p.waiting[w] == nil })
}

// nextWaiting returns a read of waiting records whose windows have room again, or nil.
func (s *Scheduler) nextWaiting(p *part) *Read {
	if len(p.waiting) == 0 {
		return nil
	}
	open := lo.Filter(s.Windows, func(w *Window, _ int) bool { return !w.Full() && p.waiting[w] != nil })
	if len(open) == 0 {
		return nil
	}
	r := &Read{}
	for _, w := range open {
		n := min(w.free(), p.waiting[w].n, max(1, s.Batch/len(open)))
		w.reading += n
		r.Offsets, r.windows = p.waiting[w].peek(r.Offsets, n), append(r.windows, windowShare{w, n})
	}
	slices.Sort(r.Offsets)
	return r
}

// admitWaiting admits those of a share's records that were read.
func (s *Scheduler) admitWaiting(p *part, share windowShare, items []*Item) {
	for range share.n {
		it := itemAt(items, p.waiting[share.window].first)
		if it == nil {
			return
		}
		s.changeWaiting(p, share.window, func(list *offsetList) { list.pop() })
		s.admit(p, it)
	}
}
