// Package sqlite keeps a store in a SQLite file. It needs no cgo.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"
	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// Open opens the store in a file, which the first drain creates. The file must
// be on a local disk: SQLite's locks do not hold over a network file system.
func Open(ctx context.Context, path string) (*staging.Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	address := url.URL{
		Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: "mode=rw&_pragma=busy_timeout(200)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)&_pragma=journal_size_limit(67108864)",
	}
	a := &adapter{path: path, client: uuid.NewString()}
	// The store has no foreign keys, but a SQL target's statements run on this connection too.
	// The cache is small since rows are only appended, and it takes over twice its size outside Go's memory limit.
	if a.write, err = sql.Open("sqlite", address.String()+"&_pragma=foreign_keys(1)&_pragma=cache_size(-3000)&_pragma=wal_autocheckpoint(2000)"); err != nil {
		return nil, err
	}
	if a.read, err = sql.Open("sqlite", address.String()); err != nil {
		return nil, err
	}
	a.write.SetMaxOpenConns(1) // SQLite has one writer, and a queue here is fairer than its busy wait.
	a.read.SetMaxOpenConns(4)
	a.read.SetMaxIdleConns(4)
	s, err := store.Open(ctx, a)
	return (*staging.Store)(s), err
}

type adapter struct {
	path, client string
	write, read  *sql.DB
}

var dialect = database.Dialect{
	Name:          "sqlite",
	Begin:         "BEGIN IMMEDIATE",
	BeginSnapshot: "BEGIN",
	HasStore:      "SELECT count(*) FROM sqlite_master WHERE name = 'spillway_store'",
	Now:           "CAST(unixepoch('subsec') * 1000 AS integer)",
	Arguments:     300,
	Writers:       1,
	Upsert:        database.OnConflict,
}

func (a *adapter) Dialect() database.Dialect           { return dialect }
func (a *adapter) Location() string                    { return text.Safe(a.path) }
func (a *adapter) Pools() (write, read *sql.DB)        { return a.write, a.read }
func (a *adapter) Client() string                      { return a.client }
func (a *adapter) Evict(context.Context, string) error { return errors.ErrUnsupported }

func (a *adapter) Exists(ctx context.Context) (bool, error) {
	info, err := os.Stat(a.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(filepath.Dir(a.path)); err != nil {
			return false, fmt.Errorf("its folder does not exist. Create %s, or check --store", filepath.Dir(a.path))
		}
		return false, nil
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return false, errors.New("it is not a file. Give --store a file's name, such as spillway.db")
	}
	var tables int
	db := database.DB{Adapter: a}
	err = db.Read(ctx, func(c *database.Conn) error {
		_, err := c.Row(dialect.HasStore, nil, &tables)
		return err
	})
	return tables > 0, err
}

func (a *adapter) Prepare(ctx context.Context) error {
	// Only its owner may read a new store, since it holds production's records.
	// A file that exists is not opened: closing it would drop SQLite's locks on it.
	file, err := os.OpenFile(a.path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	db := database.DB{Adapter: a}
	return db.Statement(ctx, func(c *database.Conn) error {
		_, err := c.Exec("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
		return err
	})
}

func (a *adapter) Size(ctx context.Context) (size int64, err error) {
	err = a.read.QueryRowContext(ctx, "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size").Scan(&size)
	return size, err
}

func (a *adapter) Reclaim(ctx context.Context) error {
	db := database.DB{Adapter: a}
	return db.Statement(ctx, func(c *database.Conn) error {
		// It frees a page for each row that is asked of it.
		if err := c.Query("PRAGMA incremental_vacuum", nil, nil, func() bool { return true }); err != nil {
			return err
		}
		_, err := c.Exec("PRAGMA wal_checkpoint(TRUNCATE)")
		return err
	})
}

func code(err error) int {
	if e, ok := errors.AsType[*driver.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

func (a *adapter) Transient(err error) bool {
	return code(err) == codes.SQLITE_BUSY || code(err) == codes.SQLITE_LOCKED || code(err) == codes.SQLITE_PROTOCOL
}

func (a *adapter) Advice(err error) string {
	switch code(err) {
	case codes.SQLITE_FULL, codes.SQLITE_IOERR:
		return "Its disk may be full. What was committed is safe: make room, then run the same command again"
	case codes.SQLITE_NOTADB:
		return "It is not a SQLite file: check --store"
	case codes.SQLITE_CORRUPT:
		return "The file is damaged. Keep it, with its -wal file, and restore the store from a backup"
	case codes.SQLITE_BUSY:
		return "Another process keeps it locked: let that one go on, or end it"
	case codes.SQLITE_READONLY, codes.SQLITE_CANTOPEN, codes.SQLITE_PERM:
		return "Check that this user may write both the file and its folder"
	}
	if errors.Is(err, fs.ErrPermission) {
		return "Check that this user may write both the file and its folder"
	}
	return ""
}
