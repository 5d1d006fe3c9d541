// Package database runs SQL on any database that has an [Adapter]. It hides
// the dialect, and rides out restarts, deadlocks and cut connections.
package database

import (
	"context"
	"database/sql"
	"strings"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

// Adapter is all that differs from one database to another.
type Adapter interface {
	Dialect() Dialect
	// Location names the database for people, without secrets.
	Location() string
	// Pools returns the connections that write and those that read, which may be
	// the same. Neither is used before Exists has said yes, or Prepare has run.
	Pools() (write, read *sql.DB)
	// Exists reports whether the store's tables exist. It creates nothing.
	Exists(ctx context.Context) (bool, error)
	// Prepare makes the place where the tables will be created.
	Prepare(ctx context.Context) error
	// Copy inserts rows into spillway_staged, in the connection's open transaction.
	Copy(ctx context.Context, conn *sql.Conn, rows []Rows) error
	// CopyPacks is Copy for spillway_packs.
	CopyPacks(ctx context.Context, conn *sql.Conn, rows []PackRow) error
	// Client is the name by which Evict finds this process's connections.
	Client() string
	// Evict closes another process's connections, so that a frozen one keeps no lock.
	Evict(ctx context.Context, client string) error
	// Size returns the bytes that the store's tables use, without room that is free for reuse.
	Size(ctx context.Context) (int64, error)
	// Reclaim gives the room of deleted rows back to the file system.
	Reclaim(ctx context.Context) error
	// Transient reports whether the same transaction may succeed if it is run again.
	Transient(err error) bool
	// Advice returns the next step after an error, or nothing if it knows none.
	Advice(err error) string
}

// Examiner is an [Adapter] that can tell doctor whether this user may keep a
// store in the database, and whether its commits last. It is optional.
type Examiner interface {
	// Examine changes nothing, and creates no store. It is called once Exists has answered.
	Examine(ctx context.Context, exists bool) []source.Check
}

// Dialect is the SQL that differs from one database to another.
type Dialect struct {
	// Name is the database's folder of migrations.
	Name string
	// Begin starts a transaction whose commit is flushed to disk, and in which
	// each statement sees all that was committed before it.
	Begin string
	// BeginSnapshot starts a transaction that only reads, and sees one moment.
	BeginSnapshot string
	// LockSchema keeps other processes from migrating until the transaction ends.
	LockSchema string
	// UnlockSchema is set where that lock outlasts the transaction.
	UnlockSchema string
	// Applied is set where a change of the schema commits by itself. It reports
	// whether an error only says that an earlier try has made that change.
	Applied func(err error) bool
	// HasStore counts the tables named spillway_store.
	HasStore string
	// ForUpdate ends a SELECT that locks its rows.
	ForUpdate string
	// Now is the database's clock, in milliseconds since 1970.
	Now string
	// Numbered means that placeholders are $1, $2 and not ?.
	Numbered bool
	// Returning means that an INSERT can end with RETURNING.
	Returning bool
	// Arguments is the best number of placeholders for an INSERT of many rows.
	Arguments int
	// InProcess means that the database is SQLite's kind: parsing a statement costs as much as running it, and keeping one costs nothing.
	InProcess bool
	// Unprepared, if set, is a first argument that has the driver send a statement
	// in one trip, where it would otherwise first ask the server about each new text.
	// The answer comes as text, so it is not for columns of bytes.
	Unprepared any
	// Writers is the number of transactions that can usefully stage at once.
	Writers int
	// Upsert returns the end of an INSERT that, where a row with the keys
	// exists, updates its columns instead; or leaves it, if there are none.
	Upsert func(keys, columns []string) string
}

// OnConflict is [Dialect.Upsert] in the form that PostgreSQL and SQLite share.
func OnConflict(keys, columns []string) string {
	clause := " ON CONFLICT (" + strings.Join(keys, ", ") + ") DO "
	if len(columns) == 0 {
		return clause + "NOTHING"
	}
	sets := lo.Map(columns, func(c string, _ int) string { return c + " = excluded." + c })
	return clause + "UPDATE SET " + strings.Join(sets, ", ")
}

// StagedColumns are the columns that Copy fills. Headers are as
// jsonl.AppendHeaders writes them; no headers and no native ID are null.
const StagedColumns = "part, record_offset, record_time, record_key, record_value, headers, native_id"

// StagedWidth is their number.
const StagedWidth = 7

// Rows are records of one partition.
type Rows struct {
	Part    int64
	Records []spillway.Record
}
