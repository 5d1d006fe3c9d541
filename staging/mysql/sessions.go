package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/database/mysqlconn"
)

// A session has no name that others can see without special rights. So each takes one
// of its client's named locks, whose holder anyone may ask for. There are spare
// ones, since the server may not know yet of a session that was cut.
const sessionLocks = 4 * connections

func eachSessionLock(client, format, between string) string {
	terms := lo.Times(sessionLocks, func(i int) string { return fmt.Sprintf(format, fmt.Sprintf("'spillway %s %d'", client, i)) })
	return strings.Join(terms, between)
}

func takeSessionLock(client string) string {
	return "DO CASE " + eachSessionLock(client, "WHEN get_lock(%s, 0) THEN 1", " ") + " END"
}

// sessionsOf returns the IDs of a client's sessions.
func sessionsOf(ctx context.Context, pool *sql.DB, client string) ([]string, error) {
	id, err := uuid.Parse(client) // It comes from the store, and goes into SQL.
	if err != nil {
		return nil, err
	}
	var list string
	err = pool.QueryRowContext(ctx, "SELECT concat_ws(' ', "+eachSessionLock(id.String(), "is_used_lock(%s)", ", ")+")").Scan(&list)
	return strings.Fields(list), err
}

func (a *adapter) Evict(ctx context.Context, client string) error {
	sessions, err := sessionsOf(ctx, a.pool, client)
	for _, id := range sessions {
		const ended = 1094
		if _, failed := a.pool.ExecContext(ctx, "KILL CONNECTION "+id); failed != nil && mysqlconn.Number(failed) != ended {
			err = failed
		}
	}
	return err
}

func (a *adapter) Working(ctx context.Context, since time.Duration) (working bool, err error) {
	pool, err := a.server.Open("")
	if err != nil {
		return false, err
	}
	defer pool.Close()
	sessions, err := sessionsOf(ctx, pool, a.client)
	if err != nil || len(sessions) == 0 {
		return false, err
	}
	err = pool.QueryRowContext(ctx, "SELECT count(*) > 0 FROM information_schema.processlist WHERE command <> 'Sleep' AND time >= ? AND id IN ("+
		strings.Join(sessions, ", ")+")", int64(since.Seconds())).Scan(&working)
	return working, err
}
