package sqltarget

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay/target"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

// place is an empty database.
type place struct {
	*testing.T
	address string
	db      *sql.DB
}

func newPlace(t *testing.T, driver, address, dsn string) place {
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return place{t, address, db}
}

func inPostgres(t *testing.T) place {
	address := testserver.Postgres(t)
	return newPlace(t, "pgx", address, address)
}

func inSQLite(t *testing.T) place {
	path := filepath.Join(t.TempDir(), "shop.db")
	return newPlace(t, "sqlite", "sqlite:"+path, path)
}

func inEach(t *testing.T, test func(*testing.T, place)) {
	t.Run("postgres", func(t *testing.T) { test(t, inPostgres(t)) })
	t.Run("sqlite", func(t *testing.T) { test(t, inSQLite(t)) })
}

func (p place) exec(statements string) {
	p.Helper()
	_, err := p.db.Exec(statements)
	require.NoError(p, err)
}

// column returns a query's only column, with spaces between the rows.
func (p place) column(query string) string {
	p.Helper()
	rows, err := p.db.Query(query)
	require.NoError(p, err)
	defer rows.Close()
	var all []string
	for rows.Next() {
		var s string
		require.NoError(p, rows.Scan(&s))
		all = append(all, s)
	}
	require.NoError(p, rows.Err())
	return strings.Join(all, " ")
}

func (p place) open(statements string) *Target {
	p.Helper()
	to, err := New(Config{Address: p.address, SQL: statements})
	require.NoError(p, err)
	p.Cleanup(func() { to.Close() })
	return to
}

// with returns the place with a change to its URL.
func (p place) with(change func(*url.URL)) place {
	u, err := url.Parse(p.address)
	require.NoError(p, err)
	change(u)
	p.address = u.String()
	return p
}

// as returns the place as a new role sees it, and the role's name.
func (p place) as(prefix string) (place, string) {
	role := prefix + "_" + p.column("SELECT current_database()")
	p.exec("CREATE ROLE " + role + " LOGIN PASSWORD 's3cret'")
	return p.with(func(u *url.URL) { u.User = url.UserPassword(role, "s3cret") }), role
}

func deliveries(values ...string) (batch []*target.Delivery) {
	for i, value := range values {
		record := spillway.Record{Topic: "orders", Offset: int64(i), Key: fmt.Append(nil, "k", i), Value: []byte(value), Timestamp: time.UnixMilli(1500)}
		batch = append(batch, &target.Delivery{Record: record, IdempotencyKey: fmt.Sprint("once-", i)})
	}
	return batch
}

func classes(errs []error) string {
	var all []string
	for _, err := range errs {
		if err == nil {
			all = append(all, "ok")
		} else {
			all = append(all, string(spillway.ClassOf(err)))
		}
	}
	return strings.Join(all, " ")
}

func requireClass(t *testing.T, class spillway.Class, err error, contains string) {
	t.Helper()
	brokertest.RequireClass(t, class, err, contains)
	require.NotContains(t, err.Error(), "s3cret")
}

const shop = `CREATE TABLE products (id integer PRIMARY KEY); INSERT INTO products VALUES (1);
	CREATE TABLE journal (n integer);
	CREATE TABLE orders (id integer PRIMARY KEY, quantity integer NOT NULL CHECK (quantity > 0), product integer REFERENCES products DEFERRABLE INITIALLY DEFERRED)`

const placeOrder = "INSERT INTO journal VALUES ({offset}); INSERT INTO orders VALUES ({value[0]}, {value[1]}, {value[2]})"

// mixed has good orders at 0, 4 and 7. That at 4 clashes with one that fails only at the commit.
var mixed = []string{"[1,1,1]", "[1,1,1]", "[2,0,1]", "[3,1,9]", "[3,1,1]", "not JSON", `["x",1,1]`, "[4,1,1]", "[5,null,1]"}

func TestBadRecordsFailAloneAndWhole(t *testing.T) {
	inEach(t, func(t *testing.T, p place) {
		p.exec(shop)
		errs := p.open(placeOrder).DeliverBatch(t.Context(), deliveries(mixed...))
		assert.Equal(t, "ok rejected rejected rejected ok rejected rejected ok rejected", classes(errs), "%v", errs)
		assert.Equal(t, "0 4 7", p.column("SELECT n FROM journal ORDER BY n"))
	})
}

func TestParametersAreData(t *testing.T) {
	inEach(t, func(t *testing.T, p place) {
		p.exec("CREATE TABLE t (big bigint, words text, bytes bytea, empty text, absent text, doc text, once text)")
		to := p.open("INSERT INTO t VALUES ({value.big}, {value.words}, {key}, {''}, {value.absent}, {value.doc}, {idempotency_key})")
		batch := deliveries(`{"big":9223372036854775807,"words":"'); DELETE FROM t; -- {key} $1 ?","doc":{"a":[0.12345678901234567890]}}`)
		batch[0].Key = []byte("\\x00\x00\xff")
		require.Nil(t, to.DeliverBatch(t.Context(), batch))
		assert.Equal(t, `9223372036854775807|'); DELETE FROM t; -- {key} $1 ?||null|{"a":[0.12345678901234567890]}|once-0`,
			p.column("SELECT big || '|' || words || '|' || empty || '|' || coalesce(absent, 'null') || '|' || doc || '|' || once FROM t"))
		assert.Equal(t, string(batch[0].Key), p.column("SELECT bytes FROM t"))
	})
}

func TestPostgresRoundsNothing(t *testing.T) {
	p := inPostgres(t)
	p.exec("CREATE TABLE t (sum numeric, n bigint, words text, at timestamptz); INSERT INTO t VALUES (0, 0)")
	errs := p.open("UPDATE t SET sum = sum + {value[0]}, n = n + {value[1]}, words = {value[2]}, at = {timestamp}").DeliverBatch(t.Context(), deliveries(
		"[0.1,1,1]", "[0.2,1,true]", "[12345678901234567.89,1,null]", "[100000000000000000000,1,1]", "[1,1.5,1]", "[1,9223372036854775808,1]", `[1,1,"\u0000"]`))
	assert.Equal(t, "ok ok ok ok rejected rejected rejected", classes(errs), "%v", errs)
	assert.Equal(t, "100012345678901234568.19 4 1.5", p.column("SELECT sum || ' ' || n || ' ' || extract(epoch FROM at)::float FROM t"))
}

func TestCheckFindsWhatIsWrong(t *testing.T) {
	inEach(t, func(t *testing.T, p place) {
		p.exec(shop)
		require.NoError(t, p.open(placeOrder+"; DELETE FROM products").Check(t.Context()))
		for _, misconfigured := range []string{"INSERT INTO nowhere VALUES ({key})", "UPDATE orders SET nothing = {key}", "INSERT INTO orders VALUE (1)", "SELECT nothing({offset})"} {
			requireClass(t, spillway.Misconfigured, p.open("DELETE FROM products; "+misconfigured).Check(t.Context()), "statement 2 of --sql")
		}
		assert.Equal(t, "1", p.column("SELECT id FROM products"))

		to := p.open(placeOrder)
		require.NoError(t, to.Check(t.Context()))
		p.exec("DROP TABLE orders")
		assert.Equal(t, "misconfigured misconfigured", classes(to.DeliverBatch(t.Context(), deliveries("[1,1,1]", "[2,1,1]"))))
	})
	missing := inSQLite(t)
	requireClass(t, spillway.Misconfigured, missing.open("SELECT 1").Check(t.Context()), "the file exists")
	assert.NoFileExists(t, strings.TrimPrefix(missing.address, "sqlite:"))
}

func TestPostgresRefusals(t *testing.T) {
	p := inPostgres(t)
	p.exec(shop)
	guest, role := p.as("guest")
	for want, misconfigured := range map[string]place{
		"permission denied": guest,
		"password":          p.with(func(u *url.URL) { u.User = url.UserPassword(role, "not-s3cret") }),
		"database's name":   p.with(func(u *url.URL) { u.Path = "/nowhere" }),
		"read-only":         p.with(func(u *url.URL) { u.RawQuery += "&default_transaction_read_only=on" }),
	} {
		requireClass(t, spillway.Misconfigured, misconfigured.open(placeOrder).Check(t.Context()), want)
	}
}

func TestPostgresOutageIsNoRecordsFault(t *testing.T) {
	p := inPostgres(t)
	p.exec(shop)
	var proxy *testserver.ProxyServer
	to := p.with(func(u *url.URL) { proxy = testserver.Proxy(t, u.Host); u.Host = proxy.Addr }).open(placeOrder)
	require.NoError(t, to.Check(t.Context()))
	batch := deliveries("[1,1,1]", "[2,1,1]")
	proxy.SetDown(true)
	for range 2 { // A connection that is cut, and then none.
		assert.Equal(t, "unavailable unavailable", classes(to.DeliverBatch(t.Context(), batch)))
	}
	proxy.SetDown(false)

	locker, err := p.db.Begin()
	require.NoError(t, err)
	_, err = locker.Exec("LOCK orders")
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	assert.Equal(t, "unavailable unavailable", classes(to.DeliverBatch(ctx, batch)))
	require.NoError(t, locker.Rollback())

	assert.Nil(t, to.DeliverBatch(t.Context(), batch))
	assert.Equal(t, "0 1", p.column("SELECT n FROM journal ORDER BY n"))
}

func TestDeadlockHappensOnce(t *testing.T) {
	p := inPostgres(t)
	p.exec("CREATE TABLE t (id integer); INSERT INTO t VALUES (1), (2)")
	to := p.with(func(u *url.URL) { u.RawQuery += "&deadlock_timeout=50" }).open("UPDATE t SET id = id WHERE id = {value}; SELECT pg_sleep(0.1)")
	clash := func() (errs [2][]error) {
		var both sync.WaitGroup
		both.Go(func() { errs[0] = to.DeliverBatch(t.Context(), deliveries("1", "2")) })
		both.Go(func() { errs[1] = to.DeliverBatch(t.Context(), deliveries("2", "1")) })
		both.Wait()
		return errs
	}
	var lost []error
	for try := 0; lost == nil && try < 100; try++ {
		errs := clash()
		lost = append(errs[0], errs[1]...)
	}
	require.Equal(t, "unavailable unavailable", classes(lost))
	assert.ErrorContains(t, lost[0], "deadlock")
	assert.Equal(t, [2][]error{}, clash())
}

func TestPreview(t *testing.T) {
	to := place{T: t, address: "postgres://me:s3cret@127.0.0.1:1/shop"}.open("UPDATE t\n SET a = {value.a}, b = {value.b} WHERE id = {value.id}")
	shown, err := to.Preview(t.Context(), deliveries(`{"a":0.1,"id":"o'\u001b"}`))
	require.NoError(t, err)
	assert.Equal(t, `In postgres://me@127.0.0.1:1/shop:
UPDATE t SET a = $1, b = $2 WHERE id = $3
  $1 {value.a} = 0.1
  $2 {value.b} = NULL
  $3 {value.id} = 'o''\x1b'`, shown)
}
