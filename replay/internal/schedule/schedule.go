// Package schedule decides which record a replay sends next, and what becomes of
// it. It is a plain state machine: it does no I/O, reads no clock and starts no
// goroutine, and its owner must call it from one goroutine at a time.
//
// The unsettled records of one key form a key queue. Only its head can be sent,
// so a slow or failing record stops its own key and no other. Records behind a
// head are buffered in memory while there is room. Otherwise they are unloaded:
// only their offsets are kept, and a refill reads them again when their turn nears.
package schedule

import (
	"context"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
)

// What things cost in memory, beside a record's own bytes.
const (
	itemCost  = 320
	queueCost = 192
	// retryCost is mostly the stack of the goroutine that times a retry.
	retryCost = 5 << 10
)

// Config is what a Scheduler keeps to.
type Config struct {
	// Memory is the bytes that records and key queues may take.
	Memory int
	// Batch is the most records in one read.
	Batch int
	// Attempts is how many failed calls may be blamed on a record.
	Attempts int
	// MaxStreak and MaxDead are the dead-letter budgets, and Limit the most records to send. 0 is no limit.
	MaxStreak, MaxDead, Limit int64
	// Hold makes a dead letter hold the later records of its key.
	Hold bool
	// Continuous is for a replay to which records keep coming. It never stops for a budget, and never blames a record without evidence.
	Continuous bool
	// Windows are all that items may name.
	Windows []*Window
	// OnBackoff is called each time an item has failed: the owner must call [Scheduler.EndBackoff] after a backoff.
	OnBackoff func(*Item)
	// OnRemove is called when an item that has ever failed is settled or dropped.
	OnRemove func(*Item)
}

// Item is a pending record. Its owner fills in the exported fields.
type Item struct {
	target.Delivery
	// KeyID is the same for records that must keep their order. See [HashedKeyID] and [KeylessID].
	KeyID uint64
	// Due, if set, is the earliest time to send it.
	Due time.Time
	// Drop, if set, is the state that it takes at once, without being sent.
	Drop spillway.State
	// Fault, if set, is why it cannot be sent. When its turn comes, the owner reports that as the call's error.
	Fault error
	// Again, if set, makes the item afresh, since its Fault may pass. See [Scheduler.Replace].
	Again func(context.Context) (*Item, error)
	// Unique, if set, must be reserved before it is sent.
	Unique *store.Unique
	// Window, if set, is that of the partition that it is forwarded to. All items of a key have the same.
	Window *Window
	// At is the offset that it was written at there. The owner sets it before [Scheduler.Done].
	At int64

	queue *keyQueue
	size  int
	phase phase
	// withdrawn means that it must not be sent again, since it is no longer this replay's to deliver.
	withdrawn bool
	failed    *failureLog
}

func (it *Item) ref() store.Ref { return store.Ref{Part: it.queue.part.id, Offset: it.Offset} }

type phase uint8

const (
	behindHead phase = iota
	reserving        // Its unique key is being reserved.
	ready
	inFlight
	backingOff // It has failed, and waits to be retried.
	removed
)

// HashedKeyID returns the key ID for the hash of a key.
func HashedKeyID(hash uint64) uint64 { return hash >> 1 }

// KeylessID returns a key ID that no other record of the partition has, for a record that keeps no order.
func KeylessID(offset int64) uint64 { return uint64(offset) | 1<<63 }

// Scheduler holds the records that a replay is working on.
type Scheduler struct {
	Config
	now   time.Time
	parts []*part
	turn  int // The index in parts of the next to read.

	// The ready lists: heads of new queues, heads that have moved up, and heads to retry.
	// They are apart so that none of the three kinds can starve another.
	newHeads, nextHeads, retries fifo[*Item]
	picks                        uint
	toReserve                    fifo[*Item]
	delayed                      delayHeap
	failing                      map[*Item]struct{}

	used, bufferedBytes int
	queues, heads       int
	reserving, reading  int
	firstCalls          int // Items in flight that have not failed before.
	started             int64
	outcomes            []store.Outcome
	// sentDead are the records that were sent and died, which a redrive must not count as started again.
	sentDead Set

	blame
}

// New returns a Scheduler without partitions.
func New(c Config) *Scheduler {
	return &Scheduler{Config: c, failing: map[*Item]struct{}{}}
}

// Outcomes returns what has been settled since the last call, in order. The
// owner must save them before it calls [Scheduler.Reset] or [Scheduler.SetDead].
func (s *Scheduler) Outcomes() []store.Outcome {
	outcomes := s.outcomes
	s.outcomes = make([]store.Outcome, 0, len(outcomes)+len(outcomes)/8)
	return outcomes
}

// Unsaved returns how many outcomes wait to be taken.
func (s *Scheduler) Unsaved() int { return len(s.outcomes) }

// Idle reports whether all that is pending in the open partitions has been settled.
func (s *Scheduler) Idle() bool { return s.queues == 0 && s.allRead() }

// fifo is a first-in, first-out list.
type fifo[T any] struct {
	items []T
}

func (q *fifo[T]) len() int { return len(q.items) }
func (q *fifo[T]) push(v T) { q.items = append(q.items, v) }

func (q *fifo[T]) pop() T {
	var zero T
	v := q.items[0]
	q.items[0] = zero
	if len(q.items) == 1 {
		q.items = q.items[:0] // Keeps the room, for a list that mostly holds one.
	} else {
		q.items = q.items[1:]
	}
	return v
}
