package source

import "github.com/spillway/spillway"

// Expirer is a [Queue] in which a message can have a time to live of its own, which [Retainer] cannot tell.
// Where a drain sees such messages, it takes a count that falls faster than it stages for their expiry.
type Expirer interface {
	// Expires reports whether the broker would have dropped the message in time. It makes no call.
	Expires(r *spillway.Record) bool
}
