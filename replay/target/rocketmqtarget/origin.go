package rocketmqtarget

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/rocketmq"
)

const viewMessage = 33

// NewOrigin returns a target that sends each letter of a group's %DLQ% topic back to that group alone,
// and any other dead letter to the topic that it names. It does not connect yet.
func NewOrigin(c rocketmq.Connection) target.Origin {
	client := rocketconn.New(rocketconn.Settings(c))
	return &adapter.Origin{Shared: client, Open: func(_ context.Context, at adapter.Way) (target.Target, error) {
		switch {
		case at.Topic == "" || strings.ContainsAny(at.Topic, "\x01\x02"):
			return nil, errors.New("it names no topic that RocketMQ could have")
		case at.Group == "":
			return &Target{client: client, topic: at.Topic}, nil
		}
		return &retryTarget{Origin: at.Origin, retry: &Target{client: client, topic: "%RETRY%" + at.Group}}, nil
	}}
}

// retryTarget writes to a group's retry topic, whose messages its consumers see under their original topic.
type retryTarget struct {
	envelope.Origin
	retry *Target
	// Messages go one at a time, under mu, until the broker has kept one; and none goes once it has refused.
	mu      sync.Mutex
	kept    atomic.Bool
	refused atomic.Pointer[error]
}

func (t *retryTarget) instead() string {
	return fmt.Sprintf("To send it to every group of its topic, give --to %s/%s", t.retry.client.Address(), text.Safe(t.Topic))
}

// Check refuses a group that does not read its retry topic, where the messages would expire unread.
func (t *retryTarget) Check(ctx context.Context) error {
	var policy topicPolicy
	routes, err := t.retry.routes(ctx)
	if err == nil {
		policy, err = t.retry.topicPolicy(ctx, routes)
	}
	if adapter.IsUnknownTopic(err) || err == nil && !policy.consumed {
		return spillway.Misconfigured.Wrap(fmt.Errorf("group %s does not read topic %s, as a push consumer of the Java or Go client does once it has started, so it cannot get a message alone. %s",
			text.Safe(t.Group), text.Safe(t.retry.topic), t.instead()))
	} else if err != nil {
		return t.retry.failure(err)
	}
	return nil
}

func (t *retryTarget) Warnings() []string { return t.retry.Warnings() }

// Deliver sends one message: a retry topic takes no batch.
func (t *retryTarget) Deliver(ctx context.Context, d *target.Delivery) error {
	m, err := encode(d)
	if err != nil {
		return spillway.Rejected.Wrap(err)
	}
	m.properties += "RETRY_TOPIC\x01" + t.Topic + "\x02"
	if !t.kept.Load() {
		t.mu.Lock()
		defer t.mu.Unlock()
	}
	if refusal := t.refused.Load(); refusal != nil {
		return *refusal
	}
	routes, err := t.retry.routes(ctx)
	if err != nil {
		return t.retry.failure(err)
	}
	to, err := routes.destination(m.hash)
	if err != nil {
		return t.retry.failure(err)
	}
	answer, err := t.retry.store(ctx, to, m, false)
	if err != nil {
		return err
	}
	switch topic, err := t.storedIn(ctx, to, answer); {
	case err != nil: // It is stored, and a second try would be a second copy.
		t.retry.warnings.Add("Cannot tell whether the broker has kept every message for group %s, or made dead letters of some again, as it does while the group has orderly consumers. Import again to see.", text.Safe(t.Group))
	case topic != t.retry.topic:
		t.refused.Store(new(spillway.Misconfigured.Wrap(fmt.Errorf("the broker has put a copy of %s back into %s, as it does while group %s has orderly consumers. Stop them, wait a minute for their locks to end, and deliver again. %s",
			text.Safe(d.ID().String()), text.Safe(topic), text.Safe(t.Group), t.instead()))))
		return *t.refused.Load()
	}
	t.kept.Store(true)
	return nil
}

// storedIn returns the topic in which the broker has stored a message. Its answer to the send is the same for any.
func (t *retryTarget) storedIn(ctx context.Context, to destination, sent *rocketconn.Frame) (string, error) {
	id := sent.Fields["msgId"] // It ends in the message's place in the log.
	place, err := strconv.ParseUint(id[max(0, len(id)-16):], 16, 63)
	if err != nil {
		return "", err
	}
	answer, err := t.retry.client.Call(ctx, to.addr, viewMessage, rocketconn.Fields{"topic": t.retry.topic, "offset": strconv.FormatUint(place, 10)}, nil)
	if err != nil {
		return "", err
	}
	return rocketconn.TopicOf(answer.Body)
}
