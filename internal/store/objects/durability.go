package objects

import (
	"context"
	"slices"
	"strings"

	"github.com/spillway/spillway/source"
)

// Durability returns those checks of [Place.Examine] that say whether packs would last. A place may make them alone, by a method of this name.
func Durability(ctx context.Context, place Place) []source.Check {
	if p, ok := place.(interface {
		Durability(context.Context) []source.Check
	}); ok {
		return p.Durability(ctx)
	}
	return slices.DeleteFunc(place.Examine(ctx), func(c source.Check) bool { return c.Name != "Durability" })
}

// Finding returns what a check found, and its fix, as the end of a sentence without the full stop.
func Finding(c source.Check) string {
	return strings.TrimSuffix(strings.TrimSuffix(c.Detail, ".")+". "+strings.TrimSuffix(c.Fix, "."), ". ")
}
