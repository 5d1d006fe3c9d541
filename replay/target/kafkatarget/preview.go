package kafkatarget

import (
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

// Preview returns the records as they would be written. It asks the cluster for the topic's partitions.
func (t *Target) Preview(ctx context.Context, batch []*target.Delivery) (string, error) {
	return t.preview(ctx, batch, "")
}

func (t *Target) preview(ctx context.Context, batch []*target.Delivery, group string) (string, error) {
	route, err := t.route(ctx)
	if err != nil {
		return "", err
	}
	if errs := t.checkAges(ctx, batch); errs != nil {
		return "", errs[0]
	}
	var lines []string
	for _, d := range t.stamped(batch) {
		partition := "any partition"
		if d.To != nil {
			partition = fmt.Sprint("partition ", d.To.Number)
		} else if d.Key != nil {
			partition = fmt.Sprint("partition ", route.partitionOf(d.Key))
		}
		lines = append(lines, "Write to topic "+t.topic+", "+partition, "  key: "+shown(d.Key), "  value: "+shown(d.Value))
		timestamp := "the time of writing"
		if !d.Timestamp.IsZero() {
			timestamp = d.Timestamp.UTC().Format(timeLayout)
		}
		lines = append(lines, "  timestamp: "+timestamp)
		for _, h := range headersOf(d, []byte(group)) {
			lines = append(lines, "  header "+shape.Shown(h.Key)+": "+shown(h.Value))
		}
	}
	return strings.Join(lines, "\n"), nil
}

func shown(b []byte) string {
	if b == nil {
		return "(null)"
	}
	return shape.Shown(string(b))
}
