package rabbitconn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/source"
)

// countTimeout is how long the broker waits for a quorum queue's counts. After it, the broker says that both are zero.
const countTimeout = 250 * time.Millisecond

var errUncounted = fmt.Errorf("%w (%w)", source.ErrUnavailable, errors.New("the queue is too busy to be counted"))

// Count asks for a queue's ready messages and consumers. It creates nothing.
func (c *Client) Count(ctx context.Context, queue string) (q amqp.Queue, err error) {
	if queue == "" || len(queue) > 255 {
		return q, &source.UnknownTopicError{Topic: queue}
	}
	err = c.Do(ctx, func(conn *amqp.Connection) error {
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		defer ch.Close()
		q, err = CountOn(ch, queue)
		return err
	})
	if Code(err) == amqp.NotFound {
		if strings.Contains(err.Error(), "- no queue") { // A queue whose node is down has the same code.
			return q, &source.UnknownTopicError{Topic: queue}
		}
		return q, fmt.Errorf("%w (%w)", source.ErrUnavailable, err)
	}
	return q, err
}

// Channel is what [CountOn] needs of one.
type Channel interface {
	QueueDeclarePassive(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error)
	Qos(prefetchCount, prefetchSize int, global bool) error
}

// CountOn counts on a channel that is to begin no further subscription. It does not believe
// zeros that may stand for a time-out, since they would pass for an empty queue that the application has left.
func CountOn(ch Channel, queue string) (amqp.Queue, error) {
	for range 20 {
		began := time.Now()
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		took := time.Since(began)
		if err != nil || q.Messages > 0 || q.Consumers > 0 || took < countTimeout {
			return q, err
		}
		// The channel answers this by itself, so its time is the network's.
		began = time.Now()
		if err := ch.Qos(1, 0, false); err != nil || took-time.Since(began) < countTimeout/2 {
			return q, err
		}
	}
	return amqp.Queue{}, errUncounted
}
