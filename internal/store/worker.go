package store

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
)

const (
	heartbeat = time.Second
	// leaseTime is how long after its last heartbeat a worker may be replaced.
	leaseTime = 5 * time.Second
	// leaseMargin is how much earlier it stops acting on its leases.
	leaseMargin = time.Second
	// joinGrace is how long a Join may go on after its context has ended.
	joinGrace = 2 * time.Second
)

// Role is the kind of lease that a worker takes. A partition has one lease of each kind.
type Role string

// The roles of a worker.
const (
	Drainer  Role = "drain"
	Replayer Role = "replay"
	// A Watcher belongs to no spill, and holds groups in the place of partitions: see [Watched].
	Watcher Role = "watch"
)

// WorkerInfo is what the store knows of a worker.
type WorkerInfo struct {
	ID            int64
	Role          Role
	Process       Process
	Started, Seen time.Time
	// Live is false once it has ended or expired.
	Live bool
	// Report is what it last said of itself: see [Worker.Report].
	Report json.RawMessage
}

// Worker is one run of a drain or a replay, which keeps itself alive in the
// store. Its ID is its fencing token: IDs only rise, a lease holds one, and
// a [Tx] with [Lock.Worker] fails if the lease holds another.
type Worker struct {
	ID    int64
	spill *Spill
	role  Role

	epoch  time.Time
	until  atomic.Int64 // The end of the leases, as time since epoch.
	report atomic.Pointer[string]
	failed atomic.Pointer[error]
	stop   context.CancelFunc
	tasks  sync.WaitGroup
}

// Join adds a worker to the spill. The caller must call [Worker.Leave].
func (s *Spill) Join(ctx context.Context, role Role) (*Worker, error) {
	w := &Worker{spill: s, role: role, epoch: time.Now()}
	w.Report(struct{}{})
	process := thisProcess()
	process.Client = s.db.Client()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// An insert that is cancelled may yet be made, and nobody could end that worker. So it gets a moment to finish.
	joining, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(joinGrace, cancel) })()
	if err := s.db.Statement(joining, func(c *database.Conn) (err error) {
		w.until.Store(int64(time.Since(w.epoch) + leaseTime - leaseMargin))
		w.ID, err = c.InsertID("INSERT INTO spillway_workers (spill, role, process, started_at, seen_at, ended, report) VALUES (?, ?, ?, {now}, {now}, 0, '{}')",
			s.ID, string(role), toJSON(process))
		return err
	}); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	ctx, w.stop = context.WithCancel(context.WithoutCancel(ctx))
	w.tasks.Go(func() { w.keepAlive(ctx) })
	w.tasks.Go(func() { w.keepSampling(ctx) })
	return w, nil
}

func (w *Worker) keepAlive(ctx context.Context) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := w.spill.db.Statement(ctx, func(c *database.Conn) error {
			sent := time.Since(w.epoch)
			n, err := c.Exec("UPDATE spillway_workers SET seen_at = {now}, report = ? WHERE id = ? AND ended = 0", *w.report.Load(), w.ID)
			if err == nil && n == 0 {
				err = errkind.Errorf(ErrLeaseLost, "this %s was silent for over %s, and another has taken over its partitions", w.role, leaseTime)
			}
			if err == nil {
				w.until.Store(int64(sent + leaseTime - leaseMargin))
			}
			return err
		}); err != nil && ctx.Err() == nil {
			w.until.Store(0)
			w.failed.Store(&err)
			return
		}
	}
}

// Valid reports whether no other worker can have taken this one's leases by
// now. The store fences writes to itself; check Valid before acting elsewhere.
func (w *Worker) Valid(now time.Time) bool { return int64(now.Sub(w.epoch)) < w.until.Load() }

// Err returns why the worker has stopped for good, or nil.
func (w *Worker) Err() error {
	if err := w.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// Report sets what the next heartbeat tells others of this worker, as JSON. It outlasts the worker.
func (w *Worker) Report(v any) { w.report.Store(new(toJSON(v))) }

// Leave ends the worker, which frees its leases. If the store is away they expire instead.
func (w *Worker) Leave() {
	w.stop()
	w.tasks.Wait()
	w.until.Store(0)
	ctx, cancel := context.WithTimeout(context.Background(), leaseTime)
	defer cancel()
	_ = w.spill.db.Statement(ctx, func(c *database.Conn) error {
		_, err := c.Exec("UPDATE spillway_workers SET seen_at = {now}, ended = 1, report = ? WHERE id = ?", *w.report.Load(), w.ID)
		return err
	})
	w.sample(ctx)
}

// LastWorker returns the worker in a role that joined last, or nil.
func (s *Spill) LastWorker(ctx context.Context, role Role) (last *WorkerInfo, err error) {
	err = s.db.Read(ctx, func(c *database.Conn) error {
		workers, err := s.readWorkers(c, " AND role = '"+string(role)+"' ORDER BY id DESC LIMIT 1")
		if len(workers) > 0 {
			last = &workers[0]
		}
		return err
	})
	return last, err
}

func (s *Spill) readWorkers(c *database.Conn, rest string) ([]WorkerInfo, error) {
	var id, started, seen, ended, now int64
	var role, process, report string
	return database.List(c, "SELECT id, role, process, started_at, seen_at, ended, report, {now} FROM spillway_workers WHERE spill = ?"+rest,
		[]any{s.ID}, []any{&id, &role, &process, &started, &seen, &ended, &report, &now}, func() WorkerInfo {
			w := WorkerInfo{ID: id, Role: Role(role), Started: time.UnixMilli(started), Seen: time.UnixMilli(seen), Report: json.RawMessage(report)}
			_ = json.Unmarshal([]byte(process), &w.Process) // An unknown process only expires later.
			w.Live = ended == 0 && now-seen <= leaseTime.Milliseconds() && !w.Process.gone()
			return w
		})
}
