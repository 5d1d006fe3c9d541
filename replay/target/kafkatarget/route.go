package kafkatarget

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/text"
)

const (
	metadataTimeout = 6 * time.Second
	// minConnectionAge keeps a lasting fault of one partition from causing a storm of new connections.
	minConnectionAge = time.Second
)

// connection is a transport whose seed has proved to be a broker: kafka-go would take
// another server's answer for a huge message. Its view of the cluster is a few
// seconds old and cannot be refreshed on demand, so after a fault it is replaced.
type connection struct {
	transport *kafkago.Transport
	seed      net.Addr
	made      time.Time
	faulty    atomic.Bool
	replaced  atomic.Bool
}

func (t *Target) newConnection(seed string, topics []string) *connection {
	c := &connection{transport: t.settings.Writer(), seed: kafkago.TCP(seed), made: time.Now()}
	c.transport.MetadataTopics = topics
	return c
}

func (c *connection) roundTrip(ctx context.Context, timeout time.Duration, req kafkago.Request) (kafkago.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	resp, err := c.transport.RoundTrip(ctx, c.seed, req)
	if c.replaced.Load() { // a closed transport opens again when it is used
		c.transport.CloseIdleConnections()
	}
	return resp, err
}

func (c *connection) close() {
	c.replaced.Store(true)
	c.transport.CloseIdleConnections()
}

// describe answers from the transport's own view; nil means all topics.
func (c *connection) describe(ctx context.Context, topics []string) ([]metadata.ResponseTopic, error) {
	resp, err := c.roundTrip(ctx, metadataTimeout, &metadata.Request{TopicNames: topics})
	if err != nil {
		return nil, err
	}
	return resp.(*metadata.Response).Topics, nil
}

func (t *Target) disconnect() {
	if t.connection != nil {
		t.connection.close()
		t.connection = nil
	}
}

// connect returns the connection, and makes a new one if there is none or it has failed.
func (t *Target) connect(ctx context.Context) (*connection, error) {
	select {
	case t.mutex <- struct{}{}:
		defer func() { <-t.mutex }()
	case <-ctx.Done():
		return nil, t.failure(ctx.Err())
	}
	if t.closed {
		return nil, spillway.Misconfigured.Wrap(fmt.Errorf("cannot write to topic %s: the target is closed", t.topic))
	}
	if t.connection != nil && (!t.connection.faulty.Load() || time.Since(t.connection.made) < minConnectionAge) {
		return t.connection, nil
	}
	t.disconnect()
	seed, err := t.settings.Probe(ctx)
	if kafkaconn.Refused(err) {
		return nil, spillway.Misconfigured.Wrap(err)
	} else if err != nil {
		return nil, spillway.Unavailable.Wrap(err)
	}
	t.connection = t.newConnection(seed, []string{t.topic})
	return t.connection, nil
}

// route is the way to each of the topic's partitions.
type route struct {
	*connection
	partitions []int   // 0, 1, 2, ...
	withLeader []int   // those that have a leader
	leaders    []int32 // by partition; -1 for none
}

// leader also returns -1 for a partition that this view of the cluster lacks.
func (r route) leader(partition int32) int32 {
	if int(partition) >= len(r.leaders) {
		return -1
	}
	return r.leaders[partition]
}

func (r route) partitionOf(key []byte) int {
	return kafkago.Murmur2Balancer{}.Balance(kafkago.Message{Key: key}, r.partitions...)
}

func (t *Target) route(ctx context.Context) (route, error) {
	c, err := t.connect(ctx)
	if err != nil {
		return route{}, err
	}
	topics, err := c.describe(ctx, []string{t.topic})
	if err == nil {
		err = t.usable(ctx, c, topics[0])
	}
	if err != nil {
		c.faulty.Store(true)
		return route{}, t.failure(err)
	}
	r := route{connection: c}
	for i, p := range topics[0].Partitions { // kafka-go has sorted them
		r.partitions, r.leaders = append(r.partitions, i), append(r.leaders, p.LeaderID)
		if p.LeaderID >= 0 {
			r.withLeader = append(r.withLeader, i)
		}
	}
	return r, nil
}

func (t *Target) usable(ctx context.Context, c *connection, topic metadata.ResponseTopic) error {
	switch code := kafkago.Error(topic.ErrorCode); {
	case code == kafkago.UnknownTopicOrPartition:
		return t.unknownTopic(ctx, c.seed.String())
	case code != 0:
		return code
	case topic.IsInternal:
		return spillway.Misconfigured.Wrap(fmt.Errorf("topic %s is Kafka's own, and takes no records from clients: choose another", t.topic))
	case len(topic.Partitions) == 0:
		return errors.New("it has no partitions yet")
	}
	return nil
}

func (t *Target) unknownTopic(ctx context.Context, seed string) error {
	all := t.newConnection(seed, nil)
	defer all.close()
	topics, _ := all.describe(ctx, nil) // without the list there is only no hint
	var names []string
	for _, topic := range topics {
		if topic.Name == t.topic { // created a moment ago
			return spillway.Unavailable.Wrap(fmt.Errorf("topic %s is not yet known to every broker", t.topic))
		}
		if !topic.IsInternal {
			names = append(names, topic.Name)
		}
	}
	hint := ""
	if near := text.Near(t.topic, names); len(near) > 0 {
		hint = " (it has " + text.Safe(text.List(near, 0)) + ")"
	}
	return spillway.Misconfigured.Wrap(fmt.Errorf("the broker at %s has no topic %s%s: correct the name, or create the topic first", t.settings.Address(), t.topic, hint))
}
