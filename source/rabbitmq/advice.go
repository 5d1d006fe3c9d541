package rabbitmq

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/text"
)

const amqp10Loss = "Spillway reads over AMQP 0-9-1, and for that the broker drops fields of AMQP 1.0, such as subject, to, group-sequence and annotations that do not begin with x-. " +
	"If the application needs them, move the messages with an AMQP 1.0 shovel instead."

// advice is what there is to tell of one queue.
type advice struct {
	asked atomic.Bool
	adapter.Notices
}

// Advice tells of fields that a drain would drop, and of a queue that expires.
func (s *Source) Advice(ctx context.Context, topic string) []string {
	a := s.advice.Get(topic)
	asked := a.asked.Swap(true)
	if !asked {
		s.adviseOfProducers(ctx, topic)
		d, _ := s.details(ctx, topic) // The expiry is told only where it is known.
		if millis, set := d.limit("expires"); set {
			a.Add("Queue %s is deleted, with its messages, once nothing has read it for %s. Do not leave the application stopped for that long after the drain.",
				text.Safe(topic), text.Duration(duration(millis)))
		}
	}
	return a.Unread()
}

// adviseOfProducers looks for clients of AMQP 1.0, since most of their messages bear no mark of it.
// Before version 4 the broker kept their fields in headers, which are staged like any others.
func (s *Source) adviseOfProducers(ctx context.Context, queue string) {
	var version string
	_ = s.client.Do(ctx, func(conn *amqp.Connection) error { // An unknown version counts as a new one.
		version, _ = conn.Properties["version"].(string)
		return nil
	})
	major, _, _ := strings.Cut(version, ".")
	if n, err := strconv.Atoi(major); err == nil && n < 4 {
		return
	}
	var connections []struct {
		Protocol string `json:"protocol"`
	}
	if err := s.client.Ask(ctx, "vhosts", "/connections?columns=protocol", &connections); err != nil {
		s.advice.Get(queue).Add("Whether any producer uses AMQP 1.0 cannot be checked: %s. %s", text.Safe(err.Error()), amqp10Loss)
		return
	}
	var n int64
	for _, c := range connections {
		if strings.Contains(c.Protocol, "AMQP 1") {
			n++
		}
	}
	if n > 0 {
		s.advice.Get(queue).Add("The virtual host of queue %s has %s over AMQP 1.0. %s", text.Safe(queue), text.Plural(n, "connection"), amqp10Loss)
	}
}

// adviseOf tells what shows only in a message.
func (s *Source) adviseOf(queue string, d *amqp.Delivery) {
	// The broker gives this type to a message of AMQP 1.0 whose body is a value or a sequence.
	if d.Type == "amqp-1.0" && d.Headers["x-amqp-1.0-properties"] == nil {
		s.advice.Get(queue).Add("Queue %s has messages that were published over AMQP 1.0. %s", text.Safe(queue), amqp10Loss)
	}
	if d.Headers[rabbitconn.Undecoded] != nil {
		s.advice.Get(queue).Add("Queue %s has messages with a header of an unknown type. All their headers are staged as they came, in the one header %s.", text.Safe(queue), rabbitconn.Undecoded)
	}
}
