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

// ID names a record of the one topic.
type ID struct {
	Partition int32
	Offset    int64
}

func (id ID) String() string { return fmt.Sprintf("%d:%d", id.Partition, id.Offset) }

func (id ID) compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Partition, other.Partition), cmp.Compare(id.Offset, other.Offset))
}

// Record is what the producer wrote. An empty Key stands for none.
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
	ID
	Record
	IdempotencyKey string
	// Process numbers the replay that made it, from 1.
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

// Fault is one that hit a live process with work left.
type Fault struct {
	Kind   string
	Effect Effect
	// Process is the replay that was halted.
	Process int
	// The fault surely held from Began to Lifted, and was surely gone at Over.
	// A kill is never lifted, so both are zero.
	Began, Lifted, Over time.Time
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

// History is all that was seen from outside. Consumed, Calls and Faults are in order of time.
type History struct {
	Produced map[ID]Record
	Consumed []Consumption
	Calls    []Call
	Faults   []Fault
	Doubts   []Doubt
	// Workers is how many calls each replay may have in flight.
	Workers int
	// Ledger and Rows, the state of each staged record, are read at the end.
	Ledger Ledger
	Rows   map[ID]string
}
