package source

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway"
)

// ErrUnanswered is in the chain of the error of a [Lender]'s Receive if the broker may have handed
// out messages that never arrived. Each has then had a receive, and is hidden for a while.
var ErrUnanswered = errors.New("the broker may have counted a receive")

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
	// DeadLetters is the queue to which the broker moves a message that has had MostReceives, in place
	// of handing it out again. Both are zero if there is no such limit.
	DeadLetters  string
	MostReceives int64
	// Receives returns how many a record has had, with the one that brought it. It is needed only with MostReceives.
	Receives func(*spillway.Record) int64
	// Warnings are what to know before a drain: sentences that are safe for a terminal.
	Warnings []string
}
