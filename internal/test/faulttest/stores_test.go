//go:build unix

package faulttest

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/spillway/spillway/internal/database/mysqlconn"
	"github.com/spillway/spillway/internal/test/testserver"
)

const postgres, sqlite, mysql = "postgres", "sqlite", "mysql"

// store is a database of one world's own.
type store struct {
	// address is the value of --store. It leads through proxy, which a file lacks.
	address string
	proxy   *testserver.ProxyServer
	// db does not.
	db *sql.DB
	// stop ends a server as a crash would, and start waits until it is back.
	stop, start func(testing.TB)
}

// stores make a database. One that is shared is on a server with others, and has no stop and start.
var stores = map[string]func(t *testing.T, shared bool) store{postgres: postgresStore, sqlite: sqliteStore, mysql: mysqlStore}

func postgresStore(t *testing.T, shared bool) store {
	open := func(direct string) (*sql.DB, error) { return sql.Open("pgx", direct) }
	if shared {
		return serverStore(t, testserver.Postgres(t), open, nil, nil)
	}
	server := testserver.NewPostgres(t)
	return serverStore(t, server.URL, open, server.Stop, server.Start)
}

func mysqlStore(t *testing.T, shared bool) store {
	open := func(direct string) (*sql.DB, error) {
		login, err := mysqlconn.Parse(direct)
		must(t, err)
		return login.Open("")
	}
	if shared {
		return serverStore(t, testserver.MySQL(t), open, nil, nil)
	}
	server := testserver.NewMySQL(t)
	return serverStore(t, server.Database(t), open, server.Stop, server.Start)
}

func serverStore(t *testing.T, direct string, open func(string) (*sql.DB, error), stop, start func(testing.TB)) store {
	db, err := open(direct)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	address, err := url.Parse(direct)
	must(t, err)
	proxy := testserver.Proxy(t, address.Host)
	address.Host = proxy.Addr
	return store{address.String(), proxy, db, stop, start}
}

func sqliteStore(t *testing.T, _ bool) store {
	path := filepath.Join(t.TempDir(), "spillway.db")
	db, err := sql.Open("sqlite", "file:"+path+"?mode=rw&_pragma=busy_timeout(10000)")
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return store{address: path, db: db}
}

func (s store) isFile() bool { return s.proxy == nil }

// lockFile takes SQLite's lock for writing. It returns nil if another holds that for as long as it waits.
func (w *world) lockFile(wait time.Duration) (unlock func()) {
	w.t.Helper()
	conn, err := w.store.db.Conn(w.t.Context())
	must(w.t, err)
	run := func(statement string) error {
		_, err := conn.ExecContext(context.Background(), statement)
		return err
	}
	giveBack := func() {
		must(w.t, run("PRAGMA busy_timeout = 10000"))
		must(w.t, conn.Close())
	}
	must(w.t, run(fmt.Sprint("PRAGMA busy_timeout = ", wait.Milliseconds())))
	if run("BEGIN IMMEDIATE") != nil {
		giveBack()
		return nil
	}
	return func() {
		must(w.t, run("ROLLBACK"))
		giveBack()
	}
}

// fileLocked reports whether some process is in the middle of a write to SQLite for all that time.
func (w *world) fileLocked(wait time.Duration) bool {
	if _, err := os.Stat(w.store.address); err != nil { // A recover makes it only after its plan.
		return false
	}
	unlock := w.lockFile(wait)
	if unlock != nil {
		unlock()
	}
	return unlock == nil
}

// blockWrites keeps every process from writing to the store until its result is called.
func (w *world) blockWrites() (unblock func()) {
	w.t.Helper()
	if !w.store.isFile() {
		w.store.proxy.SetDown(true)
		return func() { w.store.proxy.SetDown(false) }
	}
	w.until("the file's lock", func() bool {
		unblock = w.lockFile(time.Second)
		return unblock != nil
	})
	return unblock
}

// count returns the sum of an expression over the spill's partitions.
func (w *world) count(expression string) (n int64) {
	w.t.Helper()
	w.query(fmt.Sprintf(`SELECT coalesce(sum(%s), 0) FROM spillway_partitions`, expression), &n)
	return n
}

func (w *world) hasStore() bool {
	return w.store.db.QueryRow(`SELECT count(*) FROM spillway_workers`).Scan(new(int)) == nil
}

// joined reports whether the store takes the process for one of its workers.
func (w *world) joined(p *process) bool { return w.workers(p, " AND ended = 0") > 0 }

// workers returns how many workers the process has been, of those that meet the condition.
func (w *world) workers(p *process, condition string) (n int) {
	w.t.Helper()
	w.query(fmt.Sprintf(`SELECT count(*) FROM spillway_workers WHERE process LIKE '%%"pid":%d,%%' AND started_at >= %d%s`,
		p.cmd.Process.Pid, p.run.Began.UnixMilli()-1, condition), &n)
	return n
}

func (w *world) query(query string, into any) {
	w.t.Helper()
	w.retry(func() error { return w.store.db.QueryRow(query).Scan(into) })
}

// retry tries a read a few times, since a restart leaves dead connections in the pool.
func (w *world) retry(read func() error) {
	w.t.Helper()
	err := read()
	for i := 0; i < 4 && err != nil; i++ {
		err = read()
	}
	must(w.t, err)
}

// rows returns the state of each staged record.
func (w *world) rows() map[ID]string {
	w.t.Helper()
	states, err := w.readRows()
	must(w.t, err)
	return states
}

func (w *world) readRows() (map[ID]string, error) {
	if w.history.Packing != nil {
		return w.readCells()
	}
	rows, err := w.store.db.Query(`SELECT r.partition, r.offset, r.state FROM spillway_records r`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	states := map[ID]string{}
	for rows.Next() {
		var id ID
		var state string
		if err := rows.Scan(&id.Partition, &id.Offset, &state); err != nil {
			return nil, err
		}
		states[id] = state
	}
	return states, rows.Err()
}
