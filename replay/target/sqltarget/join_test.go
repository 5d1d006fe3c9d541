package sqltarget

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/mysql"
	"github.com/spillway/spillway/staging/postgres"
	"github.com/spillway/spillway/staging/sqlite"
)

// replayTo stages the values in a new spill in this place, replays them, and returns what the replay said.
func (p place) replayTo(to *Target, spill string, want storetest.Counts, values ...string) (said string) {
	p.Helper()
	var st *staging.Store
	var err error
	if path, ok := strings.CutPrefix(p.address, "sqlite:"); ok {
		st, err = sqlite.Open(p.Context(), path)
	} else if strings.HasPrefix(p.address, "mysql:") {
		st, err = mysql.Open(p.Context(), p.address)
	} else {
		st, err = postgres.Open(p.Context(), p.address)
	}
	require.NoError(p, err)
	defer st.Close()
	var records []spillway.Record
	for _, d := range deliveries(values...) {
		records = append(records, d.Record)
	}
	sp := storetest.Pending(p, st, spill, records...)
	_, err = replay.Run(p.Context(), st, to, replay.Options{Spill: spill, Notify: func(message string) {
		if strings.HasPrefix(message, "Delivering") {
			said += message
		}
	}})
	require.NoError(p, err)
	storetest.WantLedger(p, sp, want)
	return said
}

var oneDelivered = storetest.Counts{spillway.Delivered: 1}

func TestSameDatabaseByAnotherName(t *testing.T) {
	inEach(t, func(t *testing.T, p place) {
		p.exec(shop)
		alias := p
		if path, ok := strings.CutPrefix(p.address, "sqlite:"); ok {
			link := filepath.Join(t.TempDir(), "link.db")
			require.NoError(t, os.Symlink(path, link))
			alias.address = "sqlite:" + link
		} else {
			alias = p.with(func(u *url.URL) { u.Scheme, u.Host = "postgresql", "localhost:"+u.Port() })
		}
		said := p.replayTo(alias.open(placeOrder), "shop", storetest.Counts{spillway.Delivered: 3, spillway.Dead: 6}, mixed...)
		assert.Contains(t, said, "exactly once")
		assert.Equal(t, "0 4 7", p.column("SELECT n FROM journal ORDER BY n"))
	})
}

func TestOtherDatabaseIsAtLeastOnce(t *testing.T) {
	places := []place{inPostgres(t), inPostgres(t), inSQLite(t), inSQLite(t)}
	for _, pair := range [][2]int{{0, 1}, {2, 3}, {2, 0}} {
		store, other := places[pair[0]], places[pair[1]]
		other.exec(shop)
		assert.Contains(t, store.replayTo(other.open(placeOrder), "to"+string(rune('0'+pair[1])), oneDelivered, "[1,1,1]"), "at least once")
		assert.Equal(t, "1", other.column("SELECT id FROM orders"))
	}
}

func TestStatementsRunAsTheTargetWouldRunThem(t *testing.T) {
	p := inPostgres(t)
	store, keeper := p.as("keeper")
	app, clerk := p.as("clerk")
	store = store.with(func(u *url.URL) { u.RawQuery += "&search_path=own" })
	app = app.with(func(u *url.URL) { u.RawQuery += "&search_path=shop&options=-capp.tenant%3Dnorth" })
	const who = "concat_ws(',', current_user, current_setting('TimeZone'), current_setting('app.tenant'), current_setting('app.region'))"
	p.exec("CREATE SCHEMA own AUTHORIZATION " + keeper + "; CREATE SCHEMA shop AUTHORIZATION " + clerk + `;
		ALTER ROLE ` + clerk + ` SET TimeZone = 'Asia/Tokyo'; ALTER ROLE ` + clerk + ` SET app.region = 'it''s';
		CREATE TABLE own.seen (who text); CREATE TABLE shop.seen (who text); CREATE TABLE shop.late (who text);
		GRANT ALL ON shop.seen, shop.late TO ` + clerk + `;
		CREATE FUNCTION shop.note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN INSERT INTO late VALUES (` + who + `); RETURN NULL; END$$;
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON shop.seen INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION shop.note()`)
	to := app.open("INSERT INTO seen VALUES (" + who + ")")

	said := store.replayTo(to, "first", oneDelivered, "1")
	assert.Contains(t, said, "at least once")
	_, grant, _ := strings.Cut(said, "run: ")
	p.exec(strings.TrimSuffix(grant, "."))
	assert.Contains(t, store.replayTo(to, "second", oneDelivered, "1"), "Delivering exactly once")

	want := clerk + ",Asia/Tokyo,north,it's"
	assert.Equal(t, want+" "+want, p.column("SELECT who FROM shop.seen"))
	assert.Equal(t, want+" "+want, p.column("SELECT who FROM shop.late"))
	assert.Empty(t, p.column("SELECT who FROM own.seen"))
}
