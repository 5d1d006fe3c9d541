package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/text"
)

// declarationAge is for how long an answer to [Source.redeclare] is used. Each one is an error in the broker's log.
const declarationAge = time.Minute

// declaration is what AMQP has told of a queue, or why it has not.
type declaration struct {
	at         time.Time
	autoDelete bool
	err        error
}

// OutlivesConsumers reports whether the queue is not auto-delete. That takes the management API, or the right to configure the queue.
func (s *Source) OutlivesConsumers(ctx context.Context, topic string) (bool, error) {
	// AMQP is asked first, since its answer is certain to be about this broker.
	declared := s.declared(ctx, topic)
	if declared.err == nil {
		return !declared.autoDelete, nil
	}
	d, err := s.details(ctx, topic)
	if err == nil && d.AutoDelete != nil {
		return !*d.AutoDelete, nil
	}
	if err == nil {
		err = errors.New("the management API's answer has no auto_delete: check its URL")
	}
	return false, fmt.Errorf("%w; %s; or see: rabbitmqctl list_queues -p %s name auto_delete",
		declared.err, text.Safe(err.Error()), text.ShellQuote(s.client.VirtualHost))
}

// AutoDeletes reports whether the queue is known to be deleted, with its messages, when its last consumer leaves.
// False does not mean that it is safe to stop the consumers: [Source.OutlivesConsumers] tells that.
func (s *Source) AutoDeletes(ctx context.Context, queue string) bool {
	outlives, err := s.OutlivesConsumers(ctx, queue)
	return err == nil && !outlives
}

func (s *Source) declared(ctx context.Context, queue string) declaration {
	s.mu.Lock()
	d := s.declarations[queue]
	s.mu.Unlock()
	if time.Since(d.at) < declarationAge {
		return d
	}
	d.at = time.Now()
	d.autoDelete, d.err = s.redeclare(ctx, queue)
	if d.err == nil || errors.Is(d.err, errNoConfigure) {
		s.mu.Lock()
		s.declarations[queue] = d
		s.mu.Unlock()
	}
	return d
}

var errNoConfigure = errors.New("AMQP tells it only to a user with the right to configure the queue")

// redeclare declares a queue with an invalid argument, so that the broker can neither create nor accept it. The broker
// compares durable, then auto_delete, then the arguments with those of the queue, and names the first that differs.
func (s *Source) redeclare(ctx context.Context, queue string) (autoDelete bool, _ error) {
	for _, durable := range []bool{true, false} {
		err := s.client.Do(ctx, func(conn *amqp.Connection) error {
			if conn.Properties["product"] != "RabbitMQ" { // Another broker may take the declaration.
				return errors.New("the broker is not RabbitMQ itself")
			}
			ch, err := conn.Channel()
			if err != nil {
				return err
			}
			defer ch.Close()
			_, err = ch.QueueDeclare(queue, durable, false, false, false, amqp.Table{"x-expires": int32(-1)})
			return err
		})
		var reason string
		if refusal, ok := errors.AsType[*amqp.Error](err); ok {
			reason = refusal.Reason
		}
		differs := func(what string) bool {
			return strings.HasPrefix(reason, "PRECONDITION_FAILED - inequivalent arg '"+what)
		}
		switch {
		case differs("auto_delete'"):
			return true, nil
		case differs("x-"):
			return false, nil
		case rabbitconn.Code(err) == amqp.AccessRefused:
			return false, errNoConfigure
		case !differs("durable'"):
			return false, fmt.Errorf("AMQP did not tell (%s)", text.Safe(fmt.Sprint(err)))
		}
	}
	return false, errors.New("AMQP did not tell, since the queue was being replaced")
}
