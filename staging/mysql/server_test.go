package mysql_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/cli/doctor"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/migrations"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging/mysql"
)

func open(t *testing.T, address string) *store.Store { return store.Of(at(address).Open(t)) }

func stage(t *testing.T, sp *store.Spill, records []spillway.Record, then func()) error {
	part := storetest.Partitions(t, sp)[0].ID
	return sp.Update(t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
		_, err := tx.Stage([]store.Batch{{Part: part, Records: records}}, spillway.Pending)
		then()
		return err
	})
}

// complaints returns the names of doctor's checks that do not pass.
func complaints(t *testing.T, s *store.Store) (names []string) {
	for _, check := range doctor.Store(t.Context(), s.DB(), nil) {
		if check.Result != source.Passed {
			names = append(names, check.Name+" "+fmt.Sprint(check.Result))
		}
	}
	return names
}

func TestNamesCompareAsBytes(t *testing.T) {
	s := open(t, testserver.MySQL(t))
	names := []string{"resume", "resume ", "Resume", "résumé", "😀", "😁"}
	var topics []spillway.Partition
	for _, name := range names {
		topics = append(topics, spillway.Partition{Topic: name})
		storetest.Must(s.Create(t.Context(), name, "", ""))
	}
	spills := storetest.Must(s.Spills(t.Context()))
	require.Len(t, spills, len(names))
	assert.Len(t, storetest.Must(spills[0].AddPartitions(t.Context(), topics)), len(names))
}

func TestACreationCutShortIsTakenUp(t *testing.T) {
	statements := strings.SplitAfter(storetest.Must(database.ReadSchema(migrations.Files, "mysql"))[0], ";\n")
	for _, done := range []int{1, 7, len(statements) - 2, len(statements) - 1} {
		address := testserver.MySQL(t)
		storetest.Exec(t, open(t, address), strings.Join(statements[:done], ""))
		s := at(address).Open(t)
		assert.Empty(t, storetest.Must(s.Spills(t.Context())))
		storetest.WantLedger(t, storetest.Pending(t, s, "spill", storetest.Orders(0, 0, 3)...), storetest.Counts{spillway.Pending: 3})
	}
}

func TestEvictFreesTheLocksOfAFrozenProcess(t *testing.T) {
	address := testserver.MySQL(t)
	admin, u := open(t, address), storetest.Must(url.Parse(address))
	user := fmt.Sprint("keeper", testserver.FreePort(t))
	storetest.Exec(t, admin, "CREATE USER "+user+" IDENTIFIED BY 's3cret'; GRANT SELECT ON "+u.Path[1:]+".* TO "+user)
	u.User = url.User(user)
	t.Setenv("MYSQL_PWD", "s3cret")
	assert.Equal(t, []string{"Rights failed"}, complaints(t, open(t, u.String())))
	_, err := open(t, u.String()).Create(t.Context(), "spill", "", "")
	require.ErrorContains(t, err, "GRANT")
	_, grant, _ := strings.Cut(err.Error(), "run: ")
	storetest.Exec(t, admin, strings.NewReplacer("the_database", u.Path[1:], "the_user", user).Replace(grant))
	assert.Empty(t, complaints(t, open(t, u.String())))

	frozen := storetest.Pending(t, at(u.String()).Open(t), "spill", storetest.Orders(0, 0, 10)...)
	other := storetest.Must(open(t, u.String()).Spill(t.Context(), ""))
	assert.Empty(t, complaints(t, other.Store()))
	runs := 0
	require.NoError(t, stage(t, frozen, storetest.Orders(0, 10, 20), func() {
		runs++
		if runs == 1 {
			require.NoError(t, other.Store().DB().Evict(t.Context(), frozen.Store().DB().Client()))
		}
	}))
	assert.Equal(t, 2, runs)
	storetest.WantLedger(t, other, storetest.Counts{spillway.Pending: 20})

	storetest.Exec(t, admin, "REVOKE DELETE ON "+u.Path[1:]+".* FROM "+user+"; ALTER TABLE spillway_held ENGINE = MyISAM ROW_FORMAT = DEFAULT")
	assert.Equal(t, []string{"Rights failed", "Engine failed"}, complaints(t, open(t, u.String())))
}

func TestALoginCutAtAnyMomentIsTriedAgain(t *testing.T) {
	u := storetest.Must(url.Parse(testserver.MySQL(t)))
	proxy := testserver.Proxy(t, u.Host)
	u.Host = proxy.Addr
	db := open(t, u.String()).DB()
	pool, _ := db.Pools()
	pool.SetMaxIdleConns(0)
	for i := range 40 { // Fewer than the failures after which a server blocks a host.
		time.AfterFunc(time.Duration(i)*50*time.Microsecond, proxy.Cut)
		if _, err := db.Exists(t.Context()); err != nil {
			assert.True(t, db.Transient(err), "%v", err)
		}
	}
	assert.True(t, db.Transient(errors.New("bad connection")), "what the driver says if the cut comes just before it writes")
}

func TestSilence(t *testing.T) {
	t.Parallel()
	storetest.Silence(t, testserver.MySQL(t), at, "DO sleep(5)")
}

func TestAServerWithOtherSettings(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := func(name, content string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	ca := testserver.NewCA(t, "ours")
	own, client := ca.Issue(t, "server"), ca.Issue(t, "client")
	caFile := file("ca", ca.PEM())
	server := testserver.NewMySQL(t, "--max-allowed-packet=2M", "--ssl-ca="+caFile, "--ssl-cert="+file("cert", own.PEM()), "--ssl-key="+file("key", own.KeyPEM(t)))
	address := server.Database(t)
	sp := storetest.Pending(t, at(address).Open(t), "spill", storetest.Orders(0, 0, 1)...)

	t.Run("TLS", func(t *testing.T) {
		storetest.Exec(t, sp.Store(), "CREATE USER strict IDENTIFIED BY 's3cret' REQUIRE X509; GRANT ALL ON *.* TO strict")
		u := storetest.Must(url.Parse(address))
		byName, strict := strings.Replace(address, "127.0.0.1", "localhost", 1), "mysql://strict:s3cret@"+u.Host+u.Path
		stranger := file("stranger", testserver.NewCA(t, "theirs").PEM())
		for address, works := range map[string]bool{
			address + "?ssl-ca=" + caFile:                                         true,
			address + "?ssl-ca=" + stranger:                                       false,
			address + "?ssl-mode=verify_ca&ssl-ca=" + stranger:                    false,
			byName + "?ssl-mode=verify_ca&ssl-ca=" + caFile:                       true,
			byName + "?ssl-ca=" + caFile:                                          false,
			strict + "?ssl-mode=REQUIRED":                                         false,
			strict + "?ssl-cert=" + file("client", client.PEM()+client.KeyPEM(t)): true,
		} {
			s, err := mysql.Open(t.Context(), address)
			assert.Equal(t, works, err == nil, "%s: %v", address, err)
			if err == nil {
				s.Close()
			}
		}
	})
	t.Run("a small packet", func(t *testing.T) {
		records := storetest.Orders(0, 1, 8)
		for i := range records {
			records[i].Value = bytes.Repeat([]byte{0}, []int{300_000, 2_000_000}[i%2]) // Escaping would double them.
		}
		require.NoError(t, stage(t, sp, records, func() {}))
		got, _, err := sp.Records(t.Context(), storetest.Partitions(t, sp)[0], []int64{1, 2, 3, 4, 5, 6, 7}, 64<<20)
		require.NoError(t, err)
		assert.True(t, slices.EqualFunc(got, records, func(a, b spillway.Record) bool { return a.Equal(&b) }))

		records = storetest.Orders(0, 8, 10)
		records[1].Value = make([]byte, 10<<20)
		err = stage(t, sp, records, func() {})
		require.ErrorContains(t, err, "orders:0:9")
		require.ErrorContains(t, err, "SET GLOBAL max_allowed_packet")
		storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 8})
	})
	t.Run("a crash", func(t *testing.T) {
		runs := 0
		require.NoError(t, stage(t, sp, storetest.Orders(0, 8, 10), func() {
			runs++
			if runs == 1 {
				server.Stop(t)
				server.Start(t)
			}
		}))
		assert.Greater(t, runs, 1)
		storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 10})
	})
	t.Run("unflushed commits", func(t *testing.T) {
		storetest.Exec(t, sp.Store(), "SET GLOBAL innodb_flush_log_at_trx_commit = 2")
		require.ErrorContains(t, stage(t, sp, storetest.Orders(0, 10, 11), func() {}), "allow-unflushed=true")
		assert.Contains(t, complaints(t, sp.Store()), "innodb_flush_log_at_trx_commit failed")
		unflushed := storetest.Must(open(t, address+"?allow-unflushed=true").Spill(t.Context(), ""))
		require.NoError(t, stage(t, unflushed, storetest.Orders(0, 10, 11), func() {}))
		assert.Contains(t, complaints(t, unflushed.Store()), "innodb_flush_log_at_trx_commit warning")
	})
}

func TestABadAddressGetsAdviceAndShowsNoPassword(t *testing.T) {
	u := storetest.Must(url.Parse(testserver.MySQL(t)))
	closed := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	for address, want := range map[string]string{
		"mysql://" + u.User.Username() + ":s3cret@" + u.Host + u.Path: "MYSQL_PWD",
		"mysql://" + u.User.String() + "@" + u.Host + "/typo":         "Create the database",
		"mysql://u:s3cret@" + closed + "/d":                           "Check the host and port",
		"mysql://u:s3cret@" + closed:                                  "mysql://user@host:3306/database",
		"mysql://u:s3cret@tcp(" + closed + ")/d":                      "mysql://user@host:3306/database",
		"mysql://u:s3cret%zz@" + closed + "/d":                        "percent-encoded",
		"mysql://u:p@" + closed + "/s3cret@" + closed + "/d":          "percent-encoded",
		"mysql://u:s3cret@" + closed + "/d?useSSL=true":               "ssl-mode",
		"mysql://u@" + closed + "/d?password=s3cret":                  "only options",
		"mysql://u:s3cret@" + closed + "/d?ssl-mode=maybe":            "VERIFY_IDENTITY",
		"mysql://u:s3cret@" + closed + "/d?ssl-ca=missing.pem":        "missing.pem",
	} {
		_, err := mysql.Open(t.Context(), address)
		if assert.ErrorContains(t, err, want, address) {
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
}
