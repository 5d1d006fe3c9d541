package sqltarget

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/spillway/spillway"
)

var sqliteDialect = &dialect{
	name: "sqlite", syntax: syntax{quotes: "''\"\"``[]"}, begin: "BEGIN IMMEDIATE", workers: 1,
	open: openSQLite, classify: classifySQLite, check: explain, run: runSQLite, same: sameFile,
}

func openSQLite(address string) (*sql.DB, string, error) {
	path := strings.TrimPrefix(address[len("sqlite:"):], "//")
	if path == "" || path == ":memory:" {
		return nil, "", errors.New("name the database's file, as in sqlite:shop.db")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, "", err
	}
	file := url.URL{
		Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: "mode=rw&_pragma=busy_timeout(10000)&_pragma=foreign_keys(1)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)",
	}
	pool, err := sql.Open("sqlite", file.String())
	return pool, "sqlite:" + path, err
}

// wrongSchema tells a missing table from a function that fails on a value. SQLite has one code for both.
var wrongSchema = regexp.MustCompile(`no such |has no column|columns but|values for|foreign key mismatch|does not match any`)

// valueError is an error in the words of a wrong name, from statements whose names are right.
type valueError struct{ error }

// runSQLite plans the statements again after such an error, since a value can cause
// or quote those words, as the query of a full-text search does.
func runSQLite(ctx context.Context, conn *sql.Conn, statements []*statement, rows []row) (culprit int, err error) {
	culprit, err = runEach(ctx, conn, statements, rows)
	if e, ok := errors.AsType[*sqlite.Error](err); !ok || e.Code()&0xff != codes.SQLITE_ERROR || !wrongSchema.MatchString(e.Error()) {
		return culprit, err
	}
	for _, s := range statements {
		if explain(ctx, conn, s) != nil {
			return culprit, err
		}
	}
	return culprit, valueError{err}
}

func classifySQLite(err error) classification {
	if _, ok := errors.AsType[valueError](err); ok {
		return classification{class: spillway.Rejected}
	}
	e, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		if strings.HasPrefix(err.Error(), "missing named argument") {
			return misconfigured("In its place, write an expression such as {value.orderId}")
		}
		return classification{}
	}
	switch e.Code() & 0xff {
	case codes.SQLITE_ERROR:
		if wrongSchema.MatchString(e.Error()) {
			return misconfigured("Check the names in --sql against the database")
		}
		return classification{class: spillway.Rejected}
	case codes.SQLITE_CONSTRAINT, codes.SQLITE_MISMATCH, codes.SQLITE_TOOBIG:
		return classification{class: spillway.Rejected}
	case codes.SQLITE_CANTOPEN, codes.SQLITE_READONLY, codes.SQLITE_PERM:
		return misconfigured("Check that the file exists, and that this user may write both it and its folder")
	case codes.SQLITE_NOTADB, codes.SQLITE_CORRUPT:
		return misconfigured("Check that this is the right file")
	}
	return classification{class: spillway.Unavailable}
}

// sameFile sees through links and other spellings of the path.
func sameFile(ctx context.Context, ours, store *sql.Conn) (bool, error) {
	var files [2]os.FileInfo
	for i, conn := range []*sql.Conn{ours, store} {
		var path string
		err := conn.QueryRowContext(ctx, "SELECT file FROM pragma_database_list WHERE name = 'main'").Scan(&path)
		if err == nil {
			files[i], err = os.Stat(path)
		}
		if err != nil {
			return false, err
		}
	}
	return os.SameFile(files[0], files[1]), nil
}
