// Package sourcetest is the conformance suite that every [source.Log] passes.
//
// It assumes no more than the interface promises: offsets rise, but need not
// start at zero or follow each other.
package sourcetest

import (
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

// Harness is how the suite sets a broker up. Each function returns once its
// effect can be read, and fails the test otherwise.
type Harness struct {
	// Open returns a new connection, which it closes when the test ends.
	Open func(t *testing.T) source.Log
	// Topic creates a topic that no other test uses.
	Topic func(t *testing.T, partitions int) string
	// Produce appends records to a partition. Their identity is ignored.
	Produce func(t *testing.T, p spillway.Partition, records ...spillway.Record)
	// LargestValue is the size, in bytes, of a value that the broker can just take.
	LargestValue int

	// The rest declares what the broker can do. A test that needs an ability runs
	// wherever it is declared, and is not part of the suite elsewhere.

	// AnyBytes means that keys and headers may be null, empty, repeated or not text.
	AnyBytes bool
	// Timestamps means that a record keeps the time that its producer gave it.
	Timestamps bool
	// Expire removes the records before an offset, as retention does.
	Expire func(t *testing.T, p spillway.Partition, before int64)
	// Recreate deletes a topic and creates it again, with one partition.
	Recreate func(t *testing.T, topic string)
	// Begin writes records in a transaction of their own, and returns what ends it.
	Begin func(t *testing.T, p spillway.Partition, records ...spillway.Record) (end func(commit bool))
	// Join makes a consumer of the topic the group's member, and returns what
	// makes it leave. The consumer commits nothing.
	Join func(t *testing.T, group, topic string) (leave func())
}

// Run runs the suite.
func Run(t *testing.T, h Harness) {
	for _, test := range []struct {
		name    string
		applies bool
		run     func(suite)
	}{
		{"partitions", true, testPartitions},
		{"unknown topic", true, testUnknownTopic},
		{"every range", true, testEveryRange},
		{"large backlog", true, testLargeBacklog},
		{"large record", true, testLargeRecord},
		{"concurrent fetches", true, testConcurrentFetches},
		{"stopped fetch", true, testStoppedFetch},
		{"unknown group", true, testUnknownGroup},
		{"commit", true, testCommit},
		{"exact bytes", h.AnyBytes, testExactBytes},
		{"offsets at a time", h.Timestamps, testOffsetsAt},
		{"expired records", h.Expire != nil, testExpired},
		{"recreated topic", h.Recreate != nil, testRecreated},
		{"transactions", h.Begin != nil, testTransactions},
		{"live member", h.Join != nil, testLiveMember},
	} {
		if test.applies {
			t.Run(test.name, func(t *testing.T) { test.run(suite{t, h, h.Open(t)}) })
		}
	}
}

// suite is one test's connection and tools.
type suite struct {
	*testing.T
	h   Harness
	log source.Log
}

// filled returns the one partition of a new topic that holds the records.
func (s suite) filled(records ...spillway.Record) source.Partition {
	s.Helper()
	p := spillway.Partition{Topic: s.h.Topic(s.T, 1)}
	if len(records) > 0 {
		s.h.Produce(s.T, p, records...)
	}
	return Extent(s.T, s.log, p)
}
