package console

import (
	"context"

	"github.com/spillway/spillway/watch"
)

func (s *Server) watched(ctx context.Context, c call) (any, error) {
	groups, err := watch.Groups(ctx, c.store)
	return map[string]any{"groups": groups}, err
}
