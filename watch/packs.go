package watch

import (
	"context"
	"fmt"
	"time"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const examineLimit = 30 * time.Second

// checkPlace finds a fault of PackTo at the start, since the first copy may be needed months later.
func (w *watcher) checkPlace(ctx context.Context) error {
	if w.PackTo == "" || w.ProtectAt == 0 {
		return nil
	}
	place, err := w.store.OpenPlace(ctx, w.PackTo)
	if err != nil {
		return err
	}
	w.PackTo = place.Address()
	limited, cancel := context.WithTimeout(ctx, examineLimit)
	defer cancel()
	for _, check := range place.Examine(limited) {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case check.Result == source.Failed:
			return fmt.Errorf("--pack-to %s cannot take the copies: %s", place.URL(""), objects.Finding(check))
		case check.Result == source.Warning || check.Result == source.Unchecked && check.Name == "Durability":
			w.say("place", fmt.Sprintf("Of the packs in %s: %s.", place.URL(""), objects.Finding(check)))
		}
	}
	return nil
}

// sayIfOtherLayout tells once of a group's spill that is not as a new one would be.
func (w *watcher) sayIfOtherLayout(p drain.Protection) {
	asked, has := store.Layout{Packed: w.Pack || w.PackTo != "", PackTo: w.PackTo}, store.Layout{Packed: p.Packed, PackTo: p.PackTo}
	if p.Spill != "" && w.ProtectAt > 0 && asked != has {
		w.say("layout of "+p.Spill, fmt.Sprintf("Spill %s has %s, and its copies are kept so. Only a new spill gets %s.", text.Safe(p.Spill), has, asked))
	}
}
