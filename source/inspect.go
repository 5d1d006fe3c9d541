package source

import (
	"context"
	"time"

	"github.com/spillway/spillway"
)

// The interfaces of this file are optional. Each lets lag, plan and diagnose say
// more of a broker, and without it they say what they could not measure. Only
// [Grower] changes anything.

// Peeker is a [Log] that reads a little of many partitions in a few trips.
type Peeker interface {
	// Peek returns, for each partition of want, up to limit records from the start of
	// its range. A batch covers only the offsets that were looked at, so an empty one
	// proves that they hold no record. A partition that could not be read is left out.
	// With an error it still returns what it has.
	Peek(ctx context.Context, want map[spillway.Partition]spillway.Range, limit int) (map[spillway.Partition]Batch, error)
}

// Cluster is a source that has one name, whichever of its addresses was given.
type Cluster interface {
	// ClusterID is empty where the broker gives none.
	ClusterID(ctx context.Context) (string, error)
}

// Retainer is a source that says when it deletes records.
type Retainer interface {
	// Retention returns the limits of those of the topics for which the broker will say.
	Retention(ctx context.Context, topics []string) (map[string]Retention, error)
}

// Retention is when a topic's records are deleted, consumed or not. A negative value is no limit.
type Retention struct {
	Time time.Duration
	// Bytes is the limit of each partition.
	Bytes int64
	// Stored is the size of each partition, where there is a limit and the broker will say.
	Stored map[int32]int64
	// Tiered means that older records are in remote storage. Bytes counts them too, and Stored is then an estimate.
	Tiered bool
}

// Counter is a source that counts a backlog itself. It suits a [Queue], and a [Log] whose
// offsets do not count its records, or that knows what is delivered and not yet acknowledged.
type Counter interface {
	// Backlog returns the group's counts for each partition of the topics. A queue is partition 0, and has no group.
	Backlog(ctx context.Context, group string, topics []string) (map[spillway.Partition]Backlog, error)
}

// Backlog is a broker's own count. What the broker does not know is nil.
type Backlog struct {
	// Ready messages wait for a consumer.
	Ready int64
	// AtLeast means that Ready was counted by reading, which stopped before the end.
	AtLeast bool
	// Estimated means that the counts may be too high or too low, so that a drain which takes another number proves no loss.
	Estimated bool
	// InFlight messages are delivered and not acknowledged; Delayed ones are not due yet.
	InFlight, Delayed *int64
	Consumers         *int
	// Produced and Consumed are running totals from any start. Rates come from their growth.
	Produced, Consumed *int64
	// Oldest is when the oldest waiting message was sent, or zero.
	Oldest time.Time
}

// Inspector is a source with facts and findings of its own, such as replicas that are behind, or a prefetch that is too small.
type Inspector interface {
	Inspect(ctx context.Context, group string, topics []string) (Inspection, error)
}

// Inspection is what an [Inspector] saw. Its texts are safe for a terminal.
type Inspection struct {
	Facts    []Fact
	Findings []Finding
}

// Fact is something that a broker says in its own terms, such as prefetch: 250.
type Fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Finding is a cause of lag that only this kind of broker has.
type Finding struct {
	Cause, Evidence, Next, Command string
	// Stops means that it keeps records from being consumed at all.
	Stops bool
}

// Adviser is a source that knows the commands of its broker's own tools.
type Adviser interface {
	// RetentionCommand returns a line for a shell that sets a topic's limits. A zero in to stays as it is.
	RetentionCommand(topic string, to Retention) string
}

// Transactor is a [Log] that says who holds a transaction open.
type Transactor interface {
	// OpenTransaction returns the oldest transaction that is open in p, or nil.
	OpenTransaction(ctx context.Context, p spillway.Partition) (*Transaction, error)
}

// Transaction is an open transaction. What the broker would not say is zero.
type Transaction struct {
	// Producer names its owner, safe for a terminal.
	Producer string
	Started  time.Time
	// Timeout is how long after its start the broker aborts it.
	Timeout time.Duration
	// Command is a line for a shell that shows more of it.
	Command string
}

// Grower is a [Log] whose topics can be given more partitions.
type Grower interface {
	// Grow raises the topic's partitions to count.
	Grow(ctx context.Context, topic string, count int) error
	// Partitioners returns the ways in which the broker's usual producers place keys, the commonest first.
	Partitioners() []Partitioner
}

// Partitioner is how some producers choose a key's partition.
type Partitioner struct {
	Name  string
	Place func(key []byte, partitions int) int
}
