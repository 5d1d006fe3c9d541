package report

import (
	"context"
	"time"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
)

// WhyUnchanged says in sentences why a redrive or a discard changed nothing, and who may have come first.
func WhyUnchanged(ctx context.Context, sp *store.Spill, r dlq.Result) []string {
	var lines []string
	if why := status.WhyNone(r); why != "" {
		lines = append(lines, why)
	}
	if r.Resolved == nil {
		return lines
	}
	if e, _ := sp.LastEvent(ctx, "redrive", "discard"); e != nil { // The reason stands without it.
		lines = append(lines, "The latest change was at "+e.At.Format(time.DateTime)+" UTC, by "+Who(*e)+": "+Describe(*e))
	}
	return lines
}
