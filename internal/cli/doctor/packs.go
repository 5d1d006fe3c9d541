package doctor

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Place is the checks of one place for packs.
type Place struct {
	Address string         `json:"address"`
	Checks  []source.Check `json:"checks"`
}

// Packs returns the checks of a place that was asked for, which may be nil, and of those where the spills have their packs.
func Packs(ctx context.Context, asked objects.Place, spills []*store.Spill) (places []Place) {
	if asked != nil {
		places = append(places, Place{asked.Address(), asked.Examine(ctx)})
	}
	for _, sp := range spills {
		address := sp.Layout.PackTo
		if address == "" {
			continue
		}
		i := slices.IndexFunc(places, func(p Place) bool { return p.Address == address })
		if i < 0 {
			i, places = len(places), append(places, Place{Address: address})
			if place, err := sp.Store().OpenPlace(ctx, address); err == nil { // Otherwise the spill's own check fails.
				places[i].Checks = place.Examine(ctx)
			}
		}
		places[i].Checks = append(places[i].Checks, checkPacksOf(ctx, sp, places[i].Checks))
	}
	return places
}

func checkPacksOf(ctx context.Context, sp *store.Spill, ofPlace []source.Check) source.Check {
	check := source.Check{Name: "Spill " + text.Safe(sp.Name), Result: source.Unchecked, Detail: "its packs cannot be reached"}
	if slices.ContainsFunc(ofPlace, func(c source.Check) bool { return c.Name == "Access" && c.Result == source.Failed }) {
		return check
	}
	switch has, err := sp.ReachPacks(ctx); {
	case errors.Is(err, objects.ErrMissing):
		check = failed(check.Name, err)
		check.Fix = "Find out what else is missing, and read it from the broker again, with spillway verify --repair"
	case err != nil:
		check = failed(check.Name, err)
	case has:
		check.Result, check.Detail = source.Passed, "its first pack is there; spillway verify reads them all"
	default:
		check.Detail = "it has no pack to read"
	}
	return check
}
