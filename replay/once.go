package replay

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/once"
	"github.com/spillway/spillway/replay/target"
)

// exactlyOnce returns the target through which a worker's session delivers. For
// one in the store's own database, that commits each call with its progress.
func (r *run) exactlyOnce(ctx context.Context, worker *store.Worker) (target.Target, error) {
	joiner, ok := r.target.(once.Joiner)
	if !ok {
		return r.target, nil
	}
	c := &committer{spill: r.spill, worker: worker, parts: map[spillway.Partition]int64{}}
	joined, whyNot, err := joiner.Join(ctx, r.spill.Store().DB(), c.commit)
	switch {
	case err != nil:
		return nil, err
	case joined == nil:
		r.opts.Notify("Delivering at least once, so a crash may run the statements again for some records: " + whyNot + ".")
		return r.target, nil
	}
	r.opts.Notify("Delivering exactly once: the target is the store's own database, so the statements commit with the progress.")
	return joined, nil
}

// committer is a [once.Commit] under one worker's leases. The session's own
// save of the same records later changes nothing, since they are not pending.
type committer struct {
	spill  *store.Spill
	worker *store.Worker

	mu    sync.Mutex
	parts map[spillway.Partition]int64
}

func (c *committer) commit(ctx context.Context, batch []*target.Delivery, run func(*sql.Conn, []int) error) error {
	refs, parts, err := c.locate(ctx, batch)
	if err != nil {
		return err
	}
	return c.spill.Update(ctx, store.Lock{Parts: parts, Worker: c.worker}, func(tx *store.Tx) error {
		states, err := tx.States(refs)
		if err != nil {
			return err
		}
		var pending []int
		for i, state := range states {
			switch state {
			case spillway.Pending:
				pending = append(pending, i)
			case spillway.Delivered, "": // A commit went through unheard, and the record may since have been deleted.
			default: // The session is about to see that, and will then not send it again.
				return spillway.Unavailable.Wrap(fmt.Errorf("record %s has meanwhile become %s", text.Safe(batch[i].ID().String()), state))
			}
		}
		if len(pending) == 0 {
			return nil
		}
		if err := run(tx.Conn.Raw, pending); err != nil {
			return err
		}
		_, err = tx.Move(refs, spillway.Delivered, spillway.Pending)
		return err
	})
}

// locate returns the records' places in the store, and their partitions.
func (c *committer) locate(ctx context.Context, batch []*target.Delivery) (refs []store.Ref, parts []int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range batch {
		name := spillway.Partition{Topic: d.Topic, Number: d.Partition}
		if _, known := c.parts[name]; !known { // A drain may add partitions while the session runs.
			snap, err := c.spill.Snapshot(ctx)
			if err != nil {
				return nil, nil, err
			}
			for _, p := range snap.Partitions {
				c.parts[p.Partition] = p.ID
			}
		}
		refs, parts = append(refs, store.Ref{Part: c.parts[name], Offset: d.Offset}), append(parts, c.parts[name])
	}
	slices.Sort(parts)
	return refs, slices.Compact(parts), nil
}
