package relay

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay"
)

// followUntil stages and claims until await returns, which is told how many records are not yet staged.
func (r *run) followUntil(ctx context.Context, opts drain.Options, await func(ctx context.Context, unstaged *atomic.Int64) error) error {
	following, stop := context.WithCancel(ctx)
	defer stop()
	var unstaged atomic.Int64
	report := opts.Progress
	opts.Follow, opts.Wait, opts.Progress = true, 0, func(p drain.Progress) {
		unstaged.Store(p.Total - p.Done)
		report(p)
	}
	var errWatch error
	var watching sync.WaitGroup
	watching.Go(func() {
		defer stop()
		errWatch = await(following, &unstaged)
	})
	err := r.drainRoundWithRetry(following, opts)
	stop()
	watching.Wait()
	return cmp.Or(unlessCancelled(err), unlessCancelled(errWatch), ctx.Err())
}

// awaitShortRound waits until a short round would deliver what is left, or fresh records are no longer to go first.
// It also gives up where the target works and does not gain, since the backlog would then never end.
func (r *run) awaitShortRound(ctx context.Context, unstaged *atomic.Int64) error {
	for before := (tally{}); ; {
		if err := concurrent.Sleep(ctx, pollEvery); err != nil {
			return err
		}
		snap, err := r.snapshot(ctx)
		if err != nil {
			return err
		}
		p, now := lo.FromPtr(r.progress.Load()), tally{at: time.Now(), left: unstaged.Load() + snap.Untaken() + snap.Count(spillway.Pending)}
		if r.followed = snap.Settings.Priorities.FreshFirst; !r.followed || float64(now.left) <= p.Rate*nearSeconds {
			return nil
		}
		waitedOut := p.Breaker != breaker.Closed || p.LimitedBy == replay.LimitedByPause || p.LimitedBy == replay.LimitedByRetries || lo.FromPtr(p.Tenants).Down > 0
		if before.at.IsZero() || waitedOut || now.left < before.left {
			before = now
		} else if now.at.Sub(before.at) >= gainOver {
			r.Replay.Notify("The backlog does not shrink while new records go first. So that it can end, they now wait at the broker until it is delivered.")
			return nil
		}
	}
}

func (r *run) snapshot(ctx context.Context) (*store.Snapshot, error) {
	spill, err := store.Of(r.store).Spill(ctx, r.Replay.Spill)
	if err != nil {
		return nil, err
	}
	return spill.Snapshot(ctx)
}
