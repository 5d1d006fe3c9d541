package envelope

import "github.com/spillway/spillway"

// The headers that Spillway adds to a record that it writes to a broker.
const (
	// HeaderID holds the record's ID in its spill.
	HeaderID = "spillway.id"
	// HeaderIdempotencyKey is the same each time that a record is written.
	HeaderIdempotencyKey = "spillway.idempotency-key"
	// HeaderGroup names the group whose commit makes a forwarded record delivered.
	HeaderGroup = "spillway.to-group"
)

// HeaderOrigin names the origin that a person has given a dead letter, which counts before any other. It is never sent.
const HeaderOrigin = "spillway.origin"

// Header returns the value of the last header with a name, or "".
func Header(all []spillway.Header, name string) string { return headers(all).last(name) }
