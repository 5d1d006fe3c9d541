package rabbitmq

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
)

type rate struct {
	Rate float64 `json:"rate"`
}

// details is what the management API says of a queue. Its counts are some seconds old, and absent at first.
type details struct {
	rabbitconn.QueueSettings
	Name       string `json:"name"`
	Type       string `json:"type"`
	AutoDelete *bool  `json:"auto_delete"`
	// DeliveryLimit is a word where there is none, and absent before version 4.
	DeliveryLimit  any    `json:"delivery_limit"`
	Unacknowledged *int64 `json:"messages_unacknowledged"`
	ReadyBytes     int64  `json:"message_bytes_ready"`
	Consumers      []struct {
		Prefetch int64 `json:"prefetch_count"`
	} `json:"consumer_details"`
	Stats struct {
		Published    *rate `json:"publish_details"`
		Acknowledged *rate `json:"ack_details"`
		Redelivered  *rate `json:"redeliver_details"`
		// Sent and Fetched need no acknowledgement.
		Sent    *rate `json:"deliver_no_ack_details"`
		Fetched *rate `json:"get_no_ack_details"`
	} `json:"message_stats"`
}

func (r *rate) value() float64 {
	if r == nil {
		return 0
	}
	return r.Rate
}

// consumed returns how many messages a second the consumers are done with.
func (d details) consumed() float64 {
	return d.Stats.Acknowledged.value() + d.Stats.Sent.value() + d.Stats.Fetched.value()
}

// limit returns the stricter of the queue's own limit and its policy's.
func (d details) limit(name string) (least int64, set bool) {
	for _, setting := range d.Setting(name) {
		if n, ok := setting.(float64); ok && (!set || int64(n) < least) {
			least, set = int64(n), true
		}
	}
	return least, set
}

func (s *Source) details(ctx context.Context, queue string) (d details, err error) {
	err = s.client.Ask(ctx, "queues", "/"+url.PathEscape(queue), &d)
	return d, err
}

// Topics returns the names of the queues. It needs the management API.
func (s *Source) Topics(ctx context.Context) (names []string, err error) {
	var queues []details
	if err := s.client.Ask(ctx, "queues", "?columns=name", &queues); err != nil {
		return nil, fmt.Errorf("AMQP cannot list queues. Name one with -t, or: %w", err)
	}
	for _, q := range queues {
		names = append(names, q.Name)
	}
	return names, nil
}

// flow makes running totals of the rates that the broker reports for a queue. The
// broker's own totals move in steps of seconds, which would make a short sample's rates false.
type flow struct {
	at                 time.Time
	produced, consumed float64
}

// advance adds the time since the last look. What the broker has no statistics of is nil.
func (f *flow) advance(now time.Time, d details) (produced, consumed *int64) {
	if !f.at.IsZero() {
		seconds := now.Sub(f.at).Seconds()
		f.produced, f.consumed = f.produced+seconds*d.Stats.Published.value(), f.consumed+seconds*d.consumed()
	}
	f.at = now
	if d.Stats.Published != nil { // Dead-lettered messages arrive without being published.
		produced = new(int64(f.produced + 0.5))
	}
	if produced != nil || d.Stats.Acknowledged != nil {
		consumed = new(int64(f.consumed + 0.5))
	}
	return produced, consumed
}
