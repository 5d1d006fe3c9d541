package source

import (
	"context"

	"github.com/spillway/spillway"
)

// The interfaces of this file are optional. Each tells a drain of something that only some brokers do.

// Fragile is a [Queue] whose broker may delete a queue, with its messages, when
// the application stops. A drain asks before it stops the application or waits for that.
type Fragile interface {
	Queue
	Counter
	// OutlivesConsumers reports whether the queue stays when its last consumer leaves.
	// It takes no message. Where that cannot be found out, the error says how it could be.
	OutlivesConsumers(ctx context.Context, topic string) (bool, error)
}

// Warner is a [Queue] that can learn of a risk which is no reason to fail.
// A drain asks before it takes a message, and after each batch.
type Warner interface {
	Queue
	// Advice returns what it has not yet told of the queue, as sentences that are safe
	// for a terminal. Only the first call for a queue may ask the broker.
	Advice(ctx context.Context, topic string) []string
}

// Expirer is a [Queue] in which a message can have a time to live of its own, which [Retainer] cannot tell.
// Where a drain sees such messages, it takes a count that falls faster than it stages for their expiry.
type Expirer interface {
	// Expires reports whether the broker would have dropped the message in time. It makes no call.
	Expires(r *spillway.Record) bool
}

// Throttler is a [Log] whose broker can limit reading with a quota.
type Throttler interface {
	Log
	// Throttled reports whether a quota is holding reads back. It makes no call to the broker.
	Throttled() bool
}
