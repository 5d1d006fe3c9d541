package database

import (
	"context"

	"github.com/spillway/spillway/source"
)

// Examiner is an [Adapter] that can tell doctor whether this user may keep a
// store in the database, and whether its commits last. It is optional.
type Examiner interface {
	// Examine changes nothing, and creates no store. It is called once Exists has answered.
	Examine(ctx context.Context, exists bool) []source.Check
}

type examining struct{}

// WhileExamining returns a context in which [DB.Migrate] does nothing, so that
// a store that an older release wrote can be opened without changing it.
func WhileExamining(ctx context.Context) context.Context {
	return context.WithValue(ctx, examining{}, true)
}
