package source

import (
	"context"

	"github.com/spillway/spillway"
)

// Browser is a [Grouped] that can show a group's backlog without delivering any of it. It is optional.
type Browser interface {
	Grouped
	// Browse passes emit the messages that the group has yet to acknowledge, oldest first, up to the last that
	// was there when it began. It changes nothing. An error of emit is returned as it is.
	Browse(ctx context.Context, group, topic string, emit func(Browsed) error) error
}

// Browsed is a piece of a backlog.
type Browsed struct {
	// Records have a NativeID and no offset. They are the caller's to keep.
	Records []spillway.Record
	// Holders names, by NativeID, the consumer that has been given a record and has not acknowledged it.
	Holders map[string]string
	// Lost counts the group's messages that were removed before it had finished with them.
	Lost int64
	// Gaps say, a sentence each, where messages may have been removed unread, and the broker cannot count them.
	Gaps []string
}
