package rabbitmq

import (
	"context"
	"errors"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/rabbitconn"
)

const (
	// mostHeld bounds what a crash can stage twice. It is also the most that a quorum queue lends by default.
	mostHeld = 2000
	// gatherFor bounds the time that one batch is waited for.
	gatherFor = 2 * time.Second
)

// Receive takes up to limit messages, and 2,000 at most. The queue's last batch goes back to the broker, unless it was acknowledged.
func (s *Source) Receive(ctx context.Context, topic string, limit int) ([]spillway.Record, func(context.Context) error, error) {
	s.mu.Lock()
	last := s.held[topic]
	delete(s.held, topic)
	s.mu.Unlock()
	if last != nil && !last.IsClosed() {
		_ = s.client.Do(ctx, func(*amqp.Connection) error { return last.Close() }) // A lost channel gives them back too.
	}
	q, err := s.client.Count(ctx, topic)
	if err != nil {
		return nil, nil, s.failure("count", topic, err)
	}
	b := &batch{queue: topic, want: min(limit, mostHeld, max(1, q.Messages))}
	ways := []func() error{b.get}
	if b.want > 1 && s.maySubscribe(ctx, topic) {
		ways = []func() error{b.subscribe, b.get}
	}
	err = s.client.Do(ctx, func(conn *amqp.Connection) error {
		err := b.fill(conn, ways...)
		switch { // Only a quorum queue refuses so, and none is auto-delete.
		case rabbitconn.Code(err) != amqp.ResourceLocked || !strings.Contains(err.Error(), "single active consumer"):
			return err
		case q.Messages == 0:
			return nil
		}
		if err := b.fill(conn, b.subscribe); err != nil || len(b.records) > 0 {
			return err
		}
		if now, err := s.client.Count(ctx, topic); err == nil && now.Consumers > 0 { // The first count may hold the drain's own last subscription.
			return errors.New("its single active consumer gets all its messages: stop the application, and give --wait")
		}
		return &amqp.Error{Code: amqp.ChannelError, Reason: "it counts messages, and sent none"}
	})
	if err != nil {
		return nil, nil, s.failure("read", topic, err)
	}
	s.mu.Lock()
	s.held[topic] = b.channel
	s.mu.Unlock()
	return b.records, func(ctx context.Context) error {
		if err := s.client.Do(ctx, func(*amqp.Connection) error { return b.acknowledge() }); err != nil {
			// The chain is cut: an acknowledgement is good on its own channel only, so no second try can succeed.
			return s.failure("acknowledge in", topic, errors.New(err.Error()))
		}
		return nil
	}, nil
}

// AutoDeletes reports whether the queue is known to be deleted, with its messages, when its last consumer leaves.
func (s *Source) AutoDeletes(ctx context.Context, queue string) bool {
	d, err := s.details(ctx, queue)
	return err == nil && d.AutoDelete != nil && *d.AutoDelete
}

// maySubscribe reports whether the faster way to read is known to be safe. The broker deletes an auto-delete
// queue, with its messages, when its last consumer leaves, and only the management API tells which queues are such.
func (s *Source) maySubscribe(ctx context.Context, queue string) bool {
	d, err := s.details(ctx, queue)
	return err == nil && d.AutoDelete != nil && !*d.AutoDelete && (d.Type == "classic" || d.Type == "quorum") && d.Arguments["x-single-active-consumer"] != true
}

// batch has a channel to itself, so its delivery tags count from 1, and one acknowledgement covers it and nothing else.
type batch struct {
	queue   string
	want    int
	channel *amqp.Channel
	records []spillway.Record
}

// fill tries one way to read after another, until one brings messages.
func (b *batch) fill(conn *amqp.Connection, ways ...func() error) (err error) {
	if b.channel, err = conn.Channel(); err != nil {
		return err
	}
	for _, read := range ways {
		if err = read(); err != nil || len(b.records) > 0 {
			break
		}
	}
	if err != nil || len(b.records) == 0 {
		_ = b.channel.Close() // A lost channel gives its messages back too.
	}
	return err
}

// add refuses a message that follows a missed one, which its acknowledgement would cover.
func (b *batch) add(d *amqp.Delivery) error {
	if d.DeliveryTag != uint64(len(b.records))+1 {
		return &amqp.Error{Code: amqp.ChannelError, Reason: "a message came late"}
	}
	b.records = append(b.records, rabbitconn.Record(d))
	return nil
}

func (b *batch) get() error {
	for began := time.Now(); len(b.records) < b.want && time.Since(began) < gatherFor; {
		d, ok, err := b.channel.Get(b.queue, false)
		if err != nil || !ok {
			return err
		}
		if err := b.add(&d); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) subscribe() error {
	const tag = "spillway"
	if err := b.channel.Qos(b.want, 0, false); err != nil {
		return err
	}
	deliveries, err := b.channel.Consume(b.queue, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	late := time.After(gatherFor)
	for waiting := true; waiting && len(b.records) < b.want; {
		select {
		case d, open := <-deliveries:
			if !open {
				return amqp.ErrClosed
			}
			if err := b.add(&d); err != nil {
				return err
			}
		case <-late: // Other consumers took the rest, or the network is slow.
			waiting = false
		}
	}
	// Without this, the acknowledgement would bring more messages, only for them to be requeued.
	if err := b.channel.Cancel(tag, false); err != nil {
		return err
	}
	for d := range deliveries {
		if err := b.add(&d); err != nil {
			return err
		}
	}
	return nil
}

// acknowledge closes the channel too: an acknowledgement has no answer, but the close that follows it has.
func (b *batch) acknowledge() error {
	if len(b.records) == 0 {
		return nil
	}
	if err := b.channel.Ack(uint64(len(b.records)), true); err != nil {
		return err
	}
	if err := b.channel.Qos(1, 0, false); err != nil { // Close alone reports no error on a channel that was just lost.
		return err
	}
	return b.channel.Close()
}
