package report

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// Trail is the end of an audit trail, oldest first. Total also counts the earlier events.
type Trail struct {
	Events []store.Event `json:"events"`
	Spill  string        `json:"spill"`
	Total  int64         `json:"total"`
}

// ReadTrail returns the last limit events of all the spills that have had a name, purged or not.
func ReadTrail(ctx context.Context, st *staging.Store, name string, limit int) (*Trail, error) {
	spills, err := spillsEverNamed(ctx, store.Of(st), name)
	if err != nil {
		return nil, err
	}
	t := &Trail{Events: []store.Event{}, Spill: spills[0].Name}
	for _, sp := range spills {
		if err := sp.EachEvent(ctx, func(e store.Event) {
			t.Total++
			t.Events = append(t.Events[max(0, len(t.Events)+1-limit):], e)
		}); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// spillsEverNamed returns the purged spills of a name, and then the present one. There is at least one.
func spillsEverNamed(ctx context.Context, s *store.Store, name string) ([]*store.Spill, error) {
	present, missing := s.Spill(ctx, name)
	if missing != nil && !errors.Is(missing, store.ErrNoSpill) {
		return nil, missing
	}
	spills, err := s.Purged(ctx)
	if err != nil {
		return nil, err
	}
	if missing == nil {
		spills, name = append(spills, present), present.Name
	}
	names := map[string]bool{}
	spills = slices.DeleteFunc(spills, func(sp *store.Spill) bool {
		names[sp.Name] = true
		return name != "" && sp.Name != name
	})
	switch {
	case len(spills) == 0:
		return nil, missing
	case name == "" && len(names) > 1:
		return nil, errkind.Usage("the store has the trails of %s. Name one with --spill", text.Safe(text.List(slices.Sorted(maps.Keys(names)), 10)))
	}
	return spills, nil
}
