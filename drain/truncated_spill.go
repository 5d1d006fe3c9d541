package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// The values of [Options.IfTruncated].
const (
	// TruncatedClaim makes the staged records pending that the broker has lost before their claim. Where
	// the group's offset has an epoch that ends before it, it takes the group to stand at that end.
	TruncatedClaim = "claim"
	// TruncatedIgnore takes the group's offsets as they are, whatever their epochs.
	TruncatedIgnore = "ignore"
)

// BlockedTruncated means that the spill can take no more, since the broker's log is another now.
// What only the store has is pending, as [TruncatedClaim] asked.
const BlockedTruncated = "truncated"

// errReplaced is in the chain of the refusal of a spill whose offsets name other records at the broker.
var errReplaced = errors.New("the log was replaced")

// storeOnly returns the ranges in which unclaimed and released records reach nobody, once the log is another from an offset on.
// A released record past the origin is one that an undo gave back, and that the application may not have consumed.
func storeOnly(p *store.Partition, from int64) map[spillway.State]spillway.Range {
	unclaimed, released := spillway.Range{From: from, To: store.All.To}, spillway.Range{From: from, To: store.All.To}
	if p.Origin != nil {
		released.From = max(from, *p.Origin)
	}
	return map[spillway.State]spillway.Range{spillway.Unclaimed: unclaimed, spillway.Released: released}
}

func countStoreOnly(ctx context.Context, spill *store.Spill, p *store.Partition, from int64) (n int64, err error) {
	for state, within := range storeOnly(p, from) {
		counts, err := spill.CountIn(ctx, p.ID, within)
		if err != nil {
			return 0, err
		}
		n += counts[state]
	}
	return n, nil
}

// settleTruncation adds to a refusal what the store alone holds, and claims that if the options say so.
func (r *logRun) settleTruncation(ctx context.Context, refusal error) error {
	truncations, count, err := r.findTruncations(ctx)
	if err != nil {
		return fmt.Errorf("%w. Which records only the store still has could not be checked (%s): see spillway verify", refusal, err.Error())
	}
	if len(truncations) == 0 {
		return fmt.Errorf("%w. The store's row may also be damaged: see spillway verify", refusal)
	}
	var where []string
	var parts []int64
	open := false
	for _, c := range truncations {
		if err := r.noteTruncation(ctx, c); err != nil {
			return fmt.Errorf("%w. Do not purge the spill before spillway verify, since the store could not note that (%s)", refusal, err.Error())
		}
		where, parts, open = append(where, fmt.Sprintf("%s from offset %d", c.row.Partition, c.from)), append(parts, c.row.ID), open || c.row.Intent != nil
	}
	only := "The store holds the only copy of what it staged of " + listOf(where)
	switch {
	case r.opts.IfTruncated == TruncatedClaim && !r.opts.CopyOnly:
	case count > 0 || open:
		return fmt.Errorf("%w. %s, and no replay delivers %s there: to make that pending, run this drain with --if-truncated claim", refusal, only, text.Plural(count, "unclaimed record"))
	default:
		return fmt.Errorf("%w. %s, so replay what is pending", refusal, only)
	}
	var claimed int64
	if err := r.spill.Update(ctx, store.Lock{Parts: parts}, func(tx *store.Tx) error {
		claimed = 0
		for _, c := range truncations {
			n, err := claimStoreOnly(tx, tx.Partition(c.row.ID), c.from)
			if err != nil {
				return err
			}
			claimed += n
		}
		if claimed == 0 {
			return nil
		}
		_, err := tx.Audit("claim", ledgerChanges{Group: r.opts.Group, Moves: []Move{}, Claimed: claimed})
		return err
	}); err != nil {
		return err
	}
	r.started, r.blocked = true, BlockedTruncated
	r.notify("%s. Made %s pending; the group has not been moved.", only, text.Plural(claimed, "record"))
	return nil
}

// claimStoreOnly also closes an open intent, which no later drain could: its range becomes a repeat at worst.
func claimStoreOnly(tx *store.Tx, p *store.Partition, from int64) (claimed int64, err error) {
	if p.Intent != nil && !rewinding(p) {
		if claimed, err = tx.MoveRange(p, spillway.Range(*p.Intent), spillway.Pending, spillway.Unclaimed); err != nil {
			return 0, err
		}
	}
	p.Intent = nil
	for state, within := range storeOnly(p, from) {
		n, err := tx.MoveRange(p, within, spillway.Pending, state)
		if err != nil {
			return 0, err
		}
		claimed += n
	}
	return claimed, nil
}

// truncatedAt is a partition whose log is another from an offset on.
type truncatedAt struct {
	row  *store.Partition
	from int64
}

// noteTruncation keeps a truncation in the store for a purge, which does not ask the broker.
func (r *logRun) noteTruncation(ctx context.Context, c truncatedAt) error {
	return r.spill.Update(ctx, store.Lock{Parts: []int64{c.row.ID}}, func(tx *store.Tx) error {
		tx.Partition(c.row.ID).Truncated = &c.from
		return nil
	})
}

// findTruncations also counts the records that only the store still has.
func (r *logRun) findTruncations(ctx context.Context) (truncations []truncatedAt, count int64, err error) {
	snap, err := r.spill.Snapshot(ctx)
	if err != nil {
		return nil, 0, err
	}
	extents, err := r.extents(ctx)
	if err != nil {
		return nil, 0, err
	}
	for _, row := range snap.Partitions {
		if !slices.Contains(r.opts.Topics, row.Topic) {
			continue
		}
		from := new(int64(0))
		if extent, exists := extents[row.Partition]; exists {
			if from, err = r.findTruncation(ctx, row, extent); err != nil {
				return nil, 0, err
			}
		} else if row.TopicID == "" { // Its broker may only be down.
			continue
		}
		if from == nil {
			continue
		}
		n, err := countStoreOnly(ctx, r.spill, row, *from)
		if err != nil {
			return nil, 0, err
		}
		truncations, count = append(truncations, truncatedAt{row, *from}), count+n
	}
	return truncations, count, nil
}
