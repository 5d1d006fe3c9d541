package spillway

// State is where a staged record stands. Each record is in exactly one.
type State string

// The states of the ledger.
const (
	Unclaimed  State = "unclaimed"  // staged, but still the application's to consume
	Released   State = "released"   // the application consumed it, or undo gave it back
	Pending    State = "pending"    // Spillway's to deliver
	Held       State = "held"       // waits behind a dead letter of its key
	Forwarded  State = "forwarded"  // written to a topic, whose consumers have not yet committed it
	Delivered  State = "delivered"  // the target accepted it, or its consumers committed it
	Degraded   State = "degraded"   // a fallback took it in the target's place
	Filtered   State = "filtered"   // the filter dropped it
	Duplicate  State = "duplicate"  // another record delivered its unique key
	Superseded State = "superseded" // a later record of its key replaces it
	Dead       State = "dead"       // a dead letter, not yet redriven or discarded
	Discarded  State = "discarded"  // a dead letter that a person gave up on
)

// States returns every state, in the order that the ledger shows them.
func States() []State {
	return []State{Unclaimed, Released, Pending, Held, Forwarded, Delivered, Degraded, Filtered, Duplicate, Superseded, Dead, Discarded}
}
