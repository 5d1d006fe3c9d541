package drain

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// copy returns once every span has been read, by this drain or by another.
func (r *logRun) copy(ctx context.Context) error {
	for {
		snap, busy, err := r.checkProgress(ctx)
		if err != nil {
			return err
		}
		taken, surplus, err := r.worker.Balance(ctx, snap, busy)
		if err != nil {
			return err
		}
		var spare []*store.Partition
		mine := taken
		for _, p := range snap.Partitions {
			switch {
			case !r.worker.Holds(p):
			case slices.Contains(busy, p) && !slices.Contains(surplus, p):
				mine = append(mine, p)
			default:
				spare = append(spare, p)
			}
		}
		if len(spare) > 0 {
			if err := r.worker.Release(ctx, store.IDs(spare)); err != nil {
				return err
			}
		}
		switch {
		case len(busy) == 0:
			return nil
		case len(mine) == 0 || r.full():
			err = sleep(ctx, poll)
		default:
			err = r.copyShare(ctx, mine, len(snap.Live(store.Drainer)))
		}
		if err != nil {
			return err
		}
	}
}

// checkProgress reports the progress, and returns the partitions that have ranges left to read.
func (r *logRun) checkProgress(ctx context.Context) (snap *store.Snapshot, busy []*store.Partition, err error) {
	if snap, err = r.spill.Snapshot(ctx); err != nil {
		return nil, nil, err
	}
	rows := byName(snap.Partitions)
	var progress Progress
	live, holding, elsewhere := snap.Live(store.Drainer), false, false
	for _, s := range r.spans {
		p := rows[s.part.Partition]
		if p == nil {
			return nil, nil, r.purged()
		}
		missing := p.Read.Missing(s.want).Len()
		total := spillway.Range{From: min(s.first, s.want.From), To: s.want.To}.Len()
		progress.Total += total
		progress.Lost += p.Lost.Len()
		progress.Done += total - missing
		if missing > 0 {
			busy = append(busy, p)
			holding = holding || r.worker.Holds(p)
			elsewhere = elsewhere || slices.ContainsFunc(live, func(w store.WorkerInfo) bool { return w.ID == p.Drainer })
		}
	}
	throttler, hasQuota := r.log.(source.Throttler)
	switch {
	case r.waiting.Load() > 0:
		progress.WaitingFor, progress.Note = WaitingForBroker, noteBroker
	case r.full() && len(busy) > 0:
		progress.WaitingFor, progress.Note = WaitingForRoom, noteFull
	case r.whyNotClaiming == noteWatching:
		progress.WaitingFor, progress.Note = WaitingForOffsets, noteWatching
	case r.whyNotClaiming != "":
		progress.WaitingFor, progress.Note = WaitingForMembers, r.whyNotClaiming
	case elsewhere && !holding:
		progress.WaitingFor, progress.Note = WaitingForOthers, "another drain holds the rest"
	case hasQuota && len(busy) > 0 && throttler.Throttled():
		progress.WaitingFor, progress.Note = WaitingForQuota, "held to the broker's quota"
	}
	r.report(progress)
	return snap, busy, nil
}

func (r *run) purged() error {
	return errkind.Errorf(store.ErrNoSpill, "spill %s has been purged meanwhile", r.opts.Spill)
}

// copyShare copies leased partitions to their ends, or until a drain comes or goes and the
// shares change. Under Follow it also ends when a claim is due.
func (r *logRun) copyShare(ctx context.Context, mine []*store.Partition, drains int) error {
	rows := byName(mine)
	var copies []*partitionCopy
	for _, s := range r.spans {
		if p := rows[s.part.Partition]; p != nil {
			if missing := p.Read.Missing(s.want); len(missing) > 0 {
				copies = append(copies, &partitionCopy{span: s, missing: missing})
			}
		}
	}
	if len(copies) == 0 {
		return nil
	}
	began := time.Now()
	if r.opts.Follow { // A round may end before each partition has had a turn.
		rand.Shuffle(len(copies), func(i, j int) { copies[i], copies[j] = copies[j], copies[i] })
	}
	state := spillway.Unclaimed
	if r.opts.Group == "" {
		state = spillway.Pending
	}
	pipe := &pipeline{logRun: r, stage: func(ctx context.Context, batches []store.Batch, epochs map[int64]*store.Epoch) error {
		return r.stage(ctx, batches, state, epochs)
	}}
	group, ctx := errgroup.WithContext(ctx)
	watching, done := context.WithCancel(ctx)
	group.Go(func() error {
		defer done()
		return pipe.run(ctx, copies)
	})
	group.Go(func() error {
		for sleep(watching, poll) == nil {
			snap, _, err := r.checkProgress(ctx)
			if err != nil {
				return err
			}
			now := len(snap.Live(store.Drainer))
			if now != drains || r.worker.Err() != nil || r.opts.Follow && time.Since(began) >= claimEvery-poll {
				pipe.stopping.Store(true)
			}
			if now > drains { // On a slow store, the newcomer would wait long for its share.
				pipe.discarding.Store(true)
			}
		}
		return nil
	})
	return group.Wait()
}
