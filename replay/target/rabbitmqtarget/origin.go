package rabbitmqtarget

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/rabbitmq"
)

// NewOrigin returns a target that sends each dead letter back to the queue in which it died. It does not connect yet.
//
// A letter goes through its original exchange, and so keeps its routing key, if the management API shows that this
// leads to that queue alone; or if the letter names no queue. Otherwise it goes straight to the queue.
func NewOrigin(c rabbitmq.Connection) target.Origin {
	client, idle := rabbitconn.New(rabbitconn.Settings(c)), make(chan *publisher, maxChannels)
	var once sync.Once
	var known *routes
	return &adapter.Origin{
		Shared: client,
		Choose: func(ctx context.Context, e envelope.Envelope) envelope.Origin {
			if e.Topic == "" || e.Exchange == "" {
				return e.Origin
			}
			once.Do(func() {
				if routes, err := readRoutes(ctx, client); err == nil { // Otherwise the queue's target warns that it cannot check.
					known = routes
				}
			})
			if known != nil && e.Rekeyed {
				if queues, certain := known.queues(e.Exchange, new(string(e.Key))); certain && slices.Equal(queues, []string{e.Topic}) {
					return e.Origin
				}
			}
			return envelope.Origin{Topic: e.Topic}
		},
		Open: func(_ context.Context, at envelope.Origin) (target.Target, error) {
			if len(at.Topic) > 255 || len(at.Exchange) > 255 {
				return nil, errors.New("no queue or exchange has a name of over 255 bytes")
			}
			t := &Target{client: client, idle: idle, warnings: new(adapter.Notices), exchange: at.Exchange}
			if at.Exchange == "" {
				t.queue = at.Topic
			} else if at.Topic != "" { // What the exchange does with other keys is no risk.
				return target.Func(t.Deliver), nil
			}
			return t, nil
		},
	}
}
