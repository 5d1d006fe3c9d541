package filetarget

import (
	"context"
	"strings"

	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

var _ target.Previewer = (*Target)(nil)

// Preview returns the lines that the deliveries would add. It opens nothing.
func (t *Target) Preview(_ context.Context, batch []*target.Delivery) (string, error) {
	lines := []string{"Append to " + text.Safe(t.path)}
	for _, d := range batch {
		lines = append(lines, shape.Shown(string(jsonl.AppendRecord(nil, &d.Record))))
	}
	return strings.Join(lines, "\n"), nil
}
