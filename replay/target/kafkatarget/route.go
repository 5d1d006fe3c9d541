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
	// shortestLink keeps a lasting fault of one partition from causing a storm of new connections.
	shortestLink = time.Second
)

// link is a transport whose seed has proved to be a broker: kafka-go would take
// another server's answer for a huge message. Its view of the cluster is a few
// seconds old and cannot be refreshed on demand, so after a fault it is replaced.
type link struct {
	transport *kafkago.Transport
	seed      net.Addr
	made      time.Time
	faulty    atomic.Bool
	replaced  atomic.Bool
}

func (t *Target) newLink(seed string, topics []string) *link {
	l := &link{transport: t.settings.Writer(), seed: kafkago.TCP(seed), made: time.Now()}
	l.transport.MetadataTopics = topics
	return l
}

func (l *link) roundTrip(ctx context.Context, timeout time.Duration, req kafkago.Request) (kafkago.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	resp, err := l.transport.RoundTrip(ctx, l.seed, req)
	if l.replaced.Load() { // a closed transport opens again when it is used
		l.transport.CloseIdleConnections()
	}
	return resp, err
}

func (l *link) close() {
	l.replaced.Store(true)
	l.transport.CloseIdleConnections()
}

// describe answers from the transport's own view; nil means all topics.
func (l *link) describe(ctx context.Context, topics []string) ([]metadata.ResponseTopic, error) {
	resp, err := l.roundTrip(ctx, metadataTimeout, &metadata.Request{TopicNames: topics})
	if err != nil {
		return nil, err
	}
	return resp.(*metadata.Response).Topics, nil
}

func (t *Target) unlink() {
	if t.link != nil {
		t.link.close()
		t.link = nil
	}
}

// connect returns the link, and makes a new one if there is none or it has failed.
func (t *Target) connect(ctx context.Context) (*link, error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return nil, t.failure(ctx.Err())
	}
	if t.closed {
		return nil, spillway.Misconfigured.Wrap(fmt.Errorf("cannot write to topic %s: the target is closed", t.topic))
	}
	if t.link != nil && (!t.link.faulty.Load() || time.Since(t.link.made) < shortestLink) {
		return t.link, nil
	}
	t.unlink()
	seed, err := t.settings.Probe(ctx)
	if kafkaconn.Refused(err) {
		return nil, spillway.Misconfigured.Wrap(err)
	} else if err != nil {
		return nil, spillway.Unavailable.Wrap(err)
	}
	t.link = t.newLink(seed, []string{t.topic})
	return t.link, nil
}

// route is the way to each of the topic's partitions.
type route struct {
	*link
	partitions []int   // 0, 1, 2, ...
	led        []int   // those that have a leader
	leaders    []int32 // by partition; -1 for none
}

func (r route) partitionOf(key []byte) int {
	return kafkago.Murmur2Balancer{}.Balance(kafkago.Message{Key: key}, r.partitions...)
}

func (t *Target) route(ctx context.Context) (route, error) {
	l, err := t.connect(ctx)
	if err != nil {
		return route{}, err
	}
	topics, err := l.describe(ctx, []string{t.topic})
	if err == nil {
		err = t.usable(ctx, l, topics[0])
	}
	if err != nil {
		l.faulty.Store(true)
		return route{}, t.failure(err)
	}
	r := route{link: l}
	for i, p := range topics[0].Partitions { // kafka-go has sorted them
		r.partitions, r.leaders = append(r.partitions, i), append(r.leaders, p.LeaderID)
		if p.LeaderID >= 0 {
			r.led = append(r.led, i)
		}
	}
	return r, nil
}

func (t *Target) usable(ctx context.Context, l *link, topic metadata.ResponseTopic) error {
	switch code := kafkago.Error(topic.ErrorCode); {
	case code == kafkago.UnknownTopicOrPartition:
		return t.unknownTopic(ctx, l.seed.String())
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
	all := t.newLink(seed, nil)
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
