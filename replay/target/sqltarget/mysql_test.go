package sqltarget

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func inMySQL(t *testing.T) place {
	address := testserver.MySQL(t)
	db, _, err := openMySQL(address)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	p := place{t, address, db}
	p.exec(`CREATE TABLE products (id integer PRIMARY KEY) ENGINE = InnoDB; INSERT INTO products VALUES (1);
		CREATE TABLE journal (n integer) ENGINE = InnoDB;
		CREATE TABLE orders (id integer PRIMARY KEY, quantity integer NOT NULL CHECK (quantity > 0), product integer,
			FOREIGN KEY (product) REFERENCES products (id)) ENGINE = InnoDB`)
	return p
}

func (p place) asMySQLUser(rights string) place {
	user := "user" + p.column("SELECT crc32(database())")
	p.exec("CREATE USER " + user + " IDENTIFIED BY 's3cret'; GRANT " + rights + " ON " + p.column("SELECT database()") + ".* TO " + user)
	return p.with(func(u *url.URL) { u.User = url.UserPassword(user, "s3cret") })
}

func TestMySQLBadRecordsFailAloneAndWhole(t *testing.T) {
	p := inMySQL(t)
	errs := p.open(placeOrder).DeliverBatch(t.Context(), deliveries(mixed...))
	assert.Equal(t, "ok rejected rejected rejected ok rejected rejected ok rejected", classes(errs), "%v", errs)
	assert.Equal(t, "0 4 7", p.column("SELECT n FROM journal ORDER BY n"))
}

func TestMySQLParametersAreData(t *testing.T) {
	p := inMySQL(t)
	p.exec("CREATE TABLE t (big bigint, words text, bytes blob, sum decimal(30, 2), at datetime(3)) ENGINE = InnoDB CHARACTER SET utf8mb4")
	to := p.open("INSERT INTO t VALUES ({value.big}, {value.words}, {key}, CAST({value.sum} AS decimal(30, 2)) + 0.01, {timestamp}) # it's {key}")
	batch := deliveries(`{"big":9223372036854775807,"words":"\\'); DELETE FROM t; -- ? 😀","sum":12345678901234567.89}`)
	batch[0].Key = []byte("\\\x00\xff")
	require.Nil(t, to.DeliverBatch(t.Context(), batch))
	assert.Equal(t, `9223372036854775807|\'); DELETE FROM t; -- ? 😀|5C00FF|12345678901234567.90|1970-01-01 00:00:01.500`,
		p.column("SELECT concat_ws('|', big, words, hex(bytes), sum, at) FROM t"))
}

func TestMySQLRefusals(t *testing.T) {
	p := inMySQL(t)
	p.exec("CREATE TABLE plain (n integer) ENGINE = MyISAM")
	for statement, want := range map[string]string{
		"INSERT INTO nowhere VALUES ({key})":    "Check --sql",
		"UPDATE orders SET nothing = {key}":     "Check --sql",
		"INSERT INTO orders VALUES ({key})":     "Check --sql",
		"INSERT INTO `plain` VALUES ({offset})": "ENGINE = InnoDB",
	} {
		requireClass(t, spillway.Misconfigured, p.open(statement).Check(t.Context()), want)
	}
	for want, misconfigured := range map[string]place{
		"Grant the user": p.asMySQLUser("SELECT"),
		"MYSQL_PWD":      p.with(func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), "s3cret") }),
		"check its name": p.with(func(u *url.URL) { u.Path = "/nowhere" }),
	} {
		requireClass(t, spillway.Misconfigured, misconfigured.open(placeOrder).Check(t.Context()), want)
	}
}

func TestMySQLOutageIsNoRecordsFault(t *testing.T) {
	p := inMySQL(t)
	var proxy *testserver.ProxyServer
	to := p.with(func(u *url.URL) { proxy = testserver.Proxy(t, u.Host); u.Host = proxy.Addr }).open(placeOrder)
	require.NoError(t, to.Check(t.Context()))
	batch := deliveries("[1,1,1]", "[2,1,1]")
	proxy.SetDown(true)
	assert.Equal(t, "unavailable unavailable", classes(to.DeliverBatch(t.Context(), batch)))
	proxy.SetDown(false)
	assert.Nil(t, to.DeliverBatch(t.Context(), batch))
}

func TestMySQLExactlyOnceInTheStoresOwnDatabase(t *testing.T) {
	p, other := inMySQL(t), inMySQL(t)
	alias := p.with(func(u *url.URL) { u.Scheme, u.Host = "mariadb", "localhost:"+u.Port() })
	said := p.replayTo(alias.open(placeOrder), "own", storetest.Counts{spillway.Delivered: 3, spillway.Dead: 6}, mixed...)
	assert.Contains(t, said, "Delivering exactly once")
	assert.Equal(t, "0 4 7", p.column("SELECT n FROM journal ORDER BY n"))

	assert.Contains(t, p.replayTo(other.open(placeOrder), "other", oneDelivered, "[1,1,1]"), "at least once")
	assert.Equal(t, "1", other.column("SELECT id FROM orders"))
	assert.Contains(t, p.replayTo(p.asMySQLUser("INSERT").open(placeOrder), "guest", oneDelivered, "[9,1,1]"), "give both the same user")
}
