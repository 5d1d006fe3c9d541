// Package target says what replay needs from the place that it delivers to.
// Each kind of target is one adapter in a package below this one.
package target

import (
	"context"
	"time"

	"github.com/spillway/spillway"
)

// Delivery is a record on its way to a target. A target must not change it.
type Delivery struct {
	spillway.Record
	// IdempotencyKey is the same on every attempt and in every run, and changes
	// only when a person corrects the record.
	IdempotencyKey string
	// To is where a [Forwarder] must write it. It is nil for any other target.
	To *spillway.Partition
}

// Target takes records. It is called from many goroutines at once, but never
// with two records of one key at a time.
type Target interface {
	// Deliver returns nil once the target has the record. An error's class (see
	// [spillway.ClassOf]) decides what replay does next, and its text is kept
	// with the dead letter, so it must hold no secret.
	Deliver(ctx context.Context, d *Delivery) error
}

// Func is a Target made of a function. A panic counts as a failed call.
type Func func(ctx context.Context, d *Delivery) error

// Deliver calls f.
func (f Func) Deliver(ctx context.Context, d *Delivery) error { return f(ctx, d) }

// Batcher is a Target that takes several records, of different keys, in one call.
type Batcher interface {
	Target
	// BatchSize is the most records that one call takes.
	BatchSize() int
	// DeliverBatch returns an error for each delivery, in order, or nil if all succeeded.
	DeliverBatch(ctx context.Context, batch []*Delivery) []error
}

// Syncer is a Target that buffers. Replay calls Sync before it saves progress,
// and counts nothing as delivered if Sync fails.
type Syncer interface {
	Target
	// Sync makes durable all that has been delivered so far.
	Sync(ctx context.Context) error
}

// Limiter is a Target that gains nothing from more than so many calls at a time.
type Limiter interface {
	Target
	MaxWorkers() int
}

// Checker is a Target that can tell, without delivering anything, that its
// address is wrong. Replay calls Check once, before it changes anything.
type Checker interface {
	Target
	Check(ctx context.Context) error
}

// TimestampChecker is a Target that refuses a record, or soon deletes it, if its
// timestamp is too far from now. Replay checks all that is pending before it
// sends any. More may be staged later, so the target must check in Deliver too.
type TimestampChecker interface {
	Target
	// SafeTimestamps returns a span in which every timestamp would pass
	// CheckTimestamp now. A zero time leaves that end open.
	SafeTimestamps(ctx context.Context) (from, to time.Time, err error)
	// CheckTimestamp returns an error that says what to do if the record must not be sent. It delivers nothing.
	CheckTimestamp(ctx context.Context, d *Delivery) error
}

// Warner is a Target that can learn of a risk which is no reason to fail, such
// as a destination that does not keep order. Replay asks after Check, while it
// runs and at its end, and tells each warning once.
type Warner interface {
	Target
	// Warnings returns the few that hold so far, as sentences that are safe for a
	// terminal and say what to do. It must be quick, and make no call to the target.
	Warnings() []string
}

// Previewer is a Target that can show a call without making it.
type Previewer interface {
	Target
	// Preview returns what one call with these deliveries would send, as lines
	// that are safe for a terminal and hold no secret.
	Preview(ctx context.Context, batch []*Delivery) (string, error)
}

// PointerKeeper is a Target from which a consumer gets a pointer to a payload in S3 just as
// the producer sent it, and so can fetch the payload. Replay sends such records to no other.
type PointerKeeper interface {
	Target
	KeepsPointers() bool
}

// Origin is a Target that sends each imported dead letter back to where its headers say that it came from.
// A letter that it cannot send keeps its own error, and the failure goes into the letter's history.
type Origin interface {
	Target
	// CheckOrigin fails unless the record's origin is known and takes records. It delivers nothing.
	CheckOrigin(ctx context.Context, d *Delivery) error
	// Close ends the connections.
	Close() error
}

// Decoder decodes values that are not plain JSON, for a target's expressions.
// It has the method of replay.Decoder, so that one value serves both.
type Decoder interface {
	Decode(ctx context.Context, r *spillway.Record) (value any, ok bool, err error)
}
