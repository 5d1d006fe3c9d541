// Package mysql keeps a store in a MySQL or MariaDB database.
package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/database/mysqlconn"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/staging"
)

// connections is enough for a relay's reads, writes and heartbeats at once. Each is opened when first needed.
const connections = 14

// Open opens the store in a database, where the first drain creates its tables.
// The address is mysql://user:password@host:3306/database, and MYSQL_PWD may
// hold the password. Its options are ssl-mode, ssl-ca, ssl-cert, ssl-key and
// socket, as for the mysql client, and allow-unflushed=true to stage records on
// a server that answers a commit before it is on disk.
func Open(ctx context.Context, address string) (*staging.Store, error) {
	server, err := mysqlconn.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("store %w", err)
	}
	a := &adapter{server: server, client: uuid.NewString()}
	if a.pool, err = server.Open(takeSessionLock(a.client)); err != nil {
		return nil, err
	}
	a.pool.SetMaxOpenConns(connections)
	a.pool.SetMaxIdleConns(connections)
	s, err := store.Open(ctx, a)
	return store.Wrap[staging.Store](s), err
}

type adapter struct {
	server *mysqlconn.Server
	client string
	pool   *sql.DB
}

const (
	// A named lock is the whole server's, and its name has at most 64 characters.
	schemaLock = "concat('spillway schema ', crc32(database()))"
	ownTables  = ` FROM information_schema.tables WHERE table_schema = database() AND table_type = 'BASE TABLE' AND table_name LIKE 'spillway\_%'`
)

var dialect = database.Dialect{
	Name:          "mysql",
	Begin:         "START TRANSACTION",
	BeginSnapshot: "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY",
	LockSchema:    "DO get_lock(" + schemaLock + ", 31536000)",
	UnlockSchema:  "DO release_lock(" + schemaLock + ")",
	// The table, column or index exists; or what is to be dropped does not.
	Applied:   func(err error) bool { return slices.Contains([]uint16{1050, 1060, 1061, 1091}, mysqlconn.Number(err)) },
	HasStore:  "SELECT count(*) FROM information_schema.tables WHERE table_schema = database() AND table_name = 'spillway_store'",
	ForUpdate: " FOR UPDATE",
	Now:       "(timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) DIV 1000)",
	Arguments: 4000,
	Writers:   3,
	Upsert:    onDuplicateKey,
}

func onDuplicateKey(keys, columns []string) string {
	sets := []string{keys[0] + " = " + keys[0]}
	for _, c := range columns {
		sets = append(sets, c+" = VALUES("+c+")")
	}
	return " ON DUPLICATE KEY UPDATE " + strings.Join(sets, ", ")
}

func (a *adapter) Dialect() database.Dialect     { return dialect }
func (a *adapter) Location() string              { return a.server.Location }
func (a *adapter) Pools() (write, read *sql.DB)  { return a.pool, a.pool }
func (a *adapter) Client() string                { return a.client }
func (a *adapter) Prepare(context.Context) error { return nil }

func (a *adapter) Exists(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 12*time.Second)
	defer cancel()
	var tables int
	err := a.pool.QueryRowContext(ctx, dialect.HasStore).Scan(&tables)
	return tables > 0, err
}

const largeTables = "spillway_staged, spillway_packs, spillway_blocks, spillway_dead_letters, spillway_held, spillway_unique_keys"

// Size analyzes first, since the catalog has the sizes of the last analysis.
func (a *adapter) Size(ctx context.Context) (size int64, err error) {
	if _, err := a.pool.ExecContext(ctx, "ANALYZE LOCAL TABLE "+largeTables); err != nil {
		return 0, err
	}
	err = a.pool.QueryRowContext(ctx, "SELECT coalesce(sum(data_length + index_length), 0)"+ownTables).Scan(&size)
	return size, err
}

// Reclaim rebuilds the tables, which others may read and write meanwhile.
func (a *adapter) Reclaim(ctx context.Context) error {
	for table := range strings.SplitSeq(largeTables, ", ") {
		if _, err := a.pool.ExecContext(ctx, "ALTER TABLE "+table+" FORCE, LOCK = NONE"); err != nil {
			return err
		}
	}
	return nil
}
