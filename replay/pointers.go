package replay

import (
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/pointer"
	"github.com/spillway/spillway/replay/target"
)

// keepPointers reports whether every target that is set can take a pointer in its payload's place.
func keepPointers(targets ...target.Target) bool {
	for _, to := range targets {
		if keeper, ok := to.(target.PointerKeeper); to != nil && (!ok || !keeper.KeepsPointers()) {
			return false
		}
	}
	return true
}

// refusePointer rejects a record that holds only a pointer: to deliver it would not deliver its payload.
func refusePointer(r *spillway.Record) error {
	place, ok := pointer.Of(r)
	if !ok {
		return nil
	}
	return spillway.Rejected.Wrap(fmt.Errorf("the value is only an SQS extended client's pointer, and Spillway does not fetch payloads. Redrive it to an SQS queue, "+
		"or with --send-pointers if the target fetches them itself. The payload is at %s", place))
}
