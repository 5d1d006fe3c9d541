//go:build unix

package e2e

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging/postgres"
	"github.com/spillway/spillway/staging/sqlite"
)

// shellWithPending returns a shell whose store holds the records as pending, without the cost of a broker.
func shellWithPending(t *testing.T, s store, records ...spillway.Record) *shell {
	open := sqlite.Open
	if s.driver == "pgx" {
		open = postgres.Open
	}
	st, err := open(t.Context(), s.address)
	must(t, err)
	defer st.Close()
	storetest.Pending(t, st, "shop", records...)
	sh := newShell(t)
	sh.env = append(sh.env, "SPILLWAY_STORE="+s.address)
	return sh
}

// sumAfterKills replays payments into a database, kills each run but the last
// while it is adding them up, and returns by how much the sum is too high.
func sumAfterKills(t *testing.T, s, bank store, kills int, mode string) (excess int64) {
	const accounts, rate = 400, 2000
	n := int64(kills) * 2500
	var want int64
	records := make([]spillway.Record, n)
	for i := range n {
		want += 1 + i%997
		records[i] = spillway.Record{
			Topic: "payments", Partition: int32(i % 4), Offset: i / 4, Timestamp: time.UnixMilli(i),
			Key: fmt.Append(nil, i%accounts), Value: fmt.Appendf(nil, `{"amount":%d}`, 1+i%997),
		}
	}
	sh := shellWithPending(t, s, records...)

	to, dsn := bank.address, bank.dsn
	if bank.driver == "sqlite" {
		to, dsn = "sqlite:"+bank.address, "file:"+bank.address+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)"
	}
	db, err := sql.Open(bank.driver, dsn)
	must(t, err)
	defer db.Close()
	_, err = db.Exec("CREATE TABLE accounts (id integer PRIMARY KEY, balance bigint NOT NULL)")
	must(t, err)
	sum := func() (sum int64) {
		must(t, db.QueryRow("SELECT coalesce(sum(balance), 0) FROM accounts").Scan(&sum))
		return sum
	}

	args := []string{
		"replay", "--json", "--slow-call", "1m", "--to", to, "--sql",
		"INSERT INTO accounts VALUES ({key}, {value.amount}) ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + excluded.balance",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range kills {
		before := sum()
		// The rate keeps records for the later runs, however late a kill comes.
		run := sh.start(append(args, "--rate", fmt.Sprint(rate))...)
		run.until("a payment", func() bool { return sum() > before })
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		run.signal(syscall.SIGKILL)
		run.wait(-9)
	}
	if sh.run(0, "status", "--json").ledger()[spillway.Pending] == 0 {
		t.Fatal("the last kill hit a replay that had nothing left to do")
	}
	last := sh.run(0, append(args, "--rate", "10M")...)
	last.wantLedger(states{spillway.Delivered: n})
	wantText(t, strings.Join(strings.Fields(last.stderr.String()), " "), "Delivering "+mode)
	t.Logf("%s: %d payments and %d kills leave a sum of %d, for %d", mode, n, kills, sum(), want)
	return sum() - want
}

func TestSumIsExactAfterKills(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		if excess := sumAfterKills(t, s, s, sized(8, 50), "exactly once"); excess != 0 {
			t.Errorf("the sum is off by %d", excess)
		}
	})
}

// The same kills must do harm in another database, or the test above shows nothing.
func TestSumIsTooHighAfterKillsElsewhere(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		another := sqliteStore
		if s.driver == "pgx" {
			another = postgresStore
		}
		if excess := sumAfterKills(t, s, another(t), sized(8, 50), "at least once"); excess <= 0 {
			t.Errorf("the sum is off by %d, want some payments counted twice and none lost", excess)
		}
	})
}
