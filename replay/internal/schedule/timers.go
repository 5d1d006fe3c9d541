package schedule

import (
	"container/heap"
	"slices"
	"time"
)

// Tick tells the time, and lets the key queues that are due go on.
func (s *Scheduler) Tick(now time.Time) {
	s.now = now
	s.ticks++
	for q := s.delayed.due(now); q != nil; q = s.delayed.due(now) {
		q.asleep = false
		s.advance(q)
	}
	s.retry()
	s.correctBacklogs()
	s.lineUpAll()
}

// timers is a heap of key queues that sleep, the first to wake on top.
type timers []timer

type timer struct {
	at    time.Time
	queue *keyQueue
}

func (h *timers) add(q *keyQueue, at time.Time) {
	q.asleep = true
	heap.Push(h, timer{at, q})
}

// due takes out a queue whose time has come, or returns nil.
func (h *timers) due(now time.Time) *keyQueue {
	if len(*h) == 0 || (*h)[0].at.After(now) {
		return nil
	}
	return heap.Pop(h).(timer).queue
}

func (h *timers) dropPart(p *part) {
	*h = slices.DeleteFunc(*h, func(t timer) bool { return t.queue.part == p })
	heap.Init(h)
}

func (h timers) Len() int           { return len(h) }
func (h timers) Less(i, j int) bool { return h[i].at.Before(h[j].at) }
func (h timers) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *timers) Push(t any)        { *h = append(*h, t.(timer)) }

func (h *timers) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = timer{}, (*h)[:last]
	return t
}
