package rabbitmq

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
)

const (
	// maxBatch bounds what a crash can stage twice. It is also the most that a quorum queue lends by default.
	maxBatch = 2000
	// maxGets bounds the basic.gets of a batch. Each is acknowledged to a quorum queue
	// by itself, and past 32 of those the rest wait in the channel, and end with it.
	maxGets = 32
)

// reading is what one call of Receive leaves for the next on that queue.
type reading struct {
	mu sync.Mutex
	// held is the last batch, until it is acknowledged.
	held       *batch
	deliveries deliveries
	// fetched means that a basic.get has worked, so that the queue is no stream.
	fetched bool
	// uncounted is what the last acknowledgement showed, for the next batch.
	uncounted atomic.Bool
}

// Receive takes up to limit messages, and 2,000 at most. The queue's last batch goes back to the broker, unless it was acknowledged.
// Messages that have gone back are taken one at a time. Before a quorum queue would drop one for that, Receive fails for good.
func (s *Source) Receive(ctx context.Context, topic string, limit int) ([]spillway.Record, func(context.Context) error, error) {
	r := s.readings.Get(topic)
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.held; last != nil {
		r.held = nil
		r.deliveries.requeued(last, "it was not acknowledged", time.Now())
		_ = s.client.Do(ctx, func(*amqp.Connection) error { return last.channel.Close() }) // A lost channel gives them back too.
	}
	b, err := s.read(ctx, r, topic, limit)
	if err != nil {
		return nil, nil, s.failure("read", topic, err)
	}
	if len(b.records) == 0 {
		return nil, func(context.Context) error { return nil }, nil
	}
	r.held = b
	return b.records, func(ctx context.Context) error {
		r.mu.Lock()
		if r.held == b {
			r.held = nil
			r.deliveries.staged(b, time.Now())
		}
		r.mu.Unlock()
		if err := s.client.Do(ctx, func(*amqp.Connection) error { return b.acknowledge() }); err != nil {
			// The chain is cut: an acknowledgement is good on its own channel only, so no second try can succeed.
			return s.failure("acknowledge in", topic, errors.New(err.Error()))
		}
		r.uncounted.Store(b.uncounted)
		return nil
	}, nil
}

func (s *Source) read(ctx context.Context, r *reading, queue string, limit int) (*batch, error) {
	if r.deliveries.refusal != nil {
		return nil, r.deliveries.refusal
	}
	q, err := s.client.Count(ctx, queue)
	if err != nil {
		return nil, err
	}
	var d details
	if q.Messages > 0 {
		d, _ = s.details(ctx, queue) // Without them, the queue is read in the way that is safe for any.
		r.deliveries.setLimit(d)
	}
	b := &batch{source: s, queue: queue, want: min(limit, maxBatch, max(1, q.Messages)), others: q.Consumers, classic: d.Type == "classic", uncounted: r.uncounted.Load()}
	if r.deliveries.alone() {
		b.want = 1
	}
	ways := []func() error{b.get}
	if b.want > 1 && s.maySubscribe(ctx, r, q, d) {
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
		if now, err := s.client.Count(ctx, queue); err == nil && now.Consumers > 0 { // The first count may hold the drain's own last subscription.
			return errors.New("its single active consumer gets all its messages: stop the application, and give --wait")
		}
		return &amqp.Error{Code: amqp.ChannelError, Reason: "it counts messages, and sent none"}
	})
	if err == nil {
		r.fetched = true
		return b, nil
	}
	// A queue without a leader counts no messages and fails each read, which spends nothing.
	if b.atRisk && (q.Messages > 0 || b.first != nil) {
		r.deliveries.requeued(b, err.Error(), time.Now())
		if r.deliveries.refusal != nil && ctx.Err() == nil {
			return nil, r.deliveries.refusal
		}
	}
	return nil, err
}

// maySubscribe reports whether the faster way to read is known to be safe. The broker deletes an auto-delete queue,
// with its messages, when its last consumer leaves. A subscription to a stream would take nothing out of it, and one
// behind a single active consumer would get nothing.
func (s *Source) maySubscribe(ctx context.Context, r *reading, q amqp.Queue, d details) bool {
	s.mu.Lock()
	autoDelete := s.declarations[q.Name].autoDelete // It outweighs the management API, whose URL may be another broker's.
	s.mu.Unlock()
	if d.AutoDelete != nil {
		return !autoDelete && !*d.AutoDelete && (d.Type == "classic" || d.Type == "quorum") && d.Arguments["x-single-active-consumer"] != true
	}
	if !r.fetched || q.Consumers > 0 {
		return false
	}
	declared := s.declared(ctx, q.Name)
	return declared.err == nil && !declared.autoDelete
}
