package sqltarget

import (
	"context"
	"database/sql"
	"maps"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

// dialects has each kind of database under the schemes of its addresses.
var dialects = map[string]*dialect{
	"mariadb": mysqlDialect, "mysql": mysqlDialect, "postgres": postgresDialect, "postgresql": postgresDialect, "sqlite": sqliteDialect,
}

// Schemes returns what the address of a SQL target may begin with, in order.
func Schemes() []string { return slices.Sorted(maps.Keys(dialects)) }

// dialect is all that differs from one database to another.
type dialect struct {
	// name is that of the store's dialect in the same kind of database.
	name string
	syntax
	// open returns a pool that has not connected yet, and the database's name for people, without secrets.
	open func(address string) (pool *sql.DB, location string, err error)
	// begin starts a transaction whose commit is flushed to disk.
	begin string
	// workers is the most transactions at a time.
	workers int
	// classify classes an error of the driver. It returns no class for an error that the database did not give.
	classify func(err error) classification
	// check fails if a statement could succeed for no record. It runs in a transaction, and must change nothing.
	check func(ctx context.Context, conn *sql.Conn, s *statement) error
	// run runs the statements for each row, in the connection's transaction, and stops at the first error.
	// The culprit is the index of the row that failed, or else [shape.Unknown].
	run func(ctx context.Context, conn *sql.Conn, statements []*statement, rows []row) (culprit int, err error)
	// same reports whether our connection is to the database of the store's, which is in a transaction.
	same func(ctx context.Context, ours, store *sql.Conn) (bool, error)
	// impersonate, where connections to one database can differ, makes the store's act as ours does.
	impersonate func(ctx context.Context, ours, store *sql.Conn) (impersonation, error)
}

// classification is what an error of the database means.
type classification struct {
	class  spillway.Class
	advice string
	// deadlock means that our own transactions may be in each other's way.
	deadlock bool
}

func misconfigured(advice string) classification {
	return classification{class: spillway.Misconfigured, advice: advice}
}

// impersonation is the SQL that gives the store's connection the target's role and
// settings, and the SQL that takes them off again, within one transaction.
type impersonation struct {
	on, off string
	// whyNot, if not empty, is why that cannot be done.
	whyNot string
}

// explain is a check for databases that can plan a statement without running it.
func explain(ctx context.Context, conn *sql.Conn, s *statement) error {
	_, err := conn.ExecContext(ctx, "EXPLAIN "+s.text, make([]any, len(s.parameters))...)
	return err
}

// runEach is a run for any driver.
func runEach(ctx context.Context, conn *sql.Conn, statements []*statement, rows []row) (culprit int, err error) {
	prepared := make([]*sql.Stmt, len(statements))
	for i, s := range statements {
		if prepared[i], err = conn.PrepareContext(ctx, s.text); err != nil {
			return shape.Unknown, err
		}
		defer prepared[i].Close()
	}
	for n, r := range rows {
		for i, s := range prepared {
			if _, err := s.ExecContext(ctx, r[i]...); err != nil {
				return n, err
			}
		}
	}
	return shape.Unknown, nil
}
