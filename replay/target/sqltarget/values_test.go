package sqltarget

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
)

// badValue is a statement that fails for one value, with an error that could be taken for the statement's.
type badValue struct{ statement, good, bad string }

// wantOnlyTheBadOneRejected runs each statement for a good, a bad and a good record, and notes those that take effect in table journal.
func (p place) wantOnlyTheBadOneRejected(cases ...badValue) {
	for i, c := range cases {
		to := p.open("INSERT INTO journal VALUES ({offset}); " + c.statement)
		errs := to.DeliverBatch(p.Context(), deliveries(c.good, c.bad, c.good))
		if !assert.Equal(p, "ok rejected ok", classes(errs), "%s: %.500v", c.statement, errs) {
			p.exec("DELETE FROM journal")
			continue
		}
		assert.Equal(p, "rejected", classes([]error{to.Deliver(p.Context(), deliveries(c.bad)[0])}), c.statement)
		said := p.replayTo(to, fmt.Sprint("spill", i), storetest.Counts{spillway.Delivered: 2, spillway.Dead: 1}, c.good, c.bad, c.good)
		assert.Contains(p, said, "exactly once")
		assert.Equal(p, "0 0 2 2", p.column("SELECT n FROM journal ORDER BY n"), c.statement)
		p.exec("DELETE FROM journal")
	}
}

func TestMySQLRejectsOnlyTheRecordWithABadValue(t *testing.T) {
	p := inMySQL(t)
	p.exec(`CREATE TABLE names (name varchar(20), n integer) ENGINE = InnoDB CHARACTER SET utf8mb3; INSERT INTO names VALUES ('a', 0);
		CREATE TABLE notes (note longtext, FULLTEXT (note)) ENGINE = InnoDB; INSERT INTO notes VALUES ('a');
		CREATE TABLE parted (n integer) ENGINE = InnoDB PARTITION BY LIST (n) (PARTITION one VALUES IN (1))`)
	p.wantOnlyTheBadOneRejected(
		badValue{"INSERT INTO names VALUES ({value}, 0)", `"a"`, `"😀"`},
		badValue{"UPDATE names SET n = n + 1 WHERE name = {value}", `"a"`, `"😀"`},
		badValue{"UPDATE names SET n = n + 1 WHERE name IN ({value}, 'b')", `"a"`, `"😀"`},
		badValue{"UPDATE names SET n = n + 1 WHERE name IN ({value}, 'b', 'c')", `"a"`, `"😀"`},
		badValue{"UPDATE names SET n = n + 1 WHERE name REGEXP {value}", `"a"`, `"("`},
		badValue{"DELETE FROM notes WHERE MATCH (note) AGAINST ({value} IN BOOLEAN MODE)", `"word"`, `"a@b ++"`},
		badValue{"INSERT INTO parted VALUES ({value})", "1", "2"},
		badValue{"INSERT INTO names VALUES ('a', JSON_EXTRACT({value}, '$.n'))", `"{}"`, `"{"`},
	)
	huge := `"` + strings.Repeat("x", 1+atoi(t, p.column("SELECT @@max_allowed_packet"))) + `"`
	errs := p.open("INSERT INTO notes VALUES ({raw})").DeliverBatch(t.Context(), deliveries("1", huge, "1"))
	assert.Equal(t, "ok rejected ok", classes(errs), "%v", errs)

	p.exec("CREATE TABLE other (name varchar(20)) ENGINE = InnoDB COLLATE utf8mb3_unicode_ci")
	requireClass(t, spillway.Misconfigured, p.open("UPDATE names JOIN other USING (name) SET n = {value}").Check(t.Context()), "collations")
}

func atoi(t *testing.T, s string) (n int) {
	_, err := fmt.Sscan(s, &n)
	require.NoError(t, err)
	return n
}

func TestPostgresRejectsOnlyTheRecordWithABadValue(t *testing.T) {
	p := inPostgres(t)
	p.exec("CREATE TABLE journal (n integer); CREATE TABLE t (query tsquery, kind regtype, doc jsonb)")
	p.wantOnlyTheBadOneRejected(
		badValue{"INSERT INTO t (query) VALUES ({value})", `"a"`, `"a b &"`},
		badValue{"INSERT INTO t (query) VALUES (to_tsquery({value}::text))", `"word"`, `"two words &"`},
		badValue{"INSERT INTO t (kind) VALUES ({value})", `"text"`, `"nothing"`},
		badValue{"INSERT INTO t (doc) VALUES ({raw})", "[]", strings.Repeat("[", 100_000)},
	)
}

func TestSQLiteRejectsOnlyTheRecordWithABadValue(t *testing.T) {
	p := inSQLite(t)
	p.exec("CREATE TABLE journal (n integer); CREATE VIRTUAL TABLE notes USING fts5 (note)")
	p.wantOnlyTheBadOneRejected(
		badValue{"DELETE FROM notes WHERE notes MATCH {value}", `"word"`, `"re: word"`},
		badValue{"SELECT json_extract('{}', {value})", `"$.a"`, `"no such thing"`},
	)
}

func TestAStopNamesTheRecordThatMetIt(t *testing.T) {
	p := inPostgres(t)
	p.exec(`CREATE TABLE journal (n integer);
		CREATE FUNCTION note(n integer) RETURNS void LANGUAGE plpgsql AS $$BEGIN
			IF n = 2 THEN INSERT INTO nowhere VALUES (n); END IF; INSERT INTO journal VALUES (n); END$$`)
	errs := p.open("SELECT note({value})").DeliverBatch(t.Context(), deliveries("0", "1", "2", "3"))
	require.Equal(t, "ok ok misconfigured misconfigured", classes(errs), "%v", errs)
	assert.ErrorContains(t, errs[2], "spillway dlq add orders:0:2")
	assert.Equal(t, "0 1", p.column("SELECT n FROM journal ORDER BY n"))
}

func TestMySQLRepeatsNothingInATableWithoutTransactions(t *testing.T) {
	p := inMySQL(t)
	p.exec("CREATE TABLE plain (n integer) ENGINE = MyISAM; CREATE TRIGGER note AFTER INSERT ON journal FOR EACH ROW INSERT INTO plain VALUES (NEW.n)")
	errs := p.open(placeOrder).DeliverBatch(t.Context(), deliveries("[1,1,1]", "[2,0,1]"))
	require.Equal(t, "misconfigured misconfigured", classes(errs), "%v", errs)
	assert.ErrorContains(t, errs[0], "ENGINE = InnoDB")
	assert.Equal(t, "0 1", p.column("SELECT n FROM plain ORDER BY n"))
}

func TestPostgresTakesTheAddressOfAStoreThatAllowsUnflushed(t *testing.T) {
	p := inPostgres(t).with(func(u *url.URL) { u.RawQuery += "&allow-unflushed=true" })
	p.exec("CREATE TABLE journal (n integer)")
	assert.Equal(t, "ok", classes([]error{p.open("INSERT INTO journal VALUES ({offset})").Deliver(t.Context(), deliveries("{}")[0])}))
}
