// Package rocketmqtarget delivers records to a RocketMQ topic.
package rocketmqtarget

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rocketmq"
)

const (
	sendMessage = 10

	flushTimeout   = 10
	noReplica      = 11
	replicaTimeout = 12
	illegalMessage = 13
)

// Target writes to one topic, which must exist.
type Target struct {
	client *rocketconn.Client
	topic  string

	mu sync.Mutex
	// queues is fixed at first use, so that a key keeps its queue while a broker is away.
	queues  []queue
	masters map[string]string // nil after a failure

	// warnings is apart from mu, which is held while a route is looked up.
	warnings adapter.Notices
}

type queue struct {
	broker string
	id     int
}

var (
	_ target.Checker = (*Target)(nil)
	_ target.Warner  = (*Target)(nil)
	_ target.Batcher = (*Target)(nil)
)

// New returns a target for the topic. It does not connect yet.
func New(c rocketmq.Connection, topic string) (*Target, error) {
	if topic == "" {
		return nil, errors.New("name the topic too, as in rocketmq://nameserver:9876/topic")
	}
	return &Target{client: rocketconn.New(rocketconn.Settings(c)), topic: topic}, nil
}

// Close ends the connections.
func (t *Target) Close() error { return t.client.Close() }

// Check fails unless the topic exists and has a queue that can be written.
func (t *Target) Check(ctx context.Context) error {
	routes, err := t.routes(ctx)
	if err != nil {
		return t.failure(err)
	}
	t.warnings.Set(t.findWarnings(ctx, routes)...)
	return nil
}

// destination is a queue, and the address of its broker.
type destination struct {
	addr string
	id   int
}

// routes is the topic's queues, and the masters of their brokers. Neither is changed once made.
type routes struct {
	queues  []queue
	masters map[string]string
}

func (t *Target) routes(ctx context.Context) (routes, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.masters == nil {
		brokers, err := t.client.Route(ctx, t.topic)
		if unknown := adapter.IsUnknownTopic(err); unknown && t.queues != nil {
			return routes{}, fmt.Errorf("%w (none offers the topic now)", source.ErrUnavailable)
		} else if unknown {
			return routes{}, fmt.Errorf("%w: check the name, or create it with mqadmin updateTopic", err)
		} else if err != nil {
			return routes{}, err
		}
		var queues []queue
		masters := map[string]string{}
		for _, b := range brokers {
			masters[b.Name] = b.Master
			for id := range min(b.WriteQueues, b.ReadQueues) { // No consumer sees a queue past the readable ones.
				queues = append(queues, queue{b.Name, id})
			}
		}
		if t.queues == nil {
			t.queues = queues
		}
		if t.queues == nil {
			return routes{}, errors.New("it has no queue that can be written: give it perm 6 with mqadmin updateTopicPerm")
		}
		t.masters = masters
	}
	return routes{t.queues, t.masters}, nil
}

func (r routes) destination(hash uint32) (destination, error) {
	q := r.queues[hash%uint32(len(r.queues))]
	if r.masters[q.broker] == "" {
		return destination{}, fmt.Errorf("%w (broker %s has no master)", source.ErrUnavailable, text.Safe(q.broker))
	}
	return destination{r.masters[q.broker], q.id}, nil
}

// Deliver sends one message, and waits until the broker has stored it.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	return t.DeliverBatch(ctx, []*target.Delivery{d})[0]
}

// send makes one request. With batch, the body holds several messages.
func (t *Target) send(ctx context.Context, to destination, m message, batch bool) error {
	_, err := t.store(ctx, to, m, batch)
	return err
}

// store is send, and also returns the broker's answer.
func (t *Target) store(ctx context.Context, to destination, m message, batch bool) (*rocketconn.Frame, error) {
	answer, err := t.client.Call(ctx, to.addr, sendMessage, rocketconn.Fields{
		"producerGroup": "spillway", "topic": t.topic, "queueId": strconv.Itoa(to.id), "batch": strconv.FormatBool(batch),
		// The broker creates a missing topic after the pattern of this one, so it creates none.
		"defaultTopic": t.topic, "defaultTopicQueueNums": "1",
		"sysFlag": strconv.FormatInt(m.system, 10), "flag": strconv.FormatInt(m.flag, 10),
		"bornTimestamp": strconv.FormatInt(time.Now().UnixMilli(), 10), "properties": m.properties, "reconsumeTimes": "0",
		"maxReconsumeTimes": "16", // For a retry topic. Where a group allows no retry, the broker would otherwise make a dead letter at once.
	}, m.body, flushTimeout, noReplica, replicaTimeout, illegalMessage)
	switch {
	case err != nil:
		return nil, t.failure(err)
	case answer.Code == illegalMessage:
		return nil, spillway.Rejected.Wrap(fmt.Errorf("topic %s refused a message of %s: %s", text.Safe(t.topic), text.Bytes(int64(m.size())), answer.Remark))
	case answer.Code != 0:
		return nil, t.failure(fmt.Errorf("%w (it could not flush or replicate the message in time)", source.ErrUnavailable))
	}
	return answer, nil
}

// failure gives a class to an error for which no record is to blame.
func (t *Target) failure(err error) error {
	class := adapter.ClassOf(err)
	if class == spillway.Unavailable {
		t.mu.Lock()
		t.masters = nil
		t.mu.Unlock()
	}
	return class.Wrap(adapter.Cannot("write to topic "+t.topic, t.client.Address(), err))
}
