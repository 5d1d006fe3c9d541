package httptarget

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

// Preview returns the requests for the deliveries, with their secrets masked.
func (t *Target) Preview(ctx context.Context, batch []*target.Delivery) (string, error) {
	var shown []string
	errs := make([]error, len(batch))
	if t.batch.records > 0 {
		items, groups := t.pack(ctx, batch, errs)
		for _, indexes := range groups {
			shown = append(shown, t.show(t.batchMessage(batch, items, indexes)))
		}
	} else {
		for i, d := range batch {
			var m message
			m, errs[i] = t.single(ctx, d)
			if errs[i] == nil {
				shown = append(shown, t.show(m))
			}
		}
	}
	return strings.Join(shown, "\n\n"), errors.Join(errs...)
}

func (t *Target) show(m message) string {
	c := t.login.current.Load()
	lines := []string{t.method + " " + t.name + c.secrets.mask(m.url.RequestURI())}
	maps.Copy(m.header, c.header)
	for _, name := range slices.Sorted(maps.Keys(m.header)) {
		for _, value := range m.header[name] {
			if c.header[name] != nil && !slices.Contains(publicHeaders, name) {
				value = masked
			}
			lines = append(lines, name+": "+c.secrets.mask(value))
		}
	}
	if len(m.body) > 0 {
		body := []string{c.secrets.mask(string(m.body))}
		if t.batch.lines {
			body = strings.Split(strings.TrimSuffix(body[0], "\n"), "\n")
		}
		lines = append(append(lines, ""), body...)
	}
	for i, line := range lines {
		lines[i] = shape.Shown(line)
	}
	return strings.Join(lines, "\n")
}
