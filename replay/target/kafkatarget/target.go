// Package kafkatarget delivers records to a Kafka topic, with acks=all.
//
// A record keeps its key, value, headers and timestamp, and a key lands in the
// partition that the Java producer would choose. The topic is never created.
// A record that the topic would soon delete for its age is not written: see [Timestamps].
// A write whose answer is lost is repeated, so consumers that must see a record
// once go by [HeaderIdempotencyKey].
package kafkatarget

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
	"github.com/spillway/spillway/source/kafka"
)

// The headers that follow a record's own, and replace any of these names. A
// delivery with no Topic has no ID, and one with no IdempotencyKey no key.
const (
	HeaderID             = envelope.HeaderID
	HeaderIdempotencyKey = envelope.HeaderIdempotencyKey
)

const (
	batchSize = 1000
	// maxRequests bounds connections too, since kafka-go opens one for each request in flight.
	maxRequests = 16
)

// Target writes to one topic.
type Target struct {
	// Timestamps may be set before the first use.
	Timestamps Timestamps

	settings kafkaconn.Settings
	producer producer
	topic    string
	requests *semaphore.Weighted // counts the requests in flight

	mutex      chan struct{} // holds a token while the fields below are in use
	connection *connection
	closed     bool

	describing sync.Mutex // held while the topic's limits are read
	lastLimits atomic.Pointer[limits]
	warnings   sync.Map
	sizes      sizeWatch
}

var (
	_ target.Batcher          = (*Target)(nil)
	_ target.Checker          = (*Target)(nil)
	_ target.Previewer        = (*Target)(nil)
	_ target.TimestampChecker = (*Target)(nil)
	_ target.Warner           = (*Target)(nil)
)

var topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

// New returns a target for the topic. It connects on first use.
func New(conn kafka.Connection, topic string) (*Target, error) {
	if len(conn.Brokers) == 0 {
		return nil, errors.New("no Kafka broker is named: give one as host:port")
	}
	if !topicName.MatchString(topic) || topic == "." || topic == ".." {
		return nil, fmt.Errorf(`"%s" is not a topic's name: Kafka allows 1 to 249 letters, digits, dots, hyphens and underscores`, text.Clip(text.Safe(topic), 80))
	}
	producer, err := newProducer(conn)
	if err != nil {
		return nil, err
	}
	return &Target{
		producer: producer,
		settings: kafkaconn.Settings(conn),
		topic:    topic,
		requests: semaphore.NewWeighted(maxRequests),
		mutex:    make(chan struct{}, 1),
	}, nil
}

// Check fails unless the cluster can be reached and has the topic. It writes nothing.
func (t *Target) Check(ctx context.Context) error {
	_, err := t.route(ctx)
	return err
}

// BatchSize is how many records a call should hold. DeliverBatch takes any number.
func (t *Target) BatchSize() int { return batchSize }

// Deliver returns nil once every in-sync replica has the record.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	return shape.Only(t.DeliverBatch(ctx, []*target.Delivery{d}))
}

// DeliverBatch returns an error for each delivery, or nil if all succeeded. A
// record that Kafka rejects fails alone. The records of one partition are
// written in the order given, and a zero Timestamp stands for now. If one is
// too old for the topic, none is written.
func (t *Target) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	return t.deliver(ctx, &call{given: batch}, nil)
}

// deliver makes a call. It takes, unless wanted is nil, the partition for each record if it has no key.
func (t *Target) deliver(ctx context.Context, c *call, wanted []int32) []error {
	batch := c.given
	if len(batch) == 0 {
		return nil
	}
	c.target, c.batch, c.errs = t, t.stamped(batch), make([]error, len(batch))
	var err error
	if c.route, err = t.route(ctx); err != nil {
		return slices.Repeat([]error{err}, len(batch))
	}
	if errs := t.checkAges(ctx, batch); errs != nil {
		return errs
	}

	var requests sync.WaitGroup
	for _, queues := range c.byLane(wanted) {
		requests.Go(func() { c.send(ctx, queues) })
	}
	requests.Wait()
	return shape.Results(c.errs)
}

// lane is the partitions of one leader that share a request.
type lane struct{ leader, number int32 }

// writerLanes is how many requests a writer has in flight to each leader. Its calls come one at a time, so with
// one request nothing would be compressed while the broker works.
const writerLanes = 4

// byLane sorts the records into a queue for each partition, and the queues by their lane.
func (c *call) byLane(wanted []int32) map[lane][]*queue {
	// Records without a key share one partition for the call, as with Java's sticky partitioner.
	keyless := c.route.partitions
	if len(c.route.withLeader) > 0 {
		keyless = c.route.withLeader
	}
	sticky := keyless[rand.IntN(len(keyless))]

	queues := map[int]*queue{}
	lanes := map[lane][]*queue{}
	for i, d := range c.batch {
		partition := sticky
		if d.To != nil {
			partition = int(d.To.Number)
		} else if wanted != nil && wanted[i] >= 0 && int(wanted[i]) < len(c.route.partitions) {
			partition = int(wanted[i])
		} else if d.Key != nil { // an empty key is hashed like any other
			partition = c.route.partitionOf(d.Key)
		}
		q := queues[partition]
		if q == nil {
			q = &queue{partition: int32(partition)}
			queues[partition] = q
			l := lane{leader: c.route.leader(q.partition)}
			if c.writer != nil {
				q.sequence, l.number = c.writer.sequence(*d.To), q.partition%writerLanes
			}
			lanes[l] = append(lanes[l], q)
		}
		q.add(i, d, c.target.producer.chunk)
	}
	return lanes
}

// Close closes the connections. Calls in flight finish; later ones fail.
func (t *Target) Close() error {
	t.mutex <- struct{}{}
	defer func() { <-t.mutex }()
	t.closed = true
	t.disconnect()
	return nil
}
