package source

import "context"

// Creator is a [Log] that makes and removes topics, as a recovery needs for its catch-up topics. It is optional.
type Creator interface {
	Log
	// ShapeLike returns the shape of a topic that takes whatever this one has, as safely, and neither compacts it nor lets it expire.
	ShapeLike(ctx context.Context, topic string) (Shape, error)
	// CreateTopic returns once the topic can be read. With dryRun it only finds out whether it would be made.
	CreateTopic(ctx context.Context, topic string, partitions int, shape Shape, dryRun bool) error
	// DeleteTopic and DeleteGroup succeed where there is none. A group with members gives [ErrGroupActive].
	DeleteTopic(ctx context.Context, topic string) error
	DeleteGroup(ctx context.Context, group string) error
	// FreeBytes returns the room that is left on all the brokers' disks together.
	FreeBytes(ctx context.Context) (int64, error)
}

// Shape is how a topic is made, apart from its number of partitions.
type Shape struct {
	Replicas int               `json:"replicas"`
	Settings map[string]string `json:"settings"`
}
