package database

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/spillway/spillway/internal/concurrent"
)

// defaultSilence is how long a statement may go unanswered before the server is asked about it.
const defaultSilence = 20 * time.Second

var errSilent = errors.New("the connection has gone silent")

// Prober is an [Adapter] whose connections cross a network, which may swallow
// a statement or its answer and never say so. It is optional.
type Prober interface {
	// Working reports whether the server has been at one of this client's
	// statements for so long. It asks over a new connection.
	Working(ctx context.Context, since time.Duration) (bool, error)
}

// watched runs one exchange with the database. It may take any time while the
// server works on it or waits for a lock, which a plain time limit would cut short.
func (db *DB) watched(ctx context.Context, exchange func(context.Context) error) error {
	prober, ok := db.Adapter.(Prober)
	if !ok {
		return db.Explain(exchange(ctx))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := cmp.Or(db.Silence, defaultSilence)
	defer time.AfterFunc(silence, func() {
		for working(ctx, prober, silence/2) {
			_ = concurrent.Sleep(ctx, silence) // The loop sees the end.
		}
		cancel(errSilent)
	}).Stop()
	err := exchange(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		pool, _ := db.Pools()
		CloseIdle(pool) // They took the same path, and each would cost the same wait.
		err = errSilent
	}
	return db.Explain(err)
}

func working(ctx context.Context, prober Prober, since time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	yes, err := prober.Working(ctx, since)
	return yes && err == nil
}

// CloseIdle closes a pool's unused connections.
func CloseIdle(pool *sql.DB) {
	pool.SetMaxIdleConns(0)
	pool.SetMaxIdleConns(pool.Stats().MaxOpenConnections)
}

// Evict is the adapter's, and ends if the connection goes silent.
func (db *DB) Evict(ctx context.Context, client string) error {
	return db.watched(ctx, func(ctx context.Context) error { return db.Adapter.Evict(ctx, client) })
}

// Size is the adapter's, and ends if the connection goes silent.
func (db *DB) Size(ctx context.Context) (size int64, err error) {
	err = db.watched(ctx, func(ctx context.Context) error {
		size, err = db.Adapter.Size(ctx)
		return err
	})
	return size, err
}

// Reclaim is the adapter's, and ends if the connection goes silent.
func (db *DB) Reclaim(ctx context.Context) error { return db.watched(ctx, db.Adapter.Reclaim) }
