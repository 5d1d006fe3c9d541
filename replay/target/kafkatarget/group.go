package kafkatarget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/avast/retry-go/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
)

// groupBatchSize is larger than batchSize, since a writer makes one call at a time.
const groupBatchSize = 5000

// Group is [Topics] that a consumer group reads. A replay to it counts a record as delivered once that group has committed past it.
type Group struct {
	*Topics
	name string

	opening sync.Mutex
	log     *kafka.Source
}

var _ target.Forwarder = (*Group)(nil)

// NewGroup returns a target for a topic, or a pattern as [NewTopics] takes it, and the group that reads there. It connects on first use.
func NewGroup(conn kafka.Connection, pattern, group string) (*Group, error) {
	if group == "" {
		return nil, errors.New("no consumer group is named")
	}
	topics, err := NewTopics(conn, pattern)
	if err != nil {
		return nil, err
	}
	return &Group{Topics: topics, name: group}, nil
}

// Group returns the group's name.
func (g *Group) Group() string { return g.name }

// BatchSize is how many records a call should hold.
func (g *Group) BatchSize() int { return groupBatchSize }

// Deliver refuses: only a replay that follows the group's commits may write here, or it would take written for handled.
func (g *Group) Deliver(context.Context, *target.Delivery) error {
	return spillway.Misconfigured.Wrap(fmt.Errorf("the target for group %s takes records only as a replay's target.Forwarder: give it to replay or relay as it is", text.Safe(g.name)))
}

// DeliverBatch refuses, as Deliver does.
func (g *Group) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	return slices.Repeat([]error{g.Deliver(ctx, nil)}, len(batch))
}

// Log returns the cluster that has the topics and the group.
func (g *Group) Log(ctx context.Context) (_ source.Log, err error) {
	g.opening.Lock()
	defer g.opening.Unlock()
	if g.log == nil {
		if g.log, err = kafka.Open(ctx, kafka.Config{Connection: g.conn}); err != nil {
			return nil, err
		}
	}
	return g.log, nil
}

// CheckTopic also fails if this user may not write and read the topic, or if it may be compacted.
func (g *Group) CheckTopic(ctx context.Context, topic string) error {
	if err := g.Topics.CheckTopic(ctx, topic); err != nil {
		return err
	}
	t, _ := g.named(topic) // The check has found it.
	var missing []error    // All at once, since each costs a request to whoever grants them.
	switch l := t.limits(ctx, 0); {
	case l.unknown != nil && g.Timestamps != TimestampUnchecked:
		missing = append(missing, fmt.Errorf("whether topic %s is compacted cannot be told, and its consumers could then commit past records that they never got: %w. If you know that it keeps every record, add --timestamp unchecked", topic, l.unknown))
	case l.compacted:
		return spillway.Misconfigured.Wrap(fmt.Errorf("topic %s is compacted, so its consumers could commit past records that they never got. Set its %s to delete, or choose another topic", topic, cleanupPolicy))
	}
	_, described, err := t.describe(ctx)
	if err != nil || described.AuthorizedOperations < 0 { // An old broker does not say, and the first write will.
		return errors.Join(append(missing, err)...)
	}
	for right, name := range map[kmsg.ACLOperation]string{kmsg.ACLOperationWrite: "Write", kmsg.ACLOperationRead: "Read"} {
		if described.AuthorizedOperations&(1<<right) == 0 {
			missing = append(missing, spillway.Misconfigured.Wrap(t.settings.MissingRight(name, "topic", topic)))
		}
	}
	return errors.Join(missing...)
}

// PartitionOf returns the partition that the Java producer would choose.
func (g *Group) PartitionOf(key []byte, partitions int) int {
	return javaPartitioner.Partition(&kgo.Record{Key: key}, partitions)
}

// javaPartitioner keeps no state for a record with a key.
var javaPartitioner = kgo.StickyKeyPartitioner(nil).ForTopic("")

// NewWriterID returns a new producer ID. It is an idempotent producer's, which takes no right and no topic for transactions.
func (g *Group) NewWriterID(ctx context.Context) (int64, error) {
	client, err := kafkaconn.Settings(g.conn).Reader()
	if err != nil {
		return 0, err
	}
	defer client.Close()
	id, err := retry.DoWithData(func() (int64, error) {
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, client)
		if err != nil {
			return 0, err
		}
		return resp.ProducerID, kerr.ErrorForCode(resp.ErrorCode)
	}, retry.Context(ctx), retry.RetryIf(kerr.IsRetriable), retry.Attempts(7), retry.LastErrorOnly(true))
	if err != nil {
		return 0, fmt.Errorf("cannot get a producer ID from %s, without which a replaced process could not be kept from writing: %w. Check that the cluster allows idempotent producers", kafkaconn.Settings(g.conn).Address(), err)
	}
	return id, nil
}

// Writer returns an idempotent producer with that ID and epoch.
func (g *Group) Writer(id int64, epoch int16) target.Writer {
	return &writer{group: g, id: id, epoch: epoch, sequences: map[spillway.Partition]*sequence{}, landed: map[identity]int64{}}
}

// Preview returns the records as they would be written.
func (g *Group) Preview(ctx context.Context, batch []*target.Delivery) (string, error) {
	return g.preview(ctx, batch, g.name)
}

// Close closes the connections.
func (g *Group) Close() error {
	g.opening.Lock()
	defer g.opening.Unlock()
	if g.log != nil {
		_ = g.log.Close() // It never fails.
	}
	return g.Topics.Close()
}
