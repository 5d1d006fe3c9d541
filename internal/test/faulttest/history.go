// Package faulttest judges what Spillway did under faults. Its tests run the
// built binary on real servers, and write down a [History]; [Check] holds that
// against the guarantees.
//
// The checker imports nothing of Spillway's, so it cannot share a mistake with it.
package faulttest

import (
	"cmp"
	"fmt"
	"time"
)

// ID names a record of the one topic. A queue is partition 0, where the
// producer and the store each number the messages in their own way.
type ID struct {
	Partition int32
	Offset    int64
}

func (id ID) String() string { return fmt.Sprintf("%d:%d", id.Partition, id.Offset) }

func (id ID) compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Partition, other.Partition), cmp.Compare(id.Offset, other.Offset))
}

// Offsets holds a place in each partition.
type Offsets map[int32]int64

func (o Offsets) past(id ID) bool { return id.Offset < o[id.Partition] }

// Record is what the producer wrote. An empty Key stands for none, and no two records have one Value.
type Record struct{ Key, Value string }

// Consumption is the application's handling of a record.
type Consumption struct {
	ID
	At time.Time
	// Committed means that the broker confirmed a commit past it.
	Committed bool
}

// Call is a delivery that the target applied.
type Call struct {
	// ID is the one that Spillway sent.
	ID
	Record
	IdempotencyKey string
	// Process numbers the replay or relay that made it, from 1.
	Process int
	At      time.Time
	// Cut means that the target dropped the connection in place of an answer.
	Cut bool
}

// Effect is the kind of repeat that a fault can excuse.
type Effect int

// The effects of a fault.
const (
	// NoRepeats excuses nothing.
	NoRepeats Effect = iota
	// ReplayHalted excuses what one killed or frozen replay had not saved.
	ReplayHalted
	// StoreAway excuses what any replay had not saved, since its lease may run out.
	StoreAway
)

// Fault is something that was done to a process or a server.
type Fault struct {
	Kind   string
	Effect Effect
	// Process is the replay that was halted.
	Process int
	// The fault surely held from Began to HeldUntil, and was surely gone at Over.
	// A kill never ends, so both are zero.
	Began, HeldUntil, Over time.Time
	// Batches is how many batches of a queue it may have had staged twice.
	Batches int
}

func (f Fault) during(r Run) bool {
	return f.Began.Before(r.Ended) && cmp.Or(f.Over, f.Began).After(r.Began)
}

// Command is what a process was asked to do.
type Command string

// The commands that a history can hold.
const (
	Drain    Command = "drain"
	Replay   Command = "replay"
	Canary   Command = "replay --limit"
	Relay    Command = "relay"
	HandBack Command = "relay --hand-back"
	Undo     Command = "undo"
	Recover  Command = "recover"
)

// MovesGroup reports whether the command changes anything at the broker.
func (c Command) MovesGroup() bool { return c != Replay && c != Canary }

// Run is a process that has ended.
type Run struct {
	Process      int
	Command      Command
	Began, Ended time.Time
	// Exit is -1 if it was killed.
	Exit int
	// Output is its standard output.
	Output string
	// Backlog is how far the producer had surely got when it began.
	Backlog Offsets
	// Group is where the broker had the group at some time from Ended to Seen,
	// if the command moves it. For a queue it counts the messages that are gone.
	Group Offsets
	Seen  time.Time
	// Starts counts the runs of its start command, of which the last was at Started.
	Starts  int
	Started time.Time
}

// Doubt is a time in which a claim may have been open because of a fault. What
// the application consumes then may be replayed as well.
type Doubt struct{ From, To time.Time }

// Ledger is what the status command prints.
type Ledger struct {
	Staged int64
	States map[string]int64
	Lost   []struct{ Partition, From, To int64 }
}

// History is all that was seen from outside. Consumed, Calls and Faults are in order of time, and Runs in order of Began.
type History struct {
	Produced map[ID]Record
	Consumed []Consumption
	Calls    []Call
	Faults   []Fault
	// Stalls are faults that nobody planned: a running process fell silent for most of a lease.
	Stalls []Fault
	Doubts []Doubt
	Runs   []Run
	// Batch is the most messages that a drain takes from a queue at once. It is 0 for a log.
	Batch int
	// InOrder means that the application ran only with nothing pending, or after a hand-back.
	InOrder bool
	// Workers is how many calls each replay may have in flight.
	Workers int
	// Ledger and Rows, the state of each staged record, are read at the end.
	Ledger Ledger
	Rows   map[ID]string
	// Prunes means that the rows of delivered records may be gone.
	Prunes bool
	// Packing is nil for a spill of rows.
	Packing *Packing
	// Recovery is nil unless the runs are of [Recover].
	Recovery *Recovery
}
