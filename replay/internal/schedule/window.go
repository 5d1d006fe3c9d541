package schedule

import (
	"math"
	"slices"

	"github.com/samber/lo"
)

// Window limits the records that are forwarded to one partition of the target. Those
// that do not fit wait in order, so that a full window holds up no other. A nil Window has no limit.
type Window struct {
	// Room is how many more may be forwarded. The owner sets it, and each that is forwarded lowers it.
	Room int
	// admitted are in key queues, reading on their way there, and waiting kept out, by rank.
	admitted, reading int
	waiting           [Ranks]int
}

// Full reports whether the window lets no more records in.
func (w *Window) Full() bool { return w.free() <= 0 }

// Backlog returns how many records are known to be bound for the partition.
func (w *Window) Backlog() int { return w.admitted + lo.Sum(w.waiting[:]) }

func (w *Window) free() int {
	if w == nil {
		return math.MaxInt
	}
	return w.Room - w.admitted - w.reading
}

// add counts records that enter or leave its key queues.
func (w *Window) add(n int) {
	if w != nil {
		w.admitted += n
	}
}

// opens reports whether a window lets in records of a rank. Its room is kept for the highest that waits, but for the others' turn.
func (s *Scheduler) opens(w *Window, rank uint8) bool {
	return w == nil || !w.Full() && (s.ticks%lowTurn == 0 || !slices.ContainsFunc(w.waiting[rank+1:s.topRank+1], func(n int) bool { return n > 0 }))
}

// wantsMore reports whether reading on in the partition could find a record that may be sent.
func (s *Scheduler) wantsMore(p *part) bool {
	return len(s.Windows) == 0 || slices.ContainsFunc(s.Windows, func(w *Window) bool { return !w.Full() && p.waiting[waitFor{s.lanes[0], w}] == nil })
}
