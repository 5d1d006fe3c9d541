package store

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/database"
)

// forgetAfter is how long the store keeps a group that nobody watches, and a watcher that has ended.
const forgetAfter = 3 * 24 * time.Hour

var watchedTable = database.Table{Name: "spillway_watched", Keys: []string{"id"}, Columns: []string{"worker", "saved_at", "state"}}

// Watched is a group that has been watched. One watcher at a time holds it.
type Watched struct {
	ID     string
	Worker int64
	// State is the watcher's JSON, and empty until it is first saved.
	State string
}

// Watchlist is the watched groups and the watchers that have not ended, each by its ID.
type Watchlist struct {
	Groups   map[string]Watched
	Watchers map[int64]WorkerInfo
}

// noSpill is what watchers are the workers of.
func (s *Store) noSpill() *Spill { return s.bind(Spill{}) }

// Watchlist is empty where the store does not exist yet.
func (s *Store) Watchlist(ctx context.Context) (list Watchlist, err error) {
	if exists, err := s.db.Exists(ctx); err == nil && !exists {
		return list, nil
	}
	err = s.db.Snapshot(ctx, func(c *database.Conn) error {
		var row Watched
		list.Groups = map[string]Watched{}
		if err := c.Query("SELECT id, worker, state FROM spillway_watched", nil, []any{&row.ID, &row.Worker, &row.State}, func() bool {
			list.Groups[row.ID] = row
			return true
		}); err != nil {
			return err
		}
		workers, err := s.noSpill().readWorkers(c, " AND ended = 0")
		list.Watchers = lo.KeyBy(workers, func(w WorkerInfo) int64 { return w.ID })
		return err
	})
	return list, err
}

// JoinWatchers adds a watcher, and first creates the store if need be. The caller must call [Worker.Leave].
func (s *Store) JoinWatchers(ctx context.Context) (*Worker, error) {
	if err := s.db.Migrate(ctx, s.schema); err != nil {
		return nil, err
	}
	return s.noSpill().Join(ctx, Watcher)
}

// ForgetUnwatched deletes what no watcher has saved for days.
func (w *Worker) ForgetUnwatched(ctx context.Context) error {
	return w.spill.db.Statement(ctx, func(c *database.Conn) error {
		if _, err := c.Exec("DELETE FROM spillway_watched WHERE saved_at < {now} - ?", forgetAfter.Milliseconds()); err != nil {
			return err
		}
		_, err := c.Exec("DELETE FROM spillway_workers WHERE spill = 0 AND seen_at < {now} - ?", forgetAfter.Milliseconds())
		return err
	})
}

// TakeWatched takes those of the groups that are new, or whose watcher has ended, has expired, or
// gives way to this one. It returns the list as it is afterwards.
func (w *Worker) TakeWatched(ctx context.Context, list Watchlist, ids []string, givesWay func(WorkerInfo) bool) (Watchlist, error) {
	if err := w.Err(); err != nil {
		return list, err
	}
	present, err := w.spill.expireWorkers(ctx, lo.Values(list.Watchers), func(other WorkerInfo) bool { return other.ID == w.ID })
	if err != nil {
		return list, err
	}
	var added [][]any
	var taken []Watched
	for _, id := range slices.Sorted(slices.Values(ids)) {
		switch row, exists := list.Groups[id]; {
		case !exists:
			added = append(added, []any{id, w.ID, database.Now{}, ""})
		case row.Worker != w.ID && (!present[row.Worker] || givesWay(list.Watchers[row.Worker])):
			taken = append(taken, row)
		}
	}
	if len(added)+len(taken) == 0 {
		return list, nil
	}
	keep := watchedTable
	keep.Keep = true
	for holder, rows := range lo.GroupBy(taken, func(row Watched) int64 { return row.Worker }) {
		if err := w.passWatched(ctx, holder, w.ID, lo.Map(rows, func(row Watched, _ int) string { return row.ID })); err != nil {
			return list, err
		}
	}
	if err := w.spill.db.Statement(ctx, func(c *database.Conn) error { return c.Insert(keep, added) }); err != nil {
		return list, err
	}
	return w.spill.store.Watchlist(ctx)
}

// ReleaseWatched lets any other watcher take the groups.
func (w *Worker) ReleaseWatched(ctx context.Context, ids []string) error {
	return w.passWatched(ctx, w.ID, 0, ids)
}

func (w *Worker) passWatched(ctx context.Context, from, to int64, ids []string) error {
	return w.spill.db.Statement(ctx, func(c *database.Conn) error {
		return execAmong(c, "UPDATE spillway_watched SET worker = ? WHERE worker = ?", []any{to, from}, ids)
	})
}

// SaveWatched saves the states of those of the groups that the watcher still holds, and deletes
// one whose state is empty. It returns all that it holds.
func (w *Worker) SaveWatched(ctx context.Context, states map[string]string) (held map[string]bool, err error) {
	err = w.spill.db.Write(ctx, func(c *database.Conn) error {
		var id string
		held = map[string]bool{}
		if err := c.Query("SELECT id FROM spillway_watched WHERE worker = ? ORDER BY id"+c.ForUpdate(), []any{w.ID}, []any{&id}, func() bool {
			held[id] = true
			return true
		}); err != nil {
			return err
		}
		var rows [][]any
		var deleted []string
		for _, id := range slices.Sorted(maps.Keys(states)) {
			if held[id] && states[id] == "" {
				deleted = append(deleted, id)
			} else if held[id] {
				rows = append(rows, []any{id, w.ID, database.Now{}, states[id]})
			}
		}
		if err := execAmong(c, "DELETE FROM spillway_watched WHERE worker = ?", []any{w.ID}, deleted); err != nil {
			return err
		}
		return c.Insert(watchedTable, rows)
	})
	return held, err
}

// execAmong runs a statement, which ends in a condition, on the rows with the IDs.
func execAmong(c *database.Conn, statement string, args []any, ids []string) error {
	for some := range slices.Chunk(ids, 500) {
		if _, err := c.Exec(statement+" AND id IN (?"+strings.Repeat(", ?", len(some)-1)+")", slices.Concat(args, lo.ToAnySlice(some))...); err != nil {
			return err
		}
	}
	return nil
}
