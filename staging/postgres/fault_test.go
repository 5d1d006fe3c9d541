package postgres_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/postgres"
)

func at(address string) storetest.Opener {
	return func(ctx context.Context) (*staging.Store, error) { return postgres.Open(ctx, address) }
}

// stage stages offsets 10 to 2,000 of the spill's one partition, and calls fault before and after it sends the rows.
func stage(t *testing.T, sp *store.Spill, fault func(run int, sent bool)) (runs int, err error) {
	part := storetest.Partitions(t, sp)[0].ID
	err = sp.Update(t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
		runs++
		storetest.Must(tx.States([]store.Ref{{Part: part}, {Part: part, Offset: 1999}})) // So that Stage's first statement is COPY.
		fault(runs, false)
		_, err := tx.Stage([]store.Batch{{Part: part, Range: spillway.Range{From: 10, To: 2000}, Records: storetest.Orders(0, 10, 2000)}}, spillway.Pending)
		fault(runs, true)
		return err
	})
	return runs, err
}

func TestConnectionsCutInMidTransaction(t *testing.T) {
	u := storetest.Must(url.Parse(testserver.Postgres(t)))
	proxy := testserver.Proxy(t, u.Host)
	u.Host = proxy.Addr
	sp := storetest.Pending(t, at(u.String()).Open(t), "spill", storetest.Orders(0, 0, 10)...)
	runs, err := stage(t, sp, func(run int, sent bool) {
		if run == 1 && !sent || run == 2 && sent {
			proxy.Cut()
		}
	})
	if err != nil || runs != 3 {
		t.Fatalf("got %v after %d runs, want success after 3", err, runs)
	}
	proxy.Cut()
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 2000})
}

func TestRestartInMidTransaction(t *testing.T) {
	t.Parallel()
	server := testserver.NewPostgres(t)
	s := at(server.URL).Open(t)
	away := make(chan string, 10)
	store.Of(s).DB().Notify = func(message string) { away <- message }
	sp := storetest.Pending(t, s, "spill", storetest.Orders(0, 0, 10)...)
	reached, stopped, done := make(chan bool), make(chan bool), make(chan error)
	go func() {
		_, err := stage(t, sp, func(run int, sent bool) {
			if run == 1 && sent {
				close(reached)
				<-stopped
			}
		})
		done <- err
	}()
	<-reached
	server.Stop(t)
	close(stopped)
	select {
	case message := <-away:
		if !strings.Contains(message, "Trying again") {
			t.Errorf("while the server was away it said %q", message)
		}
	case err := <-done:
		t.Fatalf("with the server away, the transaction ended with %v", err)
	}
	server.Start(t)
	require.NoError(t, <-done)
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 2000})
}

// A trigger answers with the code of a full disk, part of the way through COPY.
func TestFullDisk(t *testing.T) {
	sp := storetest.Pending(t, storetest.Postgres(t).Open(t), "spill", storetest.Orders(0, 0, 10)...)
	storetest.Exec(t, sp.Store(), `CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
		CREATE TRIGGER no_room BEFORE INSERT ON spillway_staged FOR EACH ROW WHEN (NEW.record_offset = 1500) EXECUTE FUNCTION no_room()`)
	if runs, err := stage(t, sp, func(int, bool) {}); err == nil || runs != 1 || !strings.Contains(err.Error(), "make room") {
		t.Fatalf("got %v after %d runs, want advice to make room after 1", err, runs)
	}
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 10})
	if read := storetest.Partitions(t, sp)[0].Read; len(read) > 0 {
		t.Fatalf("the checkpoint has moved to %v", read)
	}
}

func TestCommitsAreFlushedWhateverTheDefault(t *testing.T) {
	u := storetest.Must(url.Parse(testserver.Postgres(t)))
	u.RawQuery += "&synchronous_commit=off"
	var got string
	if err := store.Of(at(u.String()).Open(t)).DB().Write(t.Context(), func(c *database.Conn) error {
		_, err := c.Row("SHOW synchronous_commit", nil, &got)
		return err
	}); err != nil || got != "on" {
		t.Fatalf("synchronous_commit is %q (%v), want on", got, err)
	}
}

func TestEvictFreesTheLocksOfAFrozenProcess(t *testing.T) {
	open := storetest.Postgres(t)
	frozen := storetest.Pending(t, open.Open(t), "spill", storetest.Orders(0, 0, 10)...)
	other := storetest.Must(store.Of(open.Open(t)).Spill(t.Context(), ""))
	runs, err := stage(t, frozen, func(run int, sent bool) {
		if run == 1 && sent {
			require.NoError(t, other.Store().DB().Evict(t.Context(), frozen.Store().DB().Client()))
			storetest.Must(stage(t, other, func(int, bool) {}))
		}
	})
	if err != nil || runs != 2 {
		t.Fatalf("got %v after %d runs, want success after 2", err, runs)
	}
	storetest.WantLedger(t, other, storetest.Counts{spillway.Pending: 2000})
}

func TestABadAddressGetsAdviceAndShowsNoPassword(t *testing.T) {
	u := storetest.Must(url.Parse(testserver.Postgres(t)))
	right, _ := u.User.Password()
	user, closed := u.User.Username(), testserver.FreePort(t)
	for address, want := range map[string]string{
		fmt.Sprintf("postgres://%s:s3cret@%s%s", user, u.Host, u.Path):                 "Check the user and the password",
		fmt.Sprintf("postgres://%s@%s%s?password=s3cret", user, u.Host, u.Path):        "Check the user and the password",
		fmt.Sprintf("postgres://%s@%s/typo", u.User, u.Host):                           "Create the database",
		fmt.Sprintf("postgres://%s@%s%s?search_path=typo", u.User, u.Host, u.Path):     "CREATE SCHEMA",
		fmt.Sprintf("postgres://u:s3cret@127.0.0.1:%d/d", closed):                      "Check the host and port",
		fmt.Sprintf("host=127.0.0.1 port=%d user=u password=s3cret", closed):           "Check the host and port",
		fmt.Sprintf("postgres://u:s3cret@127.0.0.1:%d/d?sslmode=maybe", closed):        "not a valid PostgreSQL address",
		fmt.Sprintf("postgres://u:s3cret%%zz@127.0.0.1:%d/d", closed):                  "not a valid PostgreSQL address",
		fmt.Sprintf("postgres://u:p@127.0.0.1:%d/s3cret@127.0.0.1:%[1]d/d", closed):    "not a valid PostgreSQL address",
		fmt.Sprintf("host=127.0.0.1 port=%d password='s3cret and more s3cret", closed): "not a valid PostgreSQL address",
	} {
		s, err := postgres.Open(t.Context(), address)
		if err == nil {
			_, err = store.Of(s).Create(t.Context(), "spill", "", "")
			s.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") || strings.Contains(err.Error(), ":"+right) {
			t.Errorf("%s: got %v, want %q and no password", address, err, want)
		}
	}
}
