package relay

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const (
	checkSizeEvery = 250 * time.Millisecond
	pruneEvery     = 2 * time.Second
)

// limitStore keeps the store bounded until ctx ends: it deletes old settled rows, and
// pauses the drain while too many others remain. A long deletion delays no pause.
func (r *run) limitStore(ctx context.Context) {
	var tasks sync.WaitGroup
	tasks.Go(func() { r.repeat(ctx, checkSizeEvery, "Cannot measure the store", r.checkSize) })
	r.repeat(ctx, pruneEvery, "Cannot delete settled rows", func(ctx context.Context) error {
		_, err := r.spill.Prune(ctx, r.Keep)
		return err
	})
	tasks.Wait()
}

func (r *run) repeat(ctx context.Context, every time.Duration, failure string, task func(context.Context) error) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for warned := false; ; {
		err := task(ctx)
		if err != nil && ctx.Err() == nil && !warned {
			r.Replay.Notify(failure + ", and will try again: " + err.Error())
		}
		warned = err != nil
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (r *run) checkSize(ctx context.Context) error {
	snap, err := r.spill.Snapshot(ctx)
	if err != nil || r.MaxStore < 0 {
		return err
	}
	kept := lo.SumBy(snap.Partitions, func(p *store.Partition) int64 { return lo.Ternary(p.OnlyWatched(), 0, p.Kept()) }) // No relay could free those.
	switch full := r.full.Load(); {
	case !full && kept >= r.MaxStore:
		r.full.Store(true)
		r.Replay.Notify(fmt.Sprintf("The drain pauses: the spill holds %s of records, and --max-store is %s. %s pending, and settled rows stay for %s (--keep). The rest waits at the broker: mind its retention.",
			text.Bytes(kept), text.Bytes(r.MaxStore), text.Count(snap.Count(spillway.Pending)), text.Duration(r.Keep)))
	case full && kept < r.MaxStore-r.MaxStore/10:
		r.full.Store(false)
		r.Replay.Notify("The drain goes on: the spill is down to " + text.Bytes(kept) + " of records.")
	}
	return nil
}
