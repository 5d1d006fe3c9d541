package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io/fs"
	"os"

	codes "modernc.org/sqlite/lib"
)

var (
	errDeleted    = errors.New("its file has been deleted, moved or replaced while this command was using it")
	errLogDeleted = errors.New("its -wal file, which holds the latest commits, has been deleted while this command was using it")
)

const (
	pragmas = "PRAGMA synchronous = FULL; PRAGMA fullfsync = 1; PRAGMA journal_size_limit = 67108864;"
	// The store has no foreign keys, but a SQL target's statements run on this connection too.
	// The cache is small since rows are only appended, and it takes over twice its size outside Go's memory limit.
	writerPragmas = "PRAGMA foreign_keys = 1; PRAGMA cache_size = -3000; PRAGMA wal_autocheckpoint = 2000;"
	// Set before the first read, this keeps the index of the log in memory, and not in the -shm file.
	exclusivePragma = "PRAGMA locking_mode = EXCLUSIVE;"
)

// driverConn is what database/sql uses of the driver's connection.
type driverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

// connector opens connections that know which file they have open. SQLite itself
// goes on reading and writing a file that has been deleted.
type connector struct {
	driver.Connector
	path   string
	writes bool
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	if c.writes {
		return c.open(ctx, pragmas+writerPragmas)
	}
	opened, err := c.open(ctx, pragmas)
	if code := extendedCode(err); code == codes.SQLITE_IOERR_SHMOPEN || code == codes.SQLITE_IOERR_SHMSIZE {
		// The disk has no room for the -shm file. A reader can do without it, by locking all others out while it reads.
		opened, err = c.open(ctx, exclusivePragma+pragmas)
		if err == nil {
			opened.exclusive = true
		}
	}
	return opened, err
}

func (c connector) open(ctx context.Context, setup string) (*conn, error) {
	// The file is noted first, so one that is replaced in between counts as replaced.
	file, err := os.Stat(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errDeleted
	}
	if err != nil {
		return nil, err
	}
	opened, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	own := &conn{driverConn: opened.(driverConn), path: c.path, file: file}
	if _, err := own.ExecContext(ctx, setup, nil); err != nil {
		_ = own.Close() // It has written nothing.
		return nil, err
	}
	return own, nil
}

type conn struct {
	driverConn
	path string
	file fs.FileInfo
	// log is the -wal file, once this connection has written to it. SQLite deletes that only when the last connection closes.
	log fs.FileInfo
	// exclusive connections serve one use each, so that they keep nobody out for long.
	exclusive bool
}

func (c *conn) IsValid() bool { return !c.exclusive && c.driverConn.IsValid() }

// ResetSession has the pool replace a connection whose file is no longer the store.
func (c *conn) ResetSession(ctx context.Context) error {
	if stillThere(c.path, c.file, errDeleted) != nil {
		return driver.ErrBadConn
	}
	return c.driverConn.ResetSession(ctx)
}

// stillThere returns gone if the path no longer leads to the file.
func stillThere(path string, file fs.FileInfo, gone error) error {
	now, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(now, file) {
		return gone
	}
	return err
}

// checkFiles fails unless the connection's files are still the store's. wrote means that it has just written.
func checkFiles(pooled *sql.Conn, wrote bool) error {
	return pooled.Raw(func(raw any) error {
		c := raw.(*conn)
		if err := stillThere(c.path, c.file, errDeleted); err != nil {
			return err
		}
		if c.log != nil {
			return stillThere(beside(c.path, "-wal"), c.log, errLogDeleted)
		}
		if wrote {
			c.log, _ = os.Stat(beside(c.path, "-wal")) // A new file has none yet, and a copy that SQLite made may use none.
		}
		return nil
	})
}
