// Package sqltarget runs SQL statements for each record, many records to a
// transaction. A record's statements take effect together or not at all, and
// one that the database refuses does not fail the others.
//
// In the store's own database, replay commits them with its progress, so that
// they take effect exactly once.
package sqltarget

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

const (
	defaultBatch = 100
	checkTimeout = 15 * time.Second
)

// Config says where to run what.
type Config struct {
	// Address is postgres://user@host/database, mysql://user@host/database or sqlite:PATH. The database must exist.
	Address string
	// SQL is statements with semicolons between them. Each {expression} outside
	// quotes and comments is sent as a parameter.
	SQL string
	// Batch is the most records in a transaction. The default is 100.
	Batch int
	// Decoder reads values that are not JSON, for expressions.
	Decoder target.Decoder
}

// Target is a database, and the statements to run there.
type Target struct {
	dialect    *dialect
	pool       *sql.DB
	location   string
	statements []*statement
	decoder    target.Decoder
	batch      int

	// checking is held while the statements are checked, which may change them.
	checking sync.Mutex
	checked  atomic.Bool
}

var (
	_ target.Batcher   = (*Target)(nil)
	_ target.Checker   = (*Target)(nil)
	_ target.Limiter   = (*Target)(nil)
	_ target.Previewer = (*Target)(nil)
)

// New returns a target. It connects on first use.
func New(c Config) (t *Target, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(c.Address), ":")
	scheme = strings.ToLower(scheme)
	t = &Target{dialect: dialects[scheme], decoder: c.Decoder, batch: cmp.Or(c.Batch, defaultBatch)}
	switch {
	case t.dialect == nil:
		return nil, fmt.Errorf("the address of a database must begin with one of: %s", strings.Join(Schemes(), ", "))
	case c.Batch < 0:
		return nil, errors.New("--to-batch cannot be negative")
	}
	if t.statements, err = t.dialect.parse(c.SQL); err != nil {
		return nil, fmt.Errorf("--sql: %w", err)
	}
	if t.pool, t.location, err = t.dialect.open(scheme + ":" + rest); err != nil {
		return nil, err
	}
	t.location = text.Safe(t.location)
	t.pool.SetMaxOpenConns(t.dialect.workers)
	t.pool.SetMaxIdleConns(t.dialect.workers)
	return t, nil
}

// BatchSize is the most records in a transaction.
func (t *Target) BatchSize() int { return t.batch }

// MaxWorkers is the most transactions at a time.
func (t *Target) MaxWorkers() int { return t.dialect.workers }

// Close closes the connections.
func (t *Target) Close() error { return t.pool.Close() }

// Check has the database plan each statement, which finds wrong names, syntax and rights. It changes nothing.
func (t *Target) Check(ctx context.Context) error {
	t.checking.Lock()
	defer t.checking.Unlock()
	if t.checked.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for i, s := range t.statements {
		reached := false
		err := t.transaction(ctx, "ROLLBACK", func(conn *sql.Conn) error {
			reached = true
			return t.dialect.check(ctx, conn, s)
		})
		if err == nil {
			continue
		}
		err = t.failure(err)
		if spillway.ClassOf(err) != spillway.Unavailable {
			if reached {
				err = fmt.Errorf("statement %d of --sql cannot run in %w", i+1, err)
			}
			err = spillway.Misconfigured.Wrap(err)
		}
		return err
	}
	t.checked.Store(true)
	return nil
}

// Deliver runs the statements for one record, and commits.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	return shape.Only(t.DeliverBatch(ctx, []*target.Delivery{d}))
}

// DeliverBatch runs the statements for each record, in one transaction unless some fail.
func (t *Target) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	return t.deliver(ctx, batch, func(_ []*target.Delivery, rows []row) (culprit int, err error) {
		culprit = shape.Unknown
		err = t.transaction(ctx, "COMMIT", func(conn *sql.Conn) (err error) {
			culprit, err = t.dialect.run(ctx, conn, t.statements, rows)
			return err
		})
		return culprit, err
	})
}

// deliver finds a bad record with whole transactions. Savepoints would see
// neither a deferred constraint nor SQLite's ON CONFLICT ROLLBACK.
func (t *Target) deliver(ctx context.Context, batch []*target.Delivery, commit func([]*target.Delivery, []row) (culprit int, err error)) []error {
	if !t.checked.Load() {
		if err := t.Check(ctx); err != nil {
			return slices.Repeat([]error{err}, len(batch))
		}
	}
	errs, rows := make([]error, len(batch)), make([]row, len(batch))
	var bound []int
	for i, d := range batch {
		rows[i], errs[i] = t.bind(ctx, d)
		if errs[i] == nil {
			bound = append(bound, i)
		}
	}
	shape.Split(errs, func(indexes []int) (int, error) {
		culprit, err := commit(pick(batch, indexes), pick(rows, indexes))
		err = t.failure(err)
		if err != nil && culprit != shape.Unknown && spillway.ClassOf(err) == spillway.Misconfigured {
			err = fmt.Errorf("%w. If only this record meets that, set it aside with: spillway dlq add %s", err, text.ShellQuote(batch[indexes[culprit]].ID().String()))
		}
		return culprit, err
	}, bound)
	return shape.Results(errs)
}

func pick[T any](all []T, indexes []int) []T {
	return lo.Map(indexes, func(index, _ int) T { return all[index] })
}

// transaction runs fn on a connection of our own, and then the statement end.
func (t *Target) transaction(ctx context.Context, end string, fn func(*sql.Conn) error) error {
	conn, err := t.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err = conn.ExecContext(ctx, t.dialect.begin); err == nil {
		err = fn(conn)
	}
	if err == nil {
		if _, err = conn.ExecContext(ctx, end); err == nil {
			return nil
		}
	}
	if _, errBack := conn.ExecContext(ctx, "ROLLBACK"); errBack != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // This answer closes the connection, and so the transaction.
	}
	return err
}

// failure gives an error its class, its place and the next step. What the database has not said is never a record's fault.
func (t *Target) failure(err error) error {
	if _, classed := errors.AsType[*spillway.Failure](err); classed || err == nil {
		return err
	}
	c := t.dialect.classify(err)
	if c.deadlock { // Batches that share rows lock them in any order, and would meet again.
		t.pool.SetMaxOpenConns(1)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		c = classification{advice: "See whether the database is up, and whether something holds a lock there"}
	}
	lines := slices.Compact(strings.Split(cause(err).Error(), "\n\t")) // pgx gives a line for each try, and often the same one twice.
	message := text.Clip(text.Safe(strings.Join(lines, " ")), 500)
	if c.advice != "" {
		message += ". " + c.advice
	}
	return cmp.Or(c.class, spillway.Unavailable).Wrap(fmt.Errorf("%s: %s", t.location, message))
}
