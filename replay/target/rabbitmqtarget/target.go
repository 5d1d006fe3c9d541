// Package rabbitmqtarget delivers records to a RabbitMQ queue.
package rabbitmqtarget

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/rabbitconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rabbitmq"
)

const mostLanes = 256

// Target publishes to one queue, which must exist, through the default exchange. So no other queue gets a copy.
type Target struct {
	client *rabbitconn.Client
	queue  string
	idle   chan *lane
}

// lane is a channel that carries one message at a time, so that a return or an error can only be that message's.
type lane struct {
	*amqp.Channel
	returned chan amqp.Return
	closed   chan *amqp.Error
}

var (
	_ target.Checker = (*Target)(nil)
	_ target.Limiter = (*Target)(nil)
)

// New returns a target for the queue. It does not connect yet.
func New(c rabbitmq.Connection, queue string) (*Target, error) {
	if queue == "" || len(queue) > 255 {
		return nil, errors.New("name the queue too, in up to 255 bytes, as in amqp://host:5672/vhost/queue")
	}
	return &Target{client: rabbitconn.New(rabbitconn.Settings(c)), queue: queue, idle: make(chan *lane, mostLanes)}, nil
}

// Close ends the connection.
func (t *Target) Close() error { return t.client.Close() }

// MaxWorkers keeps the channels well within a broker's usual limit.
func (t *Target) MaxWorkers() int { return mostLanes }

// Check fails unless the queue exists.
func (t *Target) Check(ctx context.Context) error {
	_, err := t.client.Count(ctx, t.queue)
	return t.failure(err)
}

// Deliver publishes one message, and waits until the broker confirms that the queue has it.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	user, _ := t.client.Login()
	m, err := rabbitconn.Publishing(&d.Record, user)
	if err != nil {
		return spillway.Rejected.Wrap(err)
	}
	if d.Topic != "" {
		m.Headers["spillway.id"] = d.ID().String()
	}
	if d.IdempotencyKey != "" {
		m.Headers["spillway.idempotency-key"] = d.IdempotencyKey
	}
	return t.failure(t.client.Do(ctx, func(conn *amqp.Connection) error {
		if most := conn.Config.FrameSize; most > 0 && rabbitconn.HeaderSize(&m) > most { // The broker would end the connection.
			return spillway.Rejected.Wrap(fmt.Errorf("the headers do not fit in a frame of %s", text.Bytes(int64(most))))
		}
		l, err := t.lane(conn)
		if err != nil {
			return err
		}
		err = l.publish(ctx, t.queue, &m)
		select {
		case t.idle <- l:
		default:
			_ = l.Close() // The message's fate is known.
		}
		return err
	}))
}

func (t *Target) lane(conn *amqp.Connection) (*lane, error) {
	for {
		select {
		case l := <-t.idle:
			if !l.IsClosed() {
				return l, nil
			}
		default:
			ch, err := conn.Channel()
			if err != nil {
				return nil, spillway.Unavailable.Wrap(err)
			}
			return &lane{ch, ch.NotifyReturn(make(chan amqp.Return, 1)), ch.NotifyClose(make(chan *amqp.Error, 1))}, ch.Confirm(false)
		}
	}
}

func (l *lane) publish(ctx context.Context, queue string, m *amqp.Publishing) error {
	confirmation, err := l.PublishWithDeferredConfirmWithContext(ctx, "", queue, true, false, *m)
	if err != nil {
		return spillway.Unavailable.Wrap(err)
	}
	if !confirmation.Wait() {
		if !l.IsClosed() {
			return spillway.Unavailable.Wrap(errors.New("the queue refused the message, as it does when it is full"))
		}
		if err := <-l.closed; err != nil {
			return err
		}
		return amqp.ErrClosed
	}
	select {
	case _, open := <-l.returned: // A return comes before its confirmation.
		if open {
			return &source.UnknownTopicError{Topic: queue}
		}
	default:
	}
	return nil
}

func (t *Target) failure(err error) error {
	if err == nil {
		return nil
	}
	class := spillway.Misconfigured
	_, classed := errors.AsType[*spillway.Failure](err)
	switch refused := rabbitconn.Code(err) == amqp.PreconditionFailed; {
	case classed:
		class = spillway.ClassOf(err)
	case errors.Is(err, source.ErrUnavailable), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		class = spillway.Unavailable
	case refused && strings.Contains(err.Error(), "message size"):
		class = spillway.Rejected
	case refused:
		class = spillway.Failed
	}
	if _, unknown := errors.AsType[*source.UnknownTopicError](err); unknown {
		err = errors.New("there is no such queue: check the name and the virtual host, or declare it")
	}
	return class.Wrap(fmt.Errorf("cannot write to queue %s at %s: %w", text.Safe(t.queue), t.client.Address(), err))
}
