package kafkatarget

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/kafka"
)

// TopicVariable, in the pattern of [NewTopics] or [NewGroup], stands for the topic that a record came from.
const TopicVariable = "{topic}"

// topicSet holds a Target for each topic of one cluster that has been asked for.
type topicSet struct {
	conn   kafka.Connection
	mu     sync.Mutex
	topics map[string]*Target
}

func (s *topicSet) get(topic string, timestamps Timestamps) (*Target, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[topic] == nil {
		t, err := New(s.conn, topic)
		if err != nil {
			return nil, err
		}
		t.Timestamps, s.topics = timestamps, lo.Assign(s.topics, map[string]*Target{topic: t})
	}
	return s.topics[topic], nil
}

func (s *topicSet) all() []*Target {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lo.Values(s.topics)
}

// Check fails unless the cluster can be reached. It writes nothing.
func (s *topicSet) Check(ctx context.Context) error {
	_, err := kafkaconn.Settings(s.conn).Probe(ctx)
	return err
}

// Warnings returns those of each topic that has been used so far.
func (s *topicSet) Warnings() []string {
	return lo.FlatMap(s.all(), func(t *Target, _ int) []string { return t.Warnings() })
}

// Close closes the connections.
func (s *topicSet) Close() error {
	return errors.Join(lo.Map(s.all(), func(t *Target, _ int) error { return t.Close() })...)
}

// byTarget calls send with the indexes of the deliveries of each target that find returns, and gathers an error, or nil, for each delivery.
func byTarget(batch []*target.Delivery, find func(*target.Delivery) (*Target, error), send func(t *Target, indexes []int) []error) []error {
	errs, shares := make([]error, len(batch)), map[*Target][]int{}
	for i, d := range batch {
		if t, err := find(d); err != nil {
			errs[i] = err
		} else {
			shares[t] = append(shares[t], i)
		}
	}
	for t, indexes := range shares {
		for i, err := range send(t, indexes) {
			errs[indexes[i]] = err
		}
	}
	return errs
}

func pick(batch []*target.Delivery, indexes []int) []*target.Delivery {
	return lo.Map(indexes, func(i, _ int) *target.Delivery { return batch[i] })
}

// Topics writes the records of each source topic to a topic whose name it makes from a pattern.
type Topics struct {
	// Timestamps may be set before the first use.
	Timestamps Timestamps

	topicSet
	pattern string
}

var (
	_ target.Batcher          = (*Topics)(nil)
	_ target.Previewer        = (*Topics)(nil)
	_ target.Router           = (*Topics)(nil)
	_ target.TimestampChecker = (*Topics)(nil)
)

// NewTopics returns a target for a pattern such as "{topic}-recovered". It connects on first use.
func NewTopics(conn kafka.Connection, pattern string) (*Topics, error) {
	t := &Topics{topicSet: topicSet{conn: conn}, pattern: pattern}
	if _, err := New(conn, t.Topic("topic")); err != nil {
		return nil, err
	}
	return t, nil
}

// Topic returns the topic that gets the records of a source topic.
func (t *Topics) Topic(from string) string { return strings.ReplaceAll(t.pattern, TopicVariable, from) }

func (t *Topics) named(topic string) (*Target, error) {
	to, err := t.get(topic, t.Timestamps)
	return to, spillway.Misconfigured.Wrap(err)
}

func (t *Topics) targetFor(d *target.Delivery) (*Target, error) {
	if d.To != nil {
		return t.named(d.To.Topic)
	}
	return t.named(t.Topic(d.Topic))
}

// CheckTopic fails unless the cluster has the topic. It writes nothing.
func (t *Topics) CheckTopic(ctx context.Context, topic string) error {
	to, err := t.named(topic)
	if err != nil {
		return err
	}
	return to.Check(ctx)
}

// SafeTimestamps returns the span that all the topics allow which have been checked or used.
func (t *Topics) SafeTimestamps(ctx context.Context) (from, to time.Time, err error) {
	for _, one := range t.all() {
		first, last, err := one.SafeTimestamps(ctx)
		if err != nil {
			return from, to, err
		}
		if from = lo.Latest(from, first); to.IsZero() || !last.IsZero() && last.Before(to) {
			to = last
		}
	}
	return from, to, nil
}

// CheckTimestamp is [Target.CheckTimestamp] for the record's topic.
func (t *Topics) CheckTimestamp(ctx context.Context, d *target.Delivery) error {
	to, err := t.targetFor(d)
	if err != nil {
		return err
	}
	return to.CheckTimestamp(ctx, d)
}

// BatchSize is how many records a call should hold.
func (t *Topics) BatchSize() int { return batchSize }

// Deliver returns nil once every in-sync replica has the record.
func (t *Topics) Deliver(ctx context.Context, d *target.Delivery) error {
	return t.DeliverBatch(ctx, []*target.Delivery{d})[0]
}

// DeliverBatch returns an error, or nil, for each delivery.
func (t *Topics) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	return byTarget(batch, t.targetFor, func(to *Target, indexes []int) []error { return to.DeliverBatch(ctx, pick(batch, indexes)) })
}

// Preview returns the records as they would be written.
func (t *Topics) Preview(ctx context.Context, batch []*target.Delivery) (string, error) {
	return t.preview(ctx, batch, "")
}

func (t *Topics) preview(ctx context.Context, batch []*target.Delivery, group string) (string, error) {
	shown, err := lo.MapErr(batch, func(d *target.Delivery, _ int) (string, error) {
		to, err := t.targetFor(d)
		if err != nil {
			return "", err
		}
		return to.preview(ctx, []*target.Delivery{d}, group)
	})
	return strings.Join(shown, "\n"), err
}
