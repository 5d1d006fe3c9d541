package status

import (
	"context"
	"slices"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/staging"
)

// Summary is the part of a [Status] that a list of spills shows.
type Summary struct {
	staging.Ledger
	Paused     bool     `json:"paused"`
	Running    []Worker `json:"running"`
	LastReplay *Stop    `json:"last_replay,omitempty"`
}

// ReadSummary returns a spill's summary, which takes fewer queries than its status.
func ReadSummary(ctx context.Context, sp *store.Spill) (Summary, error) {
	ledger, err := store.Wrap[staging.Store](sp.Store()).Ledger(ctx, sp.Name)
	if err != nil {
		return Summary{}, err
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return Summary{}, err
	}
	stop, err := lastStop(ctx, sp, snap)
	return Summary{ledger, snap.Settings.Paused, running(snap), stop}, err
}

// running returns the live drains and replays.
func running(snap *store.Snapshot) []Worker {
	workers := []Worker{}
	for _, w := range slices.Concat(snap.Live(store.Drainer), snap.Live(store.Replayer)) {
		p := progressOf(w)
		if p != nil {
			*p = p.Under(snap.Settings.Paused, snap.Settings.Rate)
		}
		workers = append(workers, Worker{w.Role, w.Process.String(), w.Started.UTC(), p})
	}
	return workers
}
