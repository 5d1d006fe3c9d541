package drain

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// copy returns once every span has been read, by this drain or by another.
func (r *logRun) copy(ctx context.Context) error {
	for {
		snap, busy, err := r.look(ctx)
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
		case len(mine) == 0:
			err = sleep(ctx, poll)
		default:
			err = r.copyShare(ctx, mine, len(snap.Live(store.Drainer)))
		}
		if err != nil {
			return err
		}
	}
}

// look reports the progress, and returns the partitions that have ranges left to read.
func (r *logRun) look(ctx context.Context) (snap *store.Snapshot, busy []*store.Partition, err error) {
	if snap, err = r.spill.Snapshot(ctx); err != nil {
		return nil, nil, err
	}
	rows := byName(snap.Partitions)
	r.progress = Progress{}
	live, holding, elsewhere := snap.Live(store.Drainer), false, false
	for _, s := range r.spans {
		p := rows[s.part.Partition]
		if p == nil {
			return nil, nil, r.purged()
		}
		missing := p.Read.Missing(s.want).Len()
		r.progress.Total += s.want.Len()
		r.progress.Done += s.want.Len() - missing
		if missing > 0 {
			busy = append(busy, p)
			holding = holding || r.worker.Holds(p)
			elsewhere = elsewhere || slices.ContainsFunc(live, func(w store.WorkerInfo) bool { return w.ID == p.Drainer })
		}
	}
	if r.waiting.Load() > 0 {
		r.progress.Note = "waiting for the broker"
	} else if elsewhere && !holding {
		r.progress.Note = "another drain holds the rest"
	}
	r.report(r.progress)
	return snap, busy, nil
}

func (r *run) purged() error {
	return store.Sentence(store.ErrNoSpill, "spill %s has been purged meanwhile", r.opts.Spill)
}

// copyShare copies leased partitions to their ends, or until a drain comes or goes and the shares change.
func (r *logRun) copyShare(ctx context.Context, mine []*store.Partition, drains int) error {
	rows := byName(mine)
	var lanes []*lane
	for _, s := range r.spans {
		if p := rows[s.part.Partition]; p != nil {
			if missing := p.Read.Missing(s.want); len(missing) > 0 {
				lanes = append(lanes, &lane{span: s, missing: missing})
			}
		}
	}
	state := spillway.Unclaimed
	if r.opts.Group == "" {
		state = spillway.Pending
	}
	pipe := newPipeline(r, state)
	group, ctx := errgroup.WithContext(ctx)
	watching, done := context.WithCancel(ctx)
	group.Go(func() error {
		defer done()
		return pipe.run(ctx, lanes)
	})
	group.Go(func() error {
		for sleep(watching, poll) == nil {
			snap, _, err := r.look(ctx)
			if err != nil {
				return err
			}
			if len(snap.Live(store.Drainer)) != drains || r.worker.Err() != nil {
				pipe.stopping.Store(true)
			}
		}
		return nil
	})
	return group.Wait()
}
