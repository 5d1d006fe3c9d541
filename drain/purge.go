package drain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// PurgeOptions says what to purge.
type PurgeOptions struct {
	// Spill may be left out where the store holds one.
	Spill string
	// Force deletes the records of [PurgeResult.OnlyCopy] too, and goes on where catch-up topics or objects cannot be removed.
	Force bool
	// OpenCatchup connects to the cluster on which a recovery has made its topics and group, so that the purge removes
	// them. It is called only for such a spill, and the caller closes the source. Without it they are left.
	OpenCatchup func(ctx context.Context, address string) (source.Source, error)
	// Confirm sees what would be deleted, before anything is. Its error ends the purge.
	Confirm func(PurgeResult) error
	// Progress counts deleted records.
	Progress func(Progress)
}

// PurgeResult is the spill's last ledger, and what the purge did.
type PurgeResult struct {
	// Ledger names no spill if all that was left to do was the rest of an earlier purge.
	staging.Ledger
	// Blocked is empty, or why nothing was deleted: [BlockedRunning], [BlockedOpenIntent], [BlockedUnsettled],
	// [BlockedOnlyCopy], or [BlockedLiveMembers] for those of the catch-up group.
	Blocked string `json:"blocked"`
	// OnlyCopy counts the unclaimed and released records past a truncation that a drain or an undo has found,
	// or else the missed records that a watch has kept.
	OnlyCopy int64 `json:"only_copy,omitempty"`
	// Unchecked counts a watch's spare copies, if the group is about to jump over them, or the watch has not
	// looked for so long that they may have expired. They too take Force.
	Unchecked int64 `json:"unchecked,omitempty"`
	// Filter is the expression that dropped the filtered records, and Filtered names the first of those.
	Filter   string   `json:"filter"`
	Filtered []string `json:"filtered"`
	// CatchupTopics and CatchupGroup are what a recovery has made at CatchupBroker. CatchupLeft, if not empty, is why they were not removed.
	CatchupTopics []string `json:"catchup_topics,omitempty"`
	CatchupGroup  string   `json:"catchup_group,omitempty"`
	CatchupBroker string   `json:"catchup_broker,omitempty"`
	CatchupLeft   string   `json:"catchup_left,omitempty"`
	// PackFolder names the spill's own folder at PackTo, which is deleted whole.
	PackFolder string `json:"pack_folder,omitempty"`
	// Purged means that the spill is gone, though an interrupt may have left some of its rows.
	Purged  bool  `json:"purged"`
	Deleted int64 `json:"deleted"`
	// Objects counts those that were deleted outside the database, and ObjectBytes is their size.
	Objects     int64 `json:"objects,omitempty"`
	ObjectBytes int64 `json:"object_bytes,omitempty"`
	// ObjectsLeft says, for each folder of packs that Force has left, where it is and why.
	ObjectsLeft []string `json:"objects_left,omitempty"`
	// BytesBefore and BytesAfter are the size of the whole store, without those objects.
	BytesBefore int64 `json:"bytes_before"`
	BytesAfter  int64 `json:"bytes_after"`
}

const namedFiltered = 10

// staleLook is how long after a watch's last look a purge believes that the broker still has the spare copies.
const staleLook = 10 * time.Minute

var errBlocked = errors.New("blocked")

// Purge deletes a spill whose records are all settled, keeps its audit trail,
// and gives the space back. The spill vanishes at once, and its rows follow in
// small transactions. If that is cut short, any later Purge finishes it.
func Purge(ctx context.Context, st *staging.Store, opts PurgeOptions) (result PurgeResult, err error) {
	s := store.Of(st)
	result.Filtered = []string{}
	unfinished, err := s.PurgeUnfinished(ctx)
	if err != nil {
		return result, err
	}
	spill, err := s.Spill(ctx, opts.Spill)
	// Without a name, a rerun must not take the store's next spill for the one that was meant.
	if unfinished && (opts.Spill == "" && (err == nil || errors.Is(err, store.ErrWhichSpill)) || errors.Is(err, store.ErrNoSpill)) {
		spill, err = nil, nil
	}
	if errors.Is(err, store.ErrNoSpill) { // An earlier purge may have deleted every row, and been stopped before it gave the space back.
		finish, errFinish := leftSpace(ctx, s, opts.Spill)
		if finish || errFinish != nil {
			err = errFinish
		}
	}
	if err != nil {
		return result, err
	}
	if result.BytesBefore, err = s.DB().Size(ctx); err != nil {
		return result, s.DB().Explain(err)
	}
	result.BytesAfter = result.BytesBefore
	if spill != nil {
		if err := result.remove(ctx, st, spill, opts); err != nil || result.Blocked != "" {
			return result, err
		}
	}
	result.Purged = true
	if result.Deleted, err = s.DeletePurged(ctx, func(done, total int64) {
		if opts.Progress != nil {
			opts.Progress(Progress{Done: done, Total: total})
		}
	}); err != nil {
		return result, err
	}
	if err = s.DB().Reclaim(ctx); err == nil {
		result.BytesAfter, err = s.DB().Size(ctx)
	}
	if err != nil {
		return result, s.DB().Explain(err)
	}
	cleared, err := s.ClearPurged(ctx, opts.Force)
	result.Objects, result.ObjectBytes, result.ObjectsLeft = cleared.Objects, cleared.Bytes, cleared.Left
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("the spill is purged, but not all of its packs are deleted: %w. Then run spillway purge again, or leave them there with --force", err)
	}
	return result, err
}

// leftSpace reports whether the spill, or any if none is named, has been purged from a store that still takes its space.
func leftSpace(ctx context.Context, s *store.Store, name string) (bool, error) {
	purged, err := s.Purged(ctx)
	if err != nil || !slices.ContainsFunc(purged, func(sp *store.Spill) bool { return name == "" || sp.Name == name }) {
		return false, err
	}
	return s.DB().Unreclaimed(ctx)
}

func (r *PurgeResult) remove(ctx context.Context, st *staging.Store, spill *store.Spill, opts PurgeOptions) error {
	snap, err := spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	if r.Ledger, err = st.Ledger(ctx, spill.Name); err != nil {
		return err
	}
	r.Blocked = purgeBlocker(snap)
	if r.Blocked != "" {
		return nil
	}
	for _, p := range snap.Partitions {
		if p.Truncated == nil {
			continue
		}
		n, err := countStoreOnly(ctx, spill, p, *p.Truncated)
		if err != nil {
			return err
		}
		r.OnlyCopy += n
	}
	if p := r.Protected; p != nil {
		r.OnlyCopy = max(r.OnlyCopy, p.Missed) // After a truncation both count the same records.
		if p.Behind || snap.Now.Sub(p.LookedAt) > staleLook {
			r.Unchecked = p.Spare
		}
	}
	if r.OnlyCopy+r.Unchecked > 0 && !opts.Force {
		r.Blocked = BlockedOnlyCopy
		return nil
	}
	if rules := snap.Settings.Rules; rules != nil {
		r.Filter = rules.Filter
	}
	for _, p := range snap.Partitions {
		if left := namedFiltered - len(r.Filtered); left > 0 && p.Count(spillway.Filtered) > 0 {
			offsets, err := spill.Offsets(ctx, p.ID, store.All, left, spillway.Filtered)
			if err != nil {
				return err
			}
			for _, offset := range offsets {
				r.Filtered = append(r.Filtered, spillway.ID{Topic: p.Topic, Partition: p.Number, Offset: offset}.String())
			}
		}
	}
	made := snap.Settings.Recovery
	r.CatchupTopics, r.CatchupGroup, r.CatchupBroker = slices.Sorted(maps.Keys(made.Topics)), made.Group, made.Address
	if r.PackFolder, err = spill.PackFolder(ctx); err != nil && !opts.Force {
		return fmt.Errorf("nothing was purged, since the packs could not be deleted: %w. To leave them where they are, add --force", err)
	}
	if opts.Confirm != nil {
		if err := opts.Confirm(*r); err != nil {
			return err
		}
	}
	if err := r.removeCatchup(ctx, spill, opts); err != nil || r.Blocked != "" {
		return err
	}
	err = spill.Remove(ctx, func(now *store.Snapshot) (any, error) {
		r.Blocked = purgeBlocker(now)
		if r.Blocked != "" {
			return nil, errBlocked
		}
		recounted := slices.ContainsFunc(spillway.States(), func(s spillway.State) bool {
			watched := r.Protected != nil && (s == spillway.Unclaimed || s == spillway.Released) // A watch changes those all the time.
			return !watched && now.Count(s) != r.States[s]
		})
		if !opts.Force && newlyMissed(snap, now) {
			return nil, errors.New("records of the spill expired at the broker while the purge waited, so nothing was deleted. See them with spillway status")
		}
		if recounted || !maps.Equal(truncations(snap), truncations(now)) {
			return nil, errors.New("the spill changed while the purge waited, so nothing was deleted. Run it again")
		}
		return r.Ledger, nil
	})
	if errors.Is(err, errBlocked) {
		r.Ledger, err = st.Ledger(ctx, spill.Name)
	}
	return err
}

func truncations(snap *store.Snapshot) map[spillway.Partition]int64 {
	from := map[spillway.Partition]int64{}
	for _, p := range snap.Partitions {
		if p.Truncated != nil {
			from[p.Partition] = *p.Truncated
		}
	}
	return from
}

// newlyMissed reports whether a watch has come to keep further copies between two snapshots.
func newlyMissed(before, now *store.Snapshot) bool {
	rows := byName(before.Partitions)
	return slices.ContainsFunc(now.Partitions, func(p *store.Partition) bool {
		missed := p.Missed().Intersect(p.Read)
		if row := rows[p.Partition]; row != nil {
			missed = missed.Without(row.Missed().Intersect(row.Read))
		}
		return len(missed) > 0 && p.Count(spillway.Unclaimed) > 0
	})
}

func purgeBlocker(snap *store.Snapshot) string {
	switch {
	case anyRunning(snap):
		return BlockedRunning
	case slices.ContainsFunc(snap.Partitions, func(p *store.Partition) bool { return p.Intent != nil }):
		return BlockedOpenIntent
	case snap.Count(store.Undelivered...) > 0:
		return BlockedUnsettled
	}
	return ""
}

func anyRunning(snap *store.Snapshot) bool {
	return slices.ContainsFunc(snap.Workers, func(w store.WorkerInfo) bool { return w.Live })
}
