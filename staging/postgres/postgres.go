// Package postgres keeps a store in a PostgreSQL database.
package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// connections is enough for a relay's reads, writes and heartbeats at once. Each is opened when first needed.
const connections = 14

// strayAt matches a URL whose password has a bare / or #. Parts of that password
// would be taken for the host and the database, and be printed as such.
var strayAt = regexp.MustCompile(`^postgres(ql)?://[^/?#]*[/#][^?]*@`)

// Open opens the store in a database, where the first drain creates its
// tables. The address is a URL or a libpq connection string; libpq's
// environment variables and password file fill in what it leaves out. The option
// allow-unflushed=true stages records on a server whose fsync is off.
func Open(ctx context.Context, address string) (*staging.Store, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil || strayAt.MatchString(address) {
		// pgx's own error may quote a password that it failed to find the end of.
		return nil, fmt.Errorf("store %s is not a valid PostgreSQL address, or names a file that cannot be read. Write postgres://user@host:5432/database, with any special character in the password percent-encoded",
			text.Safe(text.RedactURL(address)))
	}
	a := &adapter{
		client:   "spillway " + uuid.NewString(),
		location: text.Safe("postgres://" + config.User + "@" + net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))) + "/" + config.Database),
	}
	if option, given := config.RuntimeParams[allowUnflushed]; given {
		delete(config.RuntimeParams, allowUnflushed)
		if a.allowUnflushed, err = strconv.ParseBool(option); err != nil {
			return nil, fmt.Errorf("store %s: write %s=true, or leave it out", a.location, allowUnflushed)
		}
	}
	config.RuntimeParams["application_name"] = a.client
	// Of several hosts the first that answers may be a standby, whose rows lag.
	if config.ValidateConnect == nil && slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool {
		return f.Host != config.Host || f.Port != config.Port
	}) {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	// No named prepared statements, which a pooler in transaction mode would lose.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 5 * time.Second
	}
	a.config, a.pool = config, stdlib.OpenDB(*config)
	a.pool.SetMaxOpenConns(connections)
	a.pool.SetMaxIdleConns(connections)
	s, err := store.Open(ctx, a)
	return store.Wrap[staging.Store](s), err
}

type adapter struct {
	location, client string
	config           *pgx.ConnConfig
	pool             *sql.DB
	allowUnflushed   bool
}

var dialect = database.Dialect{
	Name: "postgres",
	// A claim rests on the commit, so it is flushed even where the server's default is not to.
	Begin: "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '60s'; " +
		"SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
	BeginSnapshot: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
	LockSchema:    "SELECT pg_advisory_xact_lock(8318264430494572921)",
	HasStore:      "SELECT count(*) FROM pg_tables WHERE tablename = 'spillway_store' AND schemaname = ANY (current_schemas(false))",
	ForUpdate:     " FOR UPDATE",
	Now:           "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
	Numbered:      true,
	Returning:     true,
	Arguments:     4000,
	Unprepared:    pgx.QueryExecModeExec,
	Writers:       3,
	Upsert:        database.OnConflict,
}

func (a *adapter) Dialect() database.Dialect     { return dialect }
func (a *adapter) Location() string              { return a.location }
func (a *adapter) Pools() (write, read *sql.DB)  { return a.pool, a.pool }
func (a *adapter) Client() string                { return a.client }
func (a *adapter) Prepare(context.Context) error { return nil }

func (a *adapter) Exists(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 12*time.Second)
	defer cancel()
	var tables int
	var path string
	err := a.pool.QueryRowContext(ctx, "SELECT ("+dialect.HasStore+"), current_setting('search_path')").Scan(&tables, &path)
	if asked := a.config.RuntimeParams["search_path"]; err == nil && asked != "" && unquotePath(asked) != unquotePath(path) {
		return false, errPathIgnored // The tables would be created in another schema.
	}
	return tables > 0, err
}

// unquotePath takes off the quotes and spaces that a pooler may add to a search path.
var unquotePath = strings.NewReplacer(`"`, "", " ", "").Replace

// Working also ends this client's sessions that are stuck in the middle of a
// COPY or an answer. No timeout of the server would, and they hold locks.
func (a *adapter) Working(ctx context.Context, since time.Duration) (working bool, err error) {
	conn, err := pgx.ConnectConfig(ctx, a.config)
	if err != nil {
		return false, err
	}
	defer conn.Close(ctx)
	err = conn.QueryRow(ctx, `SELECT coalesce(bool_or(CASE
			WHEN wait_event_type IS DISTINCT FROM 'Client' THEN true
			WHEN query_start < now() - $2 * interval '2 ms' THEN pg_terminate_backend(pid) IS NULL END), false)
		FROM pg_stat_activity WHERE application_name = $1 AND state = 'active' AND query_start < now() - $2 * interval '1 ms'`,
		a.client, float64(since.Milliseconds())).Scan(&working)
	return working, err
}

func (a *adapter) Evict(ctx context.Context, client string) error {
	_, err := a.pool.ExecContext(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND $1 <> '' AND xact_start IS NOT NULL", client)
	return err
}

func (a *adapter) Size(ctx context.Context) (size int64, err error) {
	err = a.pool.QueryRowContext(ctx, `SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class
		WHERE relkind = 'r' AND relname LIKE 'spillway\_%' AND pg_table_is_visible(oid)`).Scan(&size)
	return size, err
}

func (a *adapter) Reclaim(ctx context.Context) error {
	_, err := a.pool.ExecContext(ctx, "VACUUM spillway_staged, spillway_packs, spillway_blocks, spillway_dead_letters, spillway_held, spillway_unique_keys")
	return err
}
