package staging

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// Protected is what a watch has copied into a spill against retention, as of its last look at the broker.
type Protected struct {
	// Missed counts the unclaimed records that expired ahead of the group, or that it may have jumped over.
	// The application will not read them, and they stay in the spill until a person claims or releases them.
	Missed int64 `json:"missed"`
	// Spare counts the other unclaimed copies, which the application can still read at the broker.
	Spare int64 `json:"spare"`
	// Lost counts the offsets that expired ahead of the group before they could be copied. MaybeLost counts those that
	// expired uncopied where the group may have jumped: the application either consumed them in time, or never will.
	Lost      int64 `json:"lost"`
	MaybeLost int64 `json:"maybe_lost"`
	// LostIn has, for each partition, a range that holds both.
	LostIn []Lost `json:"lost_in,omitempty"`
	// Behind means that the group still stands before expired records, so that its jump is yet to come.
	Behind bool `json:"behind"`
	// Topics are those in which a watch still looks after copies.
	Topics []string `json:"topics,omitempty"`
	// LookedAt is the oldest last look at a partition with copies. It is zero without one.
	LookedAt time.Time `json:"looked_at,omitzero"`
}

// Awaiting returns how many unclaimed records wait for a person. A watch's spare copies do not.
func (l Ledger) Awaiting() int64 {
	if l.Protected == nil {
		return l.States[spillway.Unclaimed]
	}
	return l.States[spillway.Unclaimed] - l.Protected.Spare
}

// protectedOf returns nil for a spill that no watch has protected.
func protectedOf(ctx context.Context, sp *store.Spill, snap *store.Snapshot) (*Protected, error) {
	var sum *Protected
	for _, p := range snap.Partitions {
		g := p.Protection
		if g == nil {
			continue
		}
		if sum == nil {
			sum = &Protected{}
		}
		missed, err := sp.CountUnclaimed(ctx, p, p.Missed())
		if err != nil {
			return nil, err
		}
		drained, err := sp.CountUnclaimed(ctx, p, p.Read.Without(g.Copies).Without(p.Missed()))
		if err != nil {
			return nil, err
		}
		sum.Missed, sum.Spare = sum.Missed+missed, sum.Spare+max(0, p.Count(spillway.Unclaimed)-missed-drained)
		sum.Lost, sum.MaybeLost = sum.Lost+g.Lost, sum.MaybeLost+g.MaybeLost
		if g.LostIn.Len() > 0 {
			sum.LostIn = append(sum.LostIn, Lost{p.Partition, g.LostIn})
		}
		sum.Behind = sum.Behind || g.Tracking && *p.Origin < g.Start
		if p.Protecting() && !slices.Contains(sum.Topics, p.Topic) {
			sum.Topics = append(sum.Topics, p.Topic)
		}
		if len(g.Copies) > 0 && (sum.LookedAt.IsZero() || g.Looked.Before(sum.LookedAt)) {
			sum.LookedAt = g.Looked
		}
	}
	return sum, nil
}
