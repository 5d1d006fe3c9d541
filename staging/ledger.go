package staging

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// Ledger is the count of a spill's staged records in each state.
type Ledger struct {
	Spill  string `json:"spill"`
	Staged int64  `json:"staged"`
	// States has every state, and adds up to Staged.
	States map[spillway.State]int64 `json:"states"`
	// Lost is what expired at the broker before it could be staged.
	Lost []Lost `json:"lost"`
	// Packed means that the records are kept in packs. PackTo is where, unless that is the database.
	Packed bool   `json:"packed,omitempty"`
	PackTo string `json:"pack_to,omitempty"`
	// Protected is nil unless a watch has protected the spill.
	Protected *Protected `json:"protected,omitempty"`
}

// Lost is a range of offsets that expired before it was read.
type Lost struct {
	spillway.Partition
	spillway.Range
}

// Ledger returns a spill's ledger at one moment. It takes no longer for more records, but for counting those of [Protected.Missed].
func (s *Store) Ledger(ctx context.Context, spill string) (Ledger, error) {
	sp, err := store.Of(s).Spill(ctx, spill)
	if err != nil {
		return Ledger{}, err
	}
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return Ledger{}, err
	}
	ledger := Ledger{Spill: sp.Name, States: map[spillway.State]int64{}, Lost: []Lost{}, Packed: sp.Layout.Packed, PackTo: sp.Layout.PackTo}
	for _, state := range spillway.States() {
		ledger.States[state] = snap.Count(state)
	}
	for _, p := range snap.Partitions {
		ledger.Staged += p.Staged
		for _, r := range p.Lost {
			ledger.Lost = append(ledger.Lost, Lost{p.Partition, r})
		}
	}
	ledger.Protected, err = protectedOf(ctx, sp, snap)
	return ledger, err
}
