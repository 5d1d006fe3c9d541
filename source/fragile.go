package source

import "context"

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
