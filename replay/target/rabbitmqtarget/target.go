// Package rabbitmqtarget delivers records to a RabbitMQ queue or exchange.
package rabbitmqtarget

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source/rabbitmq"
)

const maxChannels = 256

// Target publishes to one queue or one exchange, which must exist.
type Target struct {
	client *rabbitconn.Client
	// Either queue or exchange is set.
	queue, exchange string
	// keepsKey has a message reach the queue with its own routing key, which must be the name of no other queue.
	keepsKey bool
	idle     chan *publisher
	warnings *adapter.Notices // A pointer, since the released Target is comparable.
}

// publisher is a channel that carries one message at a time, so that a return or an error can only be that message's.
type publisher struct {
	*amqp.Channel
	client   *rabbitconn.Client
	returned chan amqp.Return
	closed   chan *amqp.Error
}

var (
	_ target.Checker = (*Target)(nil)
	_ target.Warner  = (*Target)(nil)
	_ target.Limiter = (*Target)(nil)
)

// errUnroutable means that the broker has returned a message, since no queue took it.
var errUnroutable = errors.New("no queue took the message")

// New returns a target for the queue. It publishes through the default exchange, so no other queue
// gets a copy, and a message's routing key becomes the queue's name. It does not connect yet.
func New(c rabbitmq.Connection, queue string) (*Target, error) {
	if queue == "" || len(queue) > 255 {
		return nil, errors.New("name the queue too, in up to 255 bytes, as in amqp://host:5672/vhost/queue")
	}
	return &Target{warnings: new(adapter.Notices), client: rabbitconn.New(rabbitconn.Settings(c)), queue: queue, idle: make(chan *publisher, maxChannels)}, nil
}

// NewExchange returns a target for the exchange. A message keeps its first routing key, and
// is delivered only if some queue takes it. It does not connect yet.
func NewExchange(c rabbitmq.Connection, exchange string) (*Target, error) {
	if exchange == "" || len(exchange) > 255 {
		return nil, errors.New("name the exchange too, in up to 255 bytes, as in amqp://host:5672/vhost?exchange=orders")
	}
	return &Target{warnings: new(adapter.Notices), client: rabbitconn.New(rabbitconn.Settings(c)), exchange: exchange, idle: make(chan *publisher, maxChannels)}, nil
}

// Close ends the connection.
func (t *Target) Close() error { return t.client.Close() }

// MaxWorkers keeps the channels well within a broker's usual limit.
func (t *Target) MaxWorkers() int { return maxChannels }

// Check fails unless the queue or the exchange exists. It also finds the [Target.Warnings].
func (t *Target) Check(ctx context.Context) (err error) {
	warnings := t.queueWarnings
	if t.exchange == "" {
		_, err = t.client.Count(ctx, t.queue)
	} else {
		warnings, err = t.exchangeWarnings, t.client.Do(ctx, t.findExchange)
	}
	if err == nil && !t.keepsKey {
		t.warnings.Set(warnings(ctx)...)
	}
	return t.failure(err)
}

func (t *Target) findExchange(conn *amqp.Connection) error {
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return ch.ExchangeDeclarePassive(t.exchange, amqp.ExchangeDirect, false, false, false, false, nil) // Only the name counts.
}

// Deliver publishes one message, and waits until the broker confirms that a queue has it.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	user, _ := t.client.Login()
	m, err := rabbitconn.Publishing(&d.Record, user)
	if err != nil {
		return spillway.Rejected.Wrap(err)
	}
	key := t.queue
	if t.exchange != "" {
		key = rabbitconn.RoutingKey(&d.Record)
	} else if t.keepsKey && string(d.Key) != t.queue { // The broker also routes by BCC, and takes that off.
		key, m.Headers["BCC"], m.Headers[envelope.HeaderQueue] = string(d.Key), []any{t.queue}, t.queue
	}
	if len(key) > 255 {
		return spillway.Rejected.Wrap(errors.New("its key is over 255 bytes, which is too long for a routing key"))
	}
	if d.Topic != "" {
		m.Headers[envelope.HeaderID] = d.ID().String()
	}
	if d.IdempotencyKey != "" {
		m.Headers[envelope.HeaderIdempotencyKey] = d.IdempotencyKey
	}
	return t.failure(t.client.Do(ctx, func(conn *amqp.Connection) error {
		if most := conn.Config.FrameSize; most > 0 && rabbitconn.HeaderSize(&m) > most { // The broker would end the connection.
			return spillway.Rejected.Wrap(fmt.Errorf("the headers do not fit in a frame of %s", text.Bytes(int64(most))))
		}
		p, err := t.publisher(conn)
		if err != nil {
			return err
		}
		err = p.publish(ctx, t.exchange, key, &m)
		if errors.Is(err, errUnroutable) && t.exchange != "" { // Other keys may have their bindings.
			err = spillway.Failed.Wrap(fmt.Errorf(`%w: bind one with the routing key "%s"`, err, text.Safe(key)))
		}
		select {
		case t.idle <- p:
		default:
			_ = p.Close() // If that fails, the result of the delivery stands.
		}
		return err
	}))
}

func (t *Target) publisher(conn *amqp.Connection) (*publisher, error) {
	for {
		select {
		case p := <-t.idle:
			if !p.IsClosed() {
				return p, nil
			}
		default:
			ch, err := conn.Channel()
			if err != nil {
				return nil, spillway.Unavailable.Wrap(err)
			}
			return &publisher{ch, t.client, ch.NotifyReturn(make(chan amqp.Return, 1)), ch.NotifyClose(make(chan *amqp.Error, 1))}, ch.Confirm(false)
		}
	}
}

func (p *publisher) publish(ctx context.Context, exchange, key string, m *amqp.Publishing) error {
	confirmation, err := p.PublishWithDeferredConfirmWithContext(ctx, exchange, key, true, false, *m)
	if err != nil {
		return spillway.Unavailable.Wrap(err)
	}
	if !confirmation.Wait() {
		if !p.IsClosed() {
			return spillway.Unavailable.Wrap(errors.New("a queue refused the message, as it does when it is full"))
		}
		if err := <-p.closed; err != nil {
			return err
		}
		return amqp.ErrClosed
	}
	select {
	case returned, open := <-p.returned: // A return comes before its confirmation.
		if open {
			_, _ = p.client.Headers(returned.Headers) // The client holds them until they are asked for.
			return errUnroutable
		}
	default:
	}
	return nil
}

func (t *Target) failure(err error) error {
	if err == nil {
		return nil
	}
	class := adapter.ClassOf(err)
	_, classed := errors.AsType[*spillway.Failure](err)
	switch refused := rabbitconn.Code(err) == amqp.PreconditionFailed; {
	case classed:
		class = spillway.ClassOf(err)
	case class == spillway.Unavailable: // An outage counts before any refusal.
	case refused && strings.Contains(err.Error(), "message size"):
		class = spillway.Rejected
	case refused:
		class = spillway.Failed
	}
	kind, name := "queue", t.queue
	unknown := adapter.IsUnknownTopic(err) || errors.Is(err, errUnroutable)
	if t.exchange != "" {
		kind, name, unknown = "exchange", t.exchange, rabbitconn.Code(err) == amqp.NotFound
	}
	if unknown {
		err = fmt.Errorf("there is no such %s: check the name and the virtual host, or declare it", kind)
	}
	return class.Wrap(adapter.Cannot("write to "+kind+" "+name, t.client.Address(), err))
}
