package postgres_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target/sqltarget"
	"github.com/spillway/spillway/staging/postgres"
)

func connect(t testing.TB, address string) *sql.DB {
	db := storetest.Must(sql.Open("pgx", address))
	t.Cleanup(func() { db.Close() })
	return db
}

func ask(db *sql.DB, query string) (answer string) {
	storetest.Must(0, db.QueryRow(query).Scan(&answer))
	return answer
}

// newRole returns the address for a role without special rights, which owns the schemas.
func newRole(t testing.TB, address string, schemas ...string) *url.URL {
	u, db := storetest.Must(url.Parse(address)), connect(t, address)
	role := "role_" + u.Path[1:]
	storetest.Must(db.Exec("CREATE ROLE " + role + " LOGIN PASSWORD 's3cret'; REVOKE ALL ON SCHEMA public FROM public"))
	for _, schema := range schemas {
		storetest.Must(db.Exec("CREATE SCHEMA " + schema + " AUTHORIZATION " + role))
	}
	storetest.Must(db.Exec("ALTER ROLE " + role + " SET search_path = " + schemas[0]))
	u.User = url.UserPassword(role, "s3cret")
	return u
}

func TestAPlainRoleKeepsTwoStoresInTwoSchemas(t *testing.T) {
	address := testserver.Postgres(t)
	own := newRole(t, address, "north", `"South"`).String()
	north := storetest.Pending(t, at(own).Open(t), "spill", storetest.Orders(0, 0, 10)...)
	other := at(own + "&search_path=%22South%22").Open(t)
	assert.Empty(t, storetest.Must(other.Spills(t.Context())))
	south := storetest.Pending(t, other, "spill", storetest.Orders(0, 0, 3)...)
	storetest.WantLedger(t, south, storetest.Counts{spillway.Pending: 3})
	assert.Equal(t, "South north", ask(connect(t, address), "SELECT string_agg(schemaname, ' ' ORDER BY schemaname) FROM pg_tables WHERE tablename = 'spillway_staged'"))

	otherStore := store.Of(at(own).Open(t)).DB()
	runs, err := stage(t, north, func(run int, sent bool) {
		if run == 1 && sent {
			require.NoError(t, otherStore.Evict(t.Context(), north.Store().DB().Client()))
		}
	})
	require.NoError(t, err)
	assert.Equal(t, 2, runs)
	require.NoError(t, otherStore.Reclaim(t.Context()))
	assert.Greater(t, storetest.Must(otherStore.Size(t.Context())), storetest.Must(south.Store().DB().Size(t.Context())))
}

func TestTheEnvironmentAndThePasswordFile(t *testing.T) {
	u := newRole(t, testserver.Postgres(t), "north", "south")
	file := filepath.Join(t.TempDir(), "pgpass")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "# Ours\r\n%s:*:%s:s3cret\r\n", u.Host, u.User.Username()), 0o600))
	for name, value := range map[string]string{
		"PGHOST": u.Hostname(), "PGPORT": u.Port(), "PGUSER": u.User.Username(), "PGDATABASE": u.Path[1:],
		"PGPASSFILE": file, "PGPASSWORD": "", "PGOPTIONS": "-c search_path=south",
	} {
		t.Setenv(name, value)
	}
	sp := storetest.Pending(t, at("postgres://").Open(t), "spill", storetest.Orders(0, 0, 3)...)
	assert.Equal(t, "postgres://"+u.User.Username()+"@"+u.Host+u.Path, sp.Store().DB().Location())
	assert.Equal(t, "3", ask(connect(t, u.String()), "SELECT count(*) FROM south.spillway_records"))

	t.Setenv("PGPASSWORD", "wrong")
	_, err := postgres.Open(t.Context(), "postgres://")
	assert.ErrorContains(t, err, "PGPASSWORD")
}

func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	u := newRole(t, testserver.Postgres(t), "own")
	direct := u.String()
	u.Host = testserver.PgBouncer(t, direct, "default_pool_size = 4\nmin_pool_size = 4")
	st := at(u.String()).Open(t)
	drainAll(t, backlog(t, 3000), st)

	db := connect(t, direct)
	storetest.Must(db.Exec("CREATE TABLE seen (n integer)"))
	to := storetest.Must(sqltarget.New(sqltarget.Config{Address: u.String(), SQL: "INSERT INTO seen VALUES ({value})"}))
	defer to.Close()
	var said strings.Builder
	storetest.Must(replay.Run(t.Context(), st, to, replay.Options{Notify: func(message string) { said.WriteString(message) }}))
	assert.Contains(t, said.String(), "Delivering exactly once")
	assert.Equal(t, "3000 3000", ask(db, "SELECT count(*) || ' ' || count(DISTINCT n) FROM own.seen"))

	refuses := func(address, want string) {
		t.Helper()
		_, err := postgres.Open(context.Background(), address)
		assert.ErrorContains(t, err, want)
	}
	refuses(strings.Replace(u.String(), "s3cret", "wrong", 1), "PGPASSWORD")
	refuses(u.String()+"&search_path=other", "ALTER ROLE")
	u.Host = testserver.PgBouncer(t, direct, "ignore_startup_parameters = search_path")
	refuses(u.String()+"&search_path=other", "ALTER ROLE")
}

func TestSilence(t *testing.T) {
	t.Parallel()
	storetest.Silence(t, testserver.Postgres(t), at, "SELECT pg_sleep(5)")
}

func TestLargeValuesAreCompressedTheQuickWay(t *testing.T) {
	address := testserver.Postgres(t)
	records := storetest.Orders(0, 0, 1)
	records[0].Value = []byte(strings.Repeat("order ", 2000))
	storetest.Pending(t, at(address).Open(t), "spill", records...)
	assert.Equal(t, "lz4", ask(connect(t, address), "SELECT pg_column_compression(record_value) FROM spillway_staged"))
}
