// Package schedule decides which record a replay sends next, and what becomes of
// it. It is a plain state machine: it does no I/O, reads no clock and starts no
// goroutine, and its owner must call it from one goroutine at a time.
//
// The unsettled records of one key form a key queue. Only its head can be sent,
// so a slow or failing record stops its own key and no other. Records behind a
// head are buffered in memory while there is room. Otherwise they are unloaded:
// only their offsets are kept, and a refill reads them again when their turn nears.
// A key that has failed is unloaded whole, until it is retried.
//
// Heads are sent from lanes, one for each tenant and rank. A record that its lane or its window has no room
// for waits outside its key queue, as an offset. A ranked scheduler reads ahead as far as the memory allows, and also
// keeps such offsets in a chain for each key, so that a record which is let in can take its key's earlier ones along.
package schedule

import (
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
)

// What things cost in memory, beside a record's own bytes.
const (
	itemCost  = 352
	queueCost = 192
	// failureCost is a log, with a short history and its timer.
	failureCost = 224
	causeCost   = 64
	dueCost     = 16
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
	// Fallback means that another target takes the records while the breaker is open.
	Fallback bool
	// Backoff returns how long a key waits at least after so many failures, the first of them so long ago.
	Backoff func(failures int, failingFor time.Duration) time.Duration
	// MaxAge, if positive, filters a record whose timestamp is older when its turn comes.
	MaxAge time.Duration
	// RetriesDead means that dead letters are redriven on a schedule. Many will then fail in a row, which says nothing of the target.
	RetriesDead bool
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
	// Unique, if set, must be reserved before it is sent.
	Unique *store.Unique
	// Window, if set, is that of the partition that it is forwarded to. All items of a key have the same.
	Window *Window
	// At is the offset that it was written at there. The owner sets it before [Scheduler.Done].
	At int64
	// Tenant is empty for none. Rank is below [Ranks], and holds for the key's earlier records too.
	Tenant string
	Rank   uint8
	// Pinned means that its KeyID stands in for one that could not be read. It has a Fault, and is not read again.
	Pinned bool
	// Redriven means that it has been a dead letter.
	Redriven bool

	phase phase
	// withdrawn means that it must not be sent again, since it is no longer this replay's to deliver.
	withdrawn bool
	expired   bool // Its Drop is for MaxAge.
	// retry means that its key queue has a log, and hasFailed that this holds a failure.
	retry, hasFailed bool
	queue            *keyQueue
	lane             *lane
	size             int
}

type phase uint8

const (
	behindHead phase = iota
	reserving        // Its unique key is being reserved.
	ready
	inFlight
	removed
)

// HashedKeyID returns the key ID for the hash of a key.
func HashedKeyID(hash uint64) uint64 { return hash >> 1 }

// KeylessID returns a key ID that no other record of the partition has, for a record that keeps no order.
func KeylessID(offset int64) uint64 { return uint64(offset) | 1<<63 }

// Scheduler holds the records that a replay is working on.
type Scheduler struct {
	Config
	// Down, which the owner sets, means that the breaker of the whole target is open.
	Down bool

	now, retried time.Time
	parts        []*part
	turn         int // The index in parts of the next to read.
	// ticks and picks count turns, and lots is the state of random.
	ticks, picks uint
	lots         uint64

	ranked  bool
	tenants []*Tenant
	named   map[string]*Tenant
	shared  [sharedTenants]*Tenant
	lanes   []*lane
	// line has, for each rank up to topRank, the lanes that wait for a call.
	line    [Ranks]fifo[*lane]
	topRank uint8
	// working counts the lanes with work, and workingUp those of them that are not down. They share want ready heads.
	working, workingUp, want int

	// waits has, if ranked, the records that are in wait lists. Those take listBytes.
	waits              Set
	links              links
	listBytes, shelved int

	toReserve         fifo[*Item]
	delayed, backoffs timers
	// failing has the key queues whose logs hold a failure, and logs counts all that have one.
	failing     map[*keyQueue]struct{}
	logs        int
	lastCause   *cause
	lastMessage string

	used, bufferedBytes, meanSize int
	queues, heads, reading        int
	firstCalls                    int // Items in flight that have not failed before.
	started                       int64
	outcomes, taken               []store.Outcome
	// sent has records that were sent and have no log, being dead or shelved. They must not count as started again.
	sent Set

	blame
}

// New returns a Scheduler without partitions.
func New(c Config) *Scheduler {
	s := &Scheduler{Config: c, failing: map[*keyQueue]struct{}{}, meanSize: itemCost}
	s.SetRanked(false, true)
	return s
}

// random returns a number below n, from a sequence that is the same in every run.
func (s *Scheduler) random(n int) int {
	s.lots = s.lots*6364136223846793005 + 1442695040888963407
	return int(s.lots >> 33 % uint64(n))
}

// Outcomes returns what has been settled since the last call, in order. The
// owner must save them before it calls [Scheduler.Reset] or [Scheduler.SetDead].
// They are valid until the next call, which uses their room again.
func (s *Scheduler) Outcomes() []store.Outcome {
	if clear(s.taken); cap(s.taken) > 8*len(s.outcomes) {
		s.taken = nil
	}
	s.taken, s.outcomes = s.outcomes, slices.Grow(s.taken[:0], len(s.outcomes))
	return s.taken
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

// bringForward swaps the item at i with the first.
func (q *fifo[T]) bringForward(i int) { q.items[0], q.items[i] = q.items[i], q.items[0] }

func (q *fifo[T]) deleteFunc(gone func(T) bool) { q.items = slices.DeleteFunc(q.items, gone) }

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
