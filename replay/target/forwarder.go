package target

import (
	"context"
	"errors"

	"github.com/spillway/spillway/source"
)

// Router is a Target that chooses a record's topic by the topic that it came from.
type Router interface {
	Target
	// Topic returns the topic that gets the records of a source topic.
	Topic(from string) string
	// CheckTopic is [Checker.Check] for one topic that Topic has returned.
	CheckTopic(ctx context.Context, topic string) error
}

// Forwarder is a Target whose topics a consumer group reads. A record that it has written is
// [spillway.Forwarded], and is delivered only once that group has committed past it.
type Forwarder interface {
	Router
	Group() string
	// Log returns the cluster that has the topics and the group. The Forwarder closes it.
	Log(ctx context.Context) (source.Log, error)
	// PartitionOf returns the partition, of so many, that the cluster's usual producers choose for a key.
	PartitionOf(key []byte, partitions int) int
	// NewWriterID has the cluster give out an identity, which one [Writer] after another then takes.
	NewWriterID(ctx context.Context) (int64, error)
	// Writer returns a writer with that identity. Once it has written to a partition, the cluster refuses earlier epochs there.
	Writer(id int64, epoch int16) Writer
}

// Writer writes each delivery to the partition in its To.
type Writer interface {
	// Append returns an offset for each delivery, and an error for each or nil. It takes one record of a key
	// at a time. A delivery that failed though it was written is not written twice when it, or
	// one with the same ID and idempotency key, is given again.
	Append(ctx context.Context, batch []*Delivery) (offsets []int64, errs []error)
}

// ErrFenced is in the chain of the error of a [Writer] that can write no more. One of a later epoch may.
var ErrFenced = errors.New("the broker takes no more from this writer")
