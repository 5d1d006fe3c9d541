package replay

import (
	"context"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
)

// exactlyOnce returns the target through which a worker's session delivers.
func (r *run) exactlyOnce(context.Context, *store.Worker) (target.Target, error) {
	return r.target, nil
}
