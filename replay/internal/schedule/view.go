package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store"
)

// Stuck is a record that keeps failing.
type Stuck struct {
	store.Ref
	Failures int
	Since    time.Time
	Last     store.Attempt
}

// Failing returns how many records have failed and are not yet settled.
func (s *Scheduler) Failing() int {
	return len(s.failing) + lo.SumBy(s.parts, func(p *part) int { return p.shelved[shelvedFailed] })
}

// Stuck returns up to n of the records that have failed more than once, those that began to first.
func (s *Scheduler) Stuck(n int) (stuck []Stuck) {
	for q := range s.failing {
		if log := q.failed; log.failures > 1 {
			one := Stuck{q.part.ref(q.first()), int(log.failures), log.history[0].stored().At, log.history[len(log.history)-1].stored()}
			at, _ := slices.BinarySearchFunc(stuck, one, func(a, b Stuck) int {
				return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Offset, b.Offset))
			})
			if at < n {
				stuck = slices.Insert(stuck, at, one)
				stuck = stuck[:min(len(stuck), n)]
			}
		}
	}
	return stuck
}

// Longest returns the head of the key queue with the most records behind it, and how
// many those are, if all that is pending has been read. Its cost grows with the
// number of key queues, which is small when workers stand idle for want of keys.
func (s *Scheduler) Longest() (head *Item, behind int) {
	if !s.allRead() {
		return nil, 0
	}
	for _, p := range s.parts {
		for _, q := range p.queues {
			if n := q.buffered.len() + q.unloaded.n; q.head != nil && n > behind {
				head, behind = q.head, n
			}
		}
	}
	return head, behind
}

// Delayed returns how many key queues wait for a delay or for a unique key, and when the first goes on.
func (s *Scheduler) Delayed() (queues int, next time.Time) {
	if len(s.delayed) == 0 {
		return 0, time.Time{}
	}
	return len(s.delayed), s.delayed[0].at
}

// BlockedByUniqueKeys reports whether all that is left waits for unique keys, and has been
// refused them since the owner last saved: so records outside the scheduler reserve them.
func (s *Scheduler) BlockedByUniqueKeys(saved time.Time) bool {
	return s.queues > 0 && s.queues == len(s.delayed) && len(s.outcomes) == 0 && s.allRead() &&
		!slices.ContainsFunc(s.delayed, func(t timer) bool {
			return t.queue.reservingSince == 0 || !time.Unix(0, t.queue.reservingSince).After(saved)
		})
}

// HasFailed reports whether an earlier call with the item has failed. It may be asked while the item is in flight.
func (it *Item) HasFailed() bool { return it.hasFailed }

// Room returns how many more records of a size the memory has room for.
func (s *Scheduler) Room(size int) int {
	return max(0, s.Memory-s.size()) / (size + itemCost + queueCost)
}

// ReadAhead reports whether all that is pending has been read once; and if not, whether the index is too full to read on.
func (s *Scheduler) ReadAhead() (all, stopped bool) {
	all = !slices.ContainsFunc(s.parts, func(p *part) bool { return !p.open || p.cursor < p.end })
	return all, !all && s.indexFull()
}

// Refused reports whether a tenant that is not down has records ready for their first call, and has been refused one.
func (s *Scheduler) Refused() bool {
	return len(s.tenants) > 1 && !s.limitReached() && slices.ContainsFunc(s.lanes, func(l *lane) bool {
		return !l.listed && !s.down(l.tenant) && l.newHeads.len()+l.nextHeads.len() > 0
	})
}
