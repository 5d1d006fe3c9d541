package source

import (
	"context"
	"time"

	"github.com/spillway/spillway"
)

// Grouped is a [Queue] that keeps a backlog for each of its groups. A drain calls
// Take instead of Receive. Its Backlog leaves out the topics that lack the group,
// and fails if all do.
type Grouped interface {
	Queue
	Counter
	// Take is Receive for one group, and creates neither the group nor the topic.
	Take(ctx context.Context, group, topic string, limit int) (Taken, error)
}

// Subscriber is a [Grouped] that can list a topic's groups, and create one.
type Subscriber interface {
	Grouped
	// Subscriptions returns the groups that keep the topic's messages.
	Subscriptions(ctx context.Context, topic string) ([]string, error)
	// Subscribe creates a group at the oldest message that the topic still has. One that exists stays as it is.
	Subscribe(ctx context.Context, group, topic string) error
}

// Taken is what one call of [Grouped.Take] found.
type Taken struct {
	Records []spillway.Record
	// Lost counts the group's messages that were removed before it had finished with them.
	Lost int64
	// Gaps say, a sentence each, where messages may have been removed unread, and the broker cannot count them.
	Gaps []string
	// Unique means that no two of the topic's messages ever have the same NativeID, so a drain need not stage one twice.
	Unique bool
	// More means that the backlog goes on, whatever was counted, and even if this call found no record.
	More bool
	// Acknowledge covers Records and Lost. It may be nil if there are neither. Its
	// error has [ErrGroupActive] in its chain if a consumer came back, and keeps the records.
	Acknowledge func(context.Context) error
	// Release, unless nil, ends the hold on the group that Take keeps between calls. A later Take may begin another.
	Release func()
	// Members are the live consumers because of which nothing was taken.
	Members []Member
	// Timeout is how long a consumer counts as live after it has stopped.
	Timeout time.Duration
	// Notes are sentences for the user, safe for a terminal.
	Notes []string
}
