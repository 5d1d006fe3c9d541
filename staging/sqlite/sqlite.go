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
	"sync/atomic"

	"github.com/google/uuid"
	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

const readers = 4

// Open opens the store in a file, which the first drain creates. The file must
// be on a local disk: SQLite's locks do not hold over a network file system.
func Open(ctx context.Context, path string) (*staging.Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "mode=rw&_pragma=busy_timeout(200)"}
	plain, err := driver.NewConnector(address.String())
	if err != nil {
		return nil, err
	}
	a := &adapter{path: path, client: uuid.NewString()}
	a.write, a.read = sql.OpenDB(connector{plain, path, true}), sql.OpenDB(connector{plain, path, false})
	a.write.SetMaxOpenConns(1) // SQLite has one writer, and a queue here is fairer than its busy wait.
	a.read.SetMaxOpenConns(readers)
	a.read.SetMaxIdleConns(readers)
	s, err := store.Open(ctx, a)
	return store.Wrap[staging.Store](s), err
}

type adapter struct {
	path, client string
	write, read  *sql.DB
	// file is what the path led to when Exists last looked, or nil.
	file atomic.Pointer[fs.FileInfo]
	// reserved means that the reserve has been seen to, and purging that it is in use.
	reserved, purging atomic.Bool
}

var dialect = database.Dialect{
	Name:          "sqlite",
	Begin:         "BEGIN IMMEDIATE",
	BeginSnapshot: "BEGIN",
	HasStore:      "SELECT count(*) FROM sqlite_master WHERE name = 'spillway_store'",
	Now:           "CAST(unixepoch('subsec') * 1000 AS integer)",
	Arguments:     128,
	InProcess:     true,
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
	last := a.file.Swap(&info)
	if last != nil && *last != nil && !os.SameFile(*last, info) {
		// The old file's room is not free while it is open.
		database.CloseIdle(a.write)
		database.CloseIdle(a.read)
		a.reserved.Store(false)
	}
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
	tables, err := a.number(ctx, dialect.HasStore)
	return tables > 0, err
}

// number reads the answer to a query, and waits while the file is locked.
func (a *adapter) number(ctx context.Context, query string) (n int64, err error) {
	err = (&database.DB{Adapter: a}).Read(ctx, func(c *database.Conn) error {
		_, err := c.Row(query, nil, &n)
		return err
	})
	return n, err
}

// exec runs a statement outside a transaction, and waits while the file is locked.
func (a *adapter) exec(ctx context.Context, statement string) error {
	return (&database.DB{Adapter: a}).Statement(ctx, func(c *database.Conn) error {
		_, err := c.Exec(statement)
		return err
	})
}

func (a *adapter) Prepare(ctx context.Context) error {
	if err := a.removeOrphanIndex(); err != nil {
		return err
	}
	// Only its owner may read a new store, since it holds production's records.
	// A file that exists is not opened: closing it would drop SQLite's locks on it.
	file, err := os.OpenFile(a.path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return a.exec(ctx, "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
}

// removeOrphanIndex deletes a -shm file whose store is gone. While any process still
// has the old store open, SQLite would take that index for the new store's own.
func (a *adapter) removeOrphanIndex() error {
	index := a.path + "-shm"
	_, errIndex := os.Lstat(index)
	_, errStore := os.Lstat(a.path)
	if errIndex != nil || !errors.Is(errStore, fs.ErrNotExist) {
		return nil
	}
	if err := os.Remove(index); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (a *adapter) Size(ctx context.Context) (int64, error) {
	return a.number(ctx, "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
}

func extendedCode(err error) int {
	if e, ok := errors.AsType[*driver.Error](err); ok {
		return e.Code()
	}
	return 0
}

func code(err error) int { return extendedCode(err) & 0xff }

func (a *adapter) Transient(err error) bool {
	return code(err) == codes.SQLITE_BUSY || code(err) == codes.SQLITE_LOCKED || code(err) == codes.SQLITE_PROTOCOL
}

func (a *adapter) Advice(err error) string {
	switch c := code(err); {
	case a.full(err):
		return a.fullAdvice()
	case errors.Is(err, errDeleted):
		return database.AfterDeletion
	case errors.Is(err, errLogDeleted):
		return "Stop every command on the store, run spillway verify, and follow \"After a failover\" in docs/reference/store.md for any claim that spillway audit lacks"
	case c == codes.SQLITE_IOERR:
		return "Its disk may be full, over this user's quota, or failing. What was committed is safe: make room, then run the same command again"
	case c == codes.SQLITE_NOTADB:
		return "It is not a SQLite file: check --store"
	case c == codes.SQLITE_CORRUPT:
		return "The file is damaged. Keep it, with its -wal file, and restore the store from a backup"
	case c == codes.SQLITE_BUSY:
		return "Another process keeps it locked: let that one go on, or end it"
	case c == codes.SQLITE_READONLY, c == codes.SQLITE_CANTOPEN, c == codes.SQLITE_PERM, errors.Is(err, fs.ErrPermission):
		return "Check that this user may write both the file and its folder"
	}
	return ""
}
