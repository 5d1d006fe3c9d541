package database

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway/internal/text"
)

// RetryFor is how long a transaction is run again while the database is away.
const RetryFor = 2 * time.Minute

// DB is a database. It is safe for concurrent use.
type DB struct {
	Adapter
	// Notify, if set before the first use, hears when the database is away.
	Notify func(message string)
	// Silence, if set before the first use, replaces how long a statement may go unanswered: see [Prober].
	Silence time.Duration
}

// Error is a failure of the database itself, and not of the caller's function.
type Error struct {
	Location string
	Advice   string
	Err      error
}

func (e *Error) Error() string {
	s := fmt.Sprintf("store %s: %s", e.Location, e.cause())
	if e.Advice != "" {
		s += ". " + e.Advice
	}
	return s
}

// cause returns the driver's error on one line. pgx gives a line for each try, and often the same one twice.
func (e *Error) cause() string {
	lines := slices.Compact(strings.Split(e.Err.Error(), "\n\t"))
	return text.Safe(strings.ReplaceAll(strings.Join(lines, "; "), ":; ", ": "))
}

func (e *Error) Unwrap() error { return e.Err }

// Disconnected reports whether an error is that of a lost connection, with any driver.
func Disconnected(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone)
}

// Explain returns an error of the database with its place and the next step.
func (db *DB) Explain(err error) error {
	if _, done := errors.AsType[*Error](err); done || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return &Error{Location: db.Location(), Advice: db.Advice(err), Err: err}
}

// Write runs fn in a transaction and commits it durably. After a passing fault
// it runs fn again, even where the commit may have gone through: so fn must
// decide from what it reads, and set its results rather than add to them.
func (db *DB) Write(ctx context.Context, fn func(*Conn) error) error {
	pool, _ := db.Pools()
	return db.retry(ctx, pool, func(c *Conn) error { return c.write(c.dialect.Begin, fn) })
}

// Statement is Write for a lone statement, which keeps no lock if the process freezes.
func (db *DB) Statement(ctx context.Context, fn func(*Conn) error) error {
	pool, _ := db.Pools()
	return db.retry(ctx, pool, func(c *Conn) error { return c.write("", fn) })
}

// Read runs fn outside a transaction, again after a passing fault.
func (db *DB) Read(ctx context.Context, fn func(*Conn) error) error {
	_, pool := db.Pools()
	return db.retry(ctx, pool, fn)
}

// Snapshot is Read in which all queries see the same moment.
func (db *DB) Snapshot(ctx context.Context, fn func(*Conn) error) error {
	_, pool := db.Pools()
	return db.retry(ctx, pool, func(c *Conn) error { return c.transact(c.dialect.BeginSnapshot, fn) })
}

// Get runs fn through a method such as [DB.Read], and returns the result of its last try.
func Get[T any](ctx context.Context, run func(context.Context, func(*Conn) error) error, fn func(*Conn) (T, error)) (result T, err error) {
	err = run(ctx, func(c *Conn) error {
		result, err = fn(c)
		return err
	})
	return result, err
}

// Close closes the connections.
func (db *DB) Close() error {
	write, read := db.Pools()
	return errors.Join(read.Close(), write.Close())
}

func (db *DB) retry(ctx context.Context, pool *sql.DB, fn func(*Conn) error) error {
	var since time.Time
	return retry.Do(func() error { return db.once(ctx, pool, fn) },
		retry.Context(ctx), retry.Attempts(0), retry.LastErrorOnly(true),
		retry.Delay(10*time.Millisecond), retry.MaxDelay(500*time.Millisecond), retry.MaxJitter(20*time.Millisecond),
		retry.RetryIf(func(err error) bool {
			if since.IsZero() {
				since = time.Now()
			}
			e, ours := errors.AsType[*Error](err)
			return ours && ctx.Err() == nil && (db.Transient(e.Err) || errors.Is(e.Err, errSilent)) && time.Since(since) < RetryFor
		}),
		retry.OnRetry(func(n uint, err error) {
			if e, ours := errors.AsType[*Error](err); ours && n == 6 && db.Notify != nil {
				db.Notify(fmt.Sprintf("The store %s does not answer (%s). Trying again for up to %s.",
					e.Location, e.cause(), text.Duration(RetryFor)))
			}
		}))
}

func (db *DB) once(ctx context.Context, pool *sql.DB, fn func(*Conn) error) (err error) {
	var raw *sql.Conn
	if err := db.watched(ctx, func(ctx context.Context) error {
		raw, err = pool.Conn(ctx)
		return err
	}); err != nil {
		return err
	}
	defer raw.Close()
	return fn(&Conn{Raw: raw, ctx: ctx, db: db, dialect: db.Dialect()})
}

// transact runs fn in the transaction that begin starts, or in none if that is empty.
func (c *Conn) transact(begin string, fn func(*Conn) error) error {
	if begin == "" {
		return fn(c)
	}
	committed := false
	defer func() {
		if !committed {
			execOrClose(c.ctx, c.Raw, "ROLLBACK")
		}
	}()
	if _, err := c.exec(begin); err != nil {
		return err
	}
	if err := fn(c); err != nil {
		return err
	}
	_, err := c.exec("COMMIT")
	committed = err == nil
	return err
}

// execOrClose runs a statement that must come before the connection goes back into the pool. If that fails, it closes the connection.
func execOrClose(ctx context.Context, conn *sql.Conn, statement string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if _, err := conn.ExecContext(ctx, statement); err != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // This answer closes the connection.
	}
}
