package sqltarget

import (
	"context"
	"database/sql"
	"errors"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/replay/internal/once"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

const elsewhere = "the target is not the store's own database. Write statements that can be repeated, such as an upsert on {idempotency_key}"

var _ once.Joiner = (*Target)(nil)

// Join is for replay, which calls it to deliver exactly once. A fault that may
// pass is an error, so that it never costs that guarantee.
func (t *Target) Join(ctx context.Context, store *database.DB, commit once.Commit) (_ target.Target, whyNot string, err error) {
	if store.Dialect().Name != t.dialect.name {
		return nil, elsewhere, nil
	}
	ours, err := t.pool.Conn(ctx)
	if err != nil {
		return nil, "", t.failure(err)
	}
	defer ours.Close()
	j := &joined{target: t, commit: commit}
	err = store.Write(ctx, func(c *database.Conn) error {
		same, err := t.dialect.same(ctx, ours, c.Raw)
		switch {
		case err != nil:
		case !same:
			j.whyNot = elsewhere
		case t.dialect.impersonate != nil:
			j.impersonation, err = t.dialect.impersonate(ctx, ours, c.Raw)
		}
		if j.whyNot != "" {
			return errors.ErrUnsupported // The transaction may have failed, and so cannot commit.
		}
		return err
	})
	switch {
	case j.whyNot != "":
		return nil, j.whyNot, nil
	case err != nil:
		err = t.failure(err)
		if spillway.ClassOf(err) == spillway.Unavailable {
			return nil, "", err
		}
		return nil, "whether the target is the store's own database cannot be told (" + err.Error() + ")", nil
	}
	return j, "", nil
}

// joined is a target that works in the store's transactions.
type joined struct {
	target *Target
	commit once.Commit
	impersonation
}

func (j *joined) BatchSize() int { return j.target.batch }

// MaxWorkers is 1, since each transaction locks the partitions of its records.
func (j *joined) MaxWorkers() int { return 1 }

func (j *joined) Deliver(ctx context.Context, d *target.Delivery) error {
	return shape.Only(j.DeliverBatch(ctx, []*target.Delivery{d}))
}

func (j *joined) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	t := j.target
	return t.deliver(ctx, batch, func(batch []*target.Delivery, rows []row) (culprit int, err error) {
		culprit = shape.Unknown
		err = j.commit(ctx, batch, func(conn *sql.Conn, pending []int) error {
			if err := execute(ctx, conn, j.on); err != nil {
				return err
			}
			if at, err := t.dialect.run(ctx, conn, t.statements, pick(rows, pending)); err != nil {
				if at != shape.Unknown {
					culprit = pending[at]
				}
				return err
			}
			return execute(ctx, conn, j.off)
		})
		return culprit, err
	})
}

func execute(ctx context.Context, conn *sql.Conn, statements string) (err error) {
	if statements != "" {
		_, err = conn.ExecContext(ctx, statements)
	}
	return err
}

// cause takes the store's name and advice off an error that the store's commit has met.
func cause(err error) error {
	if e, ok := errors.AsType[*database.Error](err); ok {
		return e.Err
	}
	return err
}
