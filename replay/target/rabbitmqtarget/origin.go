package rabbitmqtarget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/rabbitmq"
)

// NewOrigin returns a target that sends each dead letter back to the queue in which it died, and to no other. It does not connect yet.
//
// A letter keeps its routing key if it can, since a dead-letter exchange may drop it under any other. It goes through
// its original exchange if the management API shows that this leads to that queue alone, or if it names no queue.
func NewOrigin(c rabbitmq.Connection) target.Origin {
	o := &origin{client: rabbitconn.New(rabbitconn.Settings(c)), idle: make(chan *publisher, maxChannels), unused: map[string]bool{}}
	return &adapter.Origin{Shared: o.client, Choose: o.choose, Open: o.open}
}

type origin struct {
	client *rabbitconn.Client
	idle   chan *publisher

	once sync.Once
	// routes is nil without the management API.
	routes *routes

	mu sync.Mutex
	// unused holds whether each recent routing key is the name of no queue.
	unused map[string]bool
}

func (o *origin) choose(ctx context.Context, e envelope.Envelope) (adapter.Way, error) {
	key, straight := string(e.Key), adapter.Way{Origin: envelope.Origin{Topic: e.Topic}}
	if e.Topic == "" {
		return adapter.Way{Origin: e.Origin}, nil
	} else if !e.Rekeyed {
		return straight, nil
	}
	o.once.Do(func() {
		if routes, err := readRoutes(ctx, o.client); err == nil { // The other ways need no routes.
			o.routes = routes
		}
	})
	if o.routes != nil && e.Exchange != "" {
		if queues, certain := o.routes.queues(e.Exchange, &key); certain && slices.Equal(queues, []string{e.Topic}) {
			return adapter.Way{Origin: e.Origin}, nil
		}
	}
	var err error
	if straight.KeepsKey = key == e.Topic; !straight.KeepsKey {
		straight.KeepsKey, err = o.namesNoQueue(ctx, key)
	}
	return straight, err
}

// namesNoQueue reports whether the default exchange surely sends a key nowhere.
func (o *origin) namesNoQueue(ctx context.Context, key string) (bool, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if unused, known := o.unused[key]; known {
		return unused, nil
	} else if len(o.unused) == 100_000 {
		clear(o.unused)
	}
	_, err := o.client.Count(ctx, key)
	if err != nil && adapter.ClassOf(err) == spillway.Unavailable {
		return false, spillway.Unavailable.Wrap(adapter.Cannot("look for a queue "+key, o.client.Address(), err))
	}
	o.unused[key] = adapter.IsUnknownTopic(err) && !strings.HasPrefix(key, "amq.")
	return o.unused[key], nil
}

func (o *origin) open(_ context.Context, way adapter.Way) (target.Target, error) {
	if len(way.Topic) > 255 || len(way.Exchange) > 255 {
		return nil, errors.New("no queue or exchange has a name of over 255 bytes")
	}
	t := &Target{client: o.client, idle: o.idle, warnings: new(adapter.Notices), exchange: way.Exchange, keepsKey: way.KeepsKey}
	switch {
	case way.Exchange == "":
		t.queue = way.Topic
		return carefulQueue{t}, nil
	case way.Topic != "": // What the exchange does with other keys is no risk.
		return target.Func(t.Deliver), nil
	}
	return t, nil
}

// carefulQueue is a queue's target that refuses where it would otherwise only warn of a certain loss: a letter is likely to be rejected again.
type carefulQueue struct{ *Target }

func (r carefulQueue) Check(ctx context.Context) error {
	err := r.Target.Check(ctx)
	if err == nil && slices.ContainsFunc(r.Warnings(), func(w string) bool { return strings.HasPrefix(w, wouldBeLost) }) {
		return spillway.Rejected.Wrap(fmt.Errorf("it cannot keep its routing key, and the broker would drop it if it were rejected again. Bind a queue to the dead-letter exchange of queue %s with that name as the key",
			text.Safe(r.queue)))
	}
	return err
}
