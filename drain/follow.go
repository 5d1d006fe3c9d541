package drain

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// claimEvery is the longest that Follow copies, or idles, between two claims.
const claimEvery = time.Second

// follower is a run under Follow. Each round it looks at the ends, takes its
// share of the partitions, copies for a moment, and claims what is staged.
type follower struct {
	*logRun
	checked   time.Time // when the ends were last read
	tried     time.Time // when a claim was last tried
	tookOver  bool      // the group has been found free once
	toldMoved time.Time
}

// following is what a follower tells the other drains.
type following struct {
	// Follows is the same for those that want the same of the same partitions.
	Follows uint32 `json:"follows"`
}

func (f *follower) follow(ctx context.Context) error {
	o := &f.opts
	self := following{crc32.ChecksumIEEE(fmt.Append(nil, o.Topics, slices.Sorted(slices.Values(o.Partitions)), o.CopyOnly))}
	f.worker.Report(self)
	for f.blocked == "" {
		began := time.Now()
		if err := f.round(ctx, self); err != nil {
			return err
		}
		if err := sleep(ctx, poll-time.Since(began)); err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) round(ctx context.Context, self following) error {
	if err := f.extend(ctx, time.Since(f.checked) > 5*claimEvery); err != nil {
		return err
	}
	f.checked = time.Now()
	snap, busy, err := f.checkProgress(ctx)
	if err != nil {
		return err
	}
	mine, keep, err := f.share(ctx, snap, self)
	if err != nil {
		return err
	}
	began, added := time.Now(), f.added.Load()
	if err := f.copyShare(ctx, mine, len(snap.Live(store.Drainer))); err != nil {
		return err
	}
	if f.opts.Stop != nil && !f.stopped {
		// Where records keep arriving, a round that ends early is as near the end as a copy gets.
		if len(busy) == 0 || f.full() || len(mine) > 0 && time.Since(began) < claimEvery-poll {
			err = f.stopApplication(ctx)
		}
	} else if f.opts.Group != "" && !f.opts.CopyOnly && (f.added.Load() > added || time.Since(f.tried) >= claimEvery-poll) {
		err = f.claimShare(ctx, mine)
	}
	if err != nil || keep || len(mine) == 0 {
		return err
	}
	if err := f.worker.Release(ctx, store.IDs(mine)); err != nil {
		return err
	}
	return sleep(ctx, poll) // Long enough for the other drain to see them free.
}

// share leases this follower's partitions. Among followers of its own kind it
// keeps an even share. Any other drain needs each partition in its turn, so
// beside one it takes what is free, and only for the round.
func (f *follower) share(ctx context.Context, snap *store.Snapshot, self following) (mine []*store.Partition, keep bool, err error) {
	live, keep := map[int64]bool{f.worker.ID: true}, true
	for _, w := range snap.Live(store.Drainer) {
		var other following
		live[w.ID] = true
		keep = keep && (w.ID == f.worker.ID || json.Unmarshal(w.Report, &other) == nil && other == self)
	}
	share := len(f.spans)
	if keep {
		share = (share + len(live) - 1) / len(live)
	}
	var free []*store.Partition
	rows := byName(snap.Partitions)
	for _, s := range f.spans {
		if p := rows[s.part.Partition]; f.worker.Holds(p) {
			mine = append(mine, p)
		} else if !live[p.Drainer] {
			free = append(free, p)
		}
	}
	if len(mine) > share {
		return mine[:share], keep, f.worker.Release(ctx, store.IDs(mine[share:]))
	}
	taken, err := f.worker.Take(ctx, snap, free[:min(len(free), share-len(mine))])
	return append(mine, taken...), keep, err
}

// claimShare claims what is staged of leased partitions, and says when claiming stops or goes on.
func (f *follower) claimShare(ctx context.Context, mine []*store.Partition) error {
	rows := byName(mine)
	spans := slices.DeleteFunc(slices.Clone(f.spans), func(s *span) bool { return rows[s.part.Partition] == nil })
	if len(spans) == 0 {
		return nil
	}
	f.tried = time.Now()
	var found obstacles
	if err := f.claimWithRetry(ctx, spans, &found); err != nil {
		return err
	}
	group, limited := text.Safe(f.opts.Group), !f.tookOver && f.opts.Wait > 0
	switch {
	case len(found.gaps) > 0:
		f.blocked = BlockedUnstagedGap
	case found.active:
		const note = "not claiming: the application is in its group"
		if limited {
			f.startWaitForMembers()
			if f.waitIsOver() {
				f.blocked, f.members = BlockedLiveMembers, found.members
			}
		} else if f.whyNotClaiming != note {
			f.notify("Group %s has %s, so the application is running. Staging goes on, but nothing is claimed until it has stopped.",
				group, text.Plural(int64(len(found.members)), "live member"))
		}
		f.whyNotClaiming = note
	case f.watch.offsetsMoving():
		f.whyNotClaiming = noteWatching
		if f.watch.signs < 2 {
			break
		}
		if limited {
			f.startWait("the offsets of group " + group + " to stand still")
			if f.waitIsOver() {
				f.blocked = BlockedGroupMoved
			}
		} else if time.Since(f.toldMoved) > eventEvery {
			f.notify("The offsets of group %s move though it has no members, as under a consumer that assigns its partitions by hand. Nothing is claimed until they stand still: stop that consumer.", group)
		}
		f.toldMoved = time.Now()
	default:
		if f.whyNotClaiming != "" && f.whyNotClaiming != noteWatching {
			f.notify("The members of group %s have left. Claiming from where they stopped.", group)
		}
		f.whyNotClaiming, f.tookOver = "", true
	}
	return nil
}
