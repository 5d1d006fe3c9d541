// Package source says what a broker must offer to be drained. Each broker is
// one adapter in a package below this one.
//
// Brokers come in two families. A [Log] can be read without consuming, and a
// claim moves a group's position. A [Queue] is claimed by acknowledging each
// message once it is staged.
//
// Every method is safe for concurrent use, and rides out brief faults (a moved
// leader, a cut connection) by itself.
package source

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway"
)

// ErrUnavailable is in the chain of an error that may pass by itself, such as a
// broker that is restarting. The call can be made again.
var ErrUnavailable = errors.New("the broker is unavailable")

// ErrThrottled is in the chain of the error of a read that was waiting for the broker's quota when it ended.
var ErrThrottled = errors.New("the broker's quota limits reading")

// ErrGroupActive is in the chain of the error of a commit that the broker
// refused because the group has members.
var ErrGroupActive = errors.New("the group has live members")

// Source is a connection to a broker: a [Log] or a [Queue].
type Source interface {
	// Address returns the broker's address, without secrets.
	Address() string
	// Topics returns the names of the topics, or queues, that the caller may see.
	Topics(ctx context.Context) ([]string, error)
	Close() error
}

// Log is a broker whose records have offsets, and can be read without being consumed.
type Log interface {
	Source
	// Partitions returns every partition of the topics as it stands now, in
	// order. For an unknown topic it returns an *UnknownTopicError, and creates nothing.
	Partitions(ctx context.Context, topics []string) ([]Partition, error)
	// OffsetsAt returns, for each partition of the topics, the offset of the first
	// record at or after t, or the partition's End where there is none.
	OffsetsAt(ctx context.Context, topics []string, t time.Time) (map[spillway.Partition]int64, error)
	// Fetch makes one trip to the broker for the start of want, which must not
	// reach past the partition's End, and passes what came to emit, in pieces of
	// a few megabytes, in order. It emits at least one batch, or fails. The first
	// batch starts at want.From, each other starts where the last ended, and none
	// reaches past want.To. The records are the caller's to keep.
	Fetch(ctx context.Context, p Partition, want spillway.Range, emit func(Batch) error) error
	// Groups returns the names of the groups that the caller may see.
	Groups(ctx context.Context) ([]string, error)
	// Group returns a group's members and offsets. An unknown group is no error.
	Group(ctx context.Context, name string) (Group, error)
	// Commit moves the group to the offsets without joining it. After any error,
	// some or all of the offsets may have been moved all the same. A refusal that
	// follows a try without an answer has both ErrGroupActive and ErrUnavailable in its chain.
	Commit(ctx context.Context, group string, offsets map[spillway.Partition]int64) error
}

// Queue is a broker that forgets a message once it is acknowledged.
type Queue interface {
	Source
	// Waiting returns how many messages wait in the queue, as nearly as the broker knows.
	Waiting(ctx context.Context, topic string) (int64, error)
	// Receive takes up to limit messages, in the queue's order, and returns none
	// if the queue is empty. The store numbers them: their Offset is ignored. The
	// broker delivers them again unless acknowledge is called and succeeds.
	Receive(ctx context.Context, topic string, limit int) (records []spillway.Record, acknowledge func(context.Context) error, err error)
}

// Partition is the extent of one partition of a log.
type Partition struct {
	spillway.Partition
	// TopicID changes when a topic is deleted and created again. It is empty
	// where the broker has no such thing.
	TopicID string
	// Start is the first offset that the broker still has.
	Start int64
	// End is the offset up to which records can be read: the last stable offset.
	End int64
	// Written is the offset up to which records have been written. It is past End
	// while a transaction is open.
	Written int64
}

// Batch is all the records in a range of offsets. Offsets that hold no record
// (markers, aborted transactions, compacted records) leave it short, or empty.
type Batch struct {
	spillway.Range
	Records []spillway.Record
	// Lost means that the range expired before it was read. It has no records.
	Lost bool
	// Epoch is that of the leader that wrote the range's last offset, where an [EpochLog] knows it.
	Epoch *int32
}

// Group is a consumer group.
type Group struct {
	Name string
	// Exists is false where the broker knows neither members nor offsets of the group.
	Exists bool
	// State is the broker's own word, such as Stable or Empty.
	State string
	// Rebalancing means that its partitions are changing hands.
	Rebalancing bool
	Members     []Member
	// Offsets holds the next offset that the group will consume, for each partition that has one.
	Offsets map[spillway.Partition]int64
	// Commits holds the same offsets with all that an [EpochLog] keeps beside them.
	Commits map[spillway.Partition]Commit
	// ByHand means that a consumer committed the offsets though none has ever
	// joined the group: one that assigns its partitions by hand, and may be running.
	// It also stands for a consumer that the broker does not list. The broker
	// cannot tell a claim's commit from such a consumer's.
	ByHand bool
	// OffsetRetention is how long the broker keeps the offsets of a group
	// without members; zero if it would not say.
	OffsetRetention time.Duration
	// Expiry is from when it counts that time.
	Expiry Expiry
}

// Member is a live member of a group.
type Member struct {
	ID       string `json:"id"`
	ClientID string `json:"client_id"`
	Host     string `json:"host"`
	// InstanceID is set for a static member, which stays in the group after its
	// process has stopped, until its session times out.
	InstanceID string               `json:"instance_id,omitempty"`
	Assigned   []spillway.Partition `json:"assigned,omitempty"`
}

// UnknownTopicError is the error for a topic that the broker does not have.
type UnknownTopicError struct{ Topic string }

func (e *UnknownTopicError) Error() string { return "the broker has no topic " + e.Topic }
