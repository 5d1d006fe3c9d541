//go:build unix

package faulttest

import (
	"database/sql"
	"fmt"
	"net/url"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway/internal/testserver"
)

// store is a database server of the test's own.
type store struct {
	// address is the value of --store. It leads through proxy.
	address string
	proxy   *testserver.ProxyServer
	// db does not.
	db *sql.DB
	// stop ends the server as a crash would, and start waits until it is back.
	stop, start func(testing.TB)
}

// stores holds each kind that -store can name.
var stores = map[string]func(*testing.T) store{"postgres": postgresStore}

func postgresStore(t *testing.T) store {
	server := testserver.NewPostgres(t)
	address, err := url.Parse(server.URL)
	must(t, err)
	proxy := testserver.Proxy(t, address.Host)
	address.Host = proxy.Addr
	db, err := sql.Open("pgx", server.URL)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return store{address.String(), proxy, db, server.Stop, server.Start}
}

// broker is a Kafka that sends all its clients through a proxy.
type broker struct {
	*testserver.KafkaServer
	proxy *testserver.ProxyServer
}

func newBroker(t *testing.T) broker {
	port := testserver.FreePort(t)
	proxy := testserver.Proxy(t, fmt.Sprint("127.0.0.1:", port))
	return broker{testserver.NewKafka(t, testserver.KafkaOptions{
		Port: port, Properties: map[string]string{"advertised.listeners": "PLAINTEXT://" + proxy.Addr},
	}), proxy}
}

// count returns the sum of an expression over the spill's partitions.
func (w *world) count(expression string) (n int64) {
	w.t.Helper()
	w.query(fmt.Sprintf(`SELECT coalesce(sum(%s), 0) FROM spillway_partitions p
		JOIN spillway_spills s ON s.id = p.spill WHERE s.name = '%s'`, expression, w.group), &n)
	return n
}

// joined reports whether the store takes the process for one of its workers.
func (w *world) joined(p *process) bool { return w.workers(p, " AND ended = 0") > 0 }

// workers returns how many workers the process has been, of those that meet the condition.
func (w *world) workers(p *process, condition string) (n int) {
	w.t.Helper()
	w.query(fmt.Sprintf(`SELECT count(*) FROM spillway_workers WHERE process LIKE '%%"pid":%d,%%'%s`, p.cmd.Process.Pid, condition), &n)
	return n
}

// query tries a few times, since a restart leaves dead connections in the pool.
func (w *world) query(query string, into any) {
	w.t.Helper()
	var err error
	for range 5 {
		if err = w.store.db.QueryRow(query).Scan(into); err == nil {
			return
		}
	}
	w.t.Fatalf("%s: %v", query, err)
}

// rows returns the state of each staged record.
func (w *world) rows() map[ID]string {
	w.t.Helper()
	rows, err := w.store.db.Query(fmt.Sprintf(`SELECT r.partition, r.offset, r.state FROM spillway_records r WHERE r.spill = '%s'`, w.group))
	must(w.t, err)
	defer rows.Close()
	states := map[ID]string{}
	for rows.Next() {
		var id ID
		var state string
		must(w.t, rows.Scan(&id.Partition, &id.Offset, &state))
		states[id] = state
	}
	must(w.t, rows.Err())
	return states
}
