package store

import (
	"context"
	"time"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
)

func (p *Partition) lease(role Role) *int64 {
	if role == Drainer {
		return &p.Drainer
	}
	return &p.Replayer
}

// Holds reports whether the worker had the partition's lease when p was read.
func (w *Worker) Holds(p *Partition) bool { return *p.lease(w.role) == w.ID }

// Balance moves the worker toward an even share of the partitions that have
// work, which must come from snap. It returns the partitions that it has
// taken, and those that it should finish with and then [Worker.Release].
func (w *Worker) Balance(ctx context.Context, snap *Snapshot, busy []*Partition) (taken, surplus []*Partition, err error) {
	live := max(1, len(snap.Live(w.role)))
	return w.takeUpTo(ctx, snap, busy, (len(busy)+live-1)/live)
}

// Take leases those of the partitions, which must come from snap, that no live worker holds.
func (w *Worker) Take(ctx context.Context, snap *Snapshot, parts []*Partition) ([]*Partition, error) {
	taken, _, err := w.takeUpTo(ctx, snap, parts, len(parts))
	return taken, err
}

func (w *Worker) takeUpTo(ctx context.Context, snap *Snapshot, parts []*Partition, share int) (taken, surplus []*Partition, err error) {
	if err := w.Err(); err != nil {
		return nil, nil, err
	}
	present, err := w.spill.expireWorkers(ctx, snap.Workers, func(other WorkerInfo) bool { return other.ID == w.ID })
	if err != nil {
		return nil, nil, err
	}
	if !present[w.ID] {
		return nil, nil, errkind.Errorf(ErrLeaseLost, "another process has taken over from this %s", w.role)
	}
	var mine, free []*Partition
	for _, p := range parts {
		if w.Holds(p) {
			mine = append(mine, p)
		} else if !present[*p.lease(w.role)] {
			free = append(free, p)
		}
	}
	if len(mine) >= share || len(free) == 0 {
		return nil, mine[min(share, len(mine)):], nil
	}
	free = free[:min(len(free), share-len(mine))]
	err = w.spill.Update(ctx, Lock{Parts: IDs(free)}, func(tx *Tx) error {
		taken = nil
		for _, seen := range free {
			p := tx.Partition(seen.ID)
			if holder := p.lease(w.role); *holder == *seen.lease(w.role) || *holder == w.ID {
				*holder = w.ID
				taken = append(taken, p)
			}
		}
		return nil
	})
	return taken, nil, err
}

// expireWorkers ends the workers that have expired, and returns those that remain. Once
// ended, a worker's heartbeat fails, so it never again trusts its leases.
func (s *Spill) expireWorkers(ctx context.Context, workers []WorkerInfo, spare func(WorkerInfo) bool) (present map[int64]bool, err error) {
	present = map[int64]bool{}
	for _, other := range workers {
		var ended int64
		if !other.Live && !spare(other) {
			if err := s.db.Statement(ctx, func(c *database.Conn) (err error) {
				ended, err = c.Exec("UPDATE spillway_workers SET ended = 1 WHERE id = ? AND seen_at = ?", other.ID, other.Seen.UnixMilli())
				return err
			}); err != nil {
				return nil, err
			}
		}
		present[other.ID] = ended == 0
		if ended > 0 && other.Process.Client != s.db.Client() {
			// Without the right to evict, its locks last until the database times its transaction out.
			_ = s.db.Evict(ctx, other.Process.Client)
		}
	}
	return present, nil
}

// expireWhileWaiting ends the expired workers of other processes until done is
// called. One that froze in a transaction may hold the lock that the caller waits for.
func (s *Spill) expireWhileWaiting(ctx context.Context) (done func()) {
	finished := make(chan struct{})
	timer := time.AfterFunc(heartbeat, func() {
		for {
			// After a failure the wait goes on, and so does this.
			if snap, err := s.Snapshot(ctx); err == nil {
				_, _ = s.expireWorkers(ctx, snap.Workers, func(w WorkerInfo) bool { return w.Process.Client == s.db.Client() })
			}
			select {
			case <-finished:
				return
			case <-time.After(heartbeat):
			}
		}
	})
	return func() {
		timer.Stop()
		close(finished)
	}
}

// Release gives up the leases of partitions.
func (w *Worker) Release(ctx context.Context, parts []int64) error {
	return w.spill.Update(ctx, Lock{Parts: parts}, func(tx *Tx) error {
		for _, p := range tx.Partitions {
			if w.Holds(p) {
				*p.lease(w.role) = 0
			}
		}
		return nil
	})
}
