package s3

import (
	"context"

	"github.com/spillway/spillway/source"
)

// Durability spares a drain the probe of Examine, which a crash would leave outside any spill's folder.
func (p *place) Durability(ctx context.Context) []source.Check {
	_, check := p.checkLifecycle(ctx)
	return []source.Check{check}
}
