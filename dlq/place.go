package dlq

import (
	"cmp"
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// Place is where a page stands among the letters that match its filter.
type Place struct {
	// Before counts those before it.
	Before int64 `json:"before"`
	// Previous is the After of the page before it: zero if that is the first.
	Previous spillway.ID `json:"previous_after,omitzero"`
}

// Place returns the place of the page that [Desk.List] gives for the same options. It reads all the letters before that page.
func (d *Desk) Place(ctx context.Context, opts ListOptions) (place Place, err error) {
	if err := opts.Validate(); err != nil || opts.After == (spillway.ID{}) {
		return place, err
	}
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return place, err
	}
	latest := make([]spillway.ID, cmp.Or(opts.Limit, defaultLimit)+1)
	err = d.scan(ctx, snap.Partitions, spillway.ID{}, opts.Filter, new(Skipped), func(p *store.Partition, letters []*store.Letter) (bool, error) {
		for _, l := range letters {
			if store.CompareIDs(idOf(p, l.Offset), opts.After) > 0 {
				return false, nil
			}
			latest[place.Before%int64(len(latest))] = idOf(p, l.Offset)
			place.Before++
		}
		return true, nil
	})
	place.Previous = latest[place.Before%int64(len(latest))]
	return place, err
}
