package source

import (
	"context"
	"time"
)

// Lender is a [Queue] that hides a received message for a time, even if the receiver has died, and whose
// counts are approximate. Receive may return none though some wait. A record has the time at which it
// was sent, and a NativeID that is its own and the same at each delivery, so a drain stages it once.
type Lender interface {
	Queue
	Counter
	// Terms takes no message.
	Terms(ctx context.Context, topic string) (Terms, error)
}

// Terms are how a [Lender] lends the messages of one queue.
type Terms struct {
	// Hidden is the longest that a batch stays hidden after its receiver has died.
	Hidden time.Duration
	// CountAge is how old a count can be.
	CountAge time.Duration
	// Most is the size of the largest batch.
	Most int
	// DeadLetters is the queue to which the broker moves a message that has been received too often, or empty.
	DeadLetters string
	// Warnings are what to know before a drain: sentences that are safe for a terminal.
	Warnings []string
}
