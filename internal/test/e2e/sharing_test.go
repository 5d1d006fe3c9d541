//go:build unix

package e2e

import (
	"database/sql"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestThreeReplaysShareASpillAndOneIsKilled(t *testing.T) {
	t.Parallel()
	n, s := sized[int64](6000, 300_000), postgresStore(t)
	in := newIncident(t, s, n, orders.Spec{Keys: int(n / 20)})
	in.run(0, in.drain()...)

	// Slow calls keep the work from running out before all three have a share.
	in.service.SetDelay(400 * time.Millisecond)
	args := in.replay("--workers", "8", "--slow-call", "1m")
	replays := []*process{in.start(args...), in.start(args...), in.start(args...)}
	db := s.open(t)
	replays[0].until("each replay to hold partitions", func() bool { return holders(t, db, "replayer") == 3 })
	in.service.SetDelay(time.Millisecond)
	goal := in.service.Counts().Orders + n/10
	replays[0].until("some progress", func() bool { return in.service.Counts().Orders >= goal })
	replays[0].signal(syscall.SIGKILL)
	replays[0].wait(-int(syscall.SIGKILL))
	if in.service.Counts().Orders == consumed+n {
		t.Fatal("nothing was left to take over")
	}

	in.service.SetDelay(0)
	var bySurvivors int64
	for _, replay := range replays[1:] {
		replay.wait(0).wantLedger(states{spillway.Delivered: n})
		var result struct{ Delivered int64 }
		if replay.decode(&result); result.Delivered == 0 {
			t.Errorf("a replay delivered nothing: %s", replay)
		}
		bySurvivors += result.Delivered
	}
	t.Logf("the survivors delivered %d of %d records, and repeated %d", bySurvivors, n, in.wantStock().Repeats)
}

func TestThreeDrainsShareASpillAndOneIsKilled(t *testing.T) {
	t.Parallel()
	n, s := sized[int64](10_000, 300_000), postgresStore(t)
	in := newIncident(t, s, n, orders.Spec{Keys: int(n / 20)})

	// A slow store and small transactions keep the work from running out before all three have a share.
	address, err := url.Parse(s.address)
	must(t, err)
	proxy := testserver.Proxy(t, address.Host)
	proxy.SetDelay(5 * time.Millisecond)
	address.Host = proxy.Addr
	in.run(0, in.drain("--copy-only", "--max-records", "1")...)
	args := in.drain("--store", address.String(), "--write-batch", "20")
	drains, db := []*process{in.start(args...)}, s.open(t)
	// The others come when the first has fetched all that it can hold.
	drains[0].until("the first commits", func() bool {
		var staged int
		must(t, db.QueryRow(`SELECT count(*) FROM spillway_staged`).Scan(&staged))
		return staged > 100
	})
	drains = append(drains, in.start(args...), in.start(args...))
	drains[0].until("each drain to hold partitions", func() bool { return holders(t, db, "drainer") == 3 })
	drains[0].signal(syscall.SIGKILL)
	drains[0].wait(-int(syscall.SIGKILL))

	proxy.SetDelay(0)
	var claimed int64
	for _, drain := range drains[1:] {
		drain.wait(0).wantLedger(states{spillway.Pending: n})
		var result struct{ Added, Claimed int64 }
		if drain.decode(&result); result.Added == 0 {
			t.Errorf("a drain staged nothing: %s", drain)
		}
		claimed += result.Claimed
	}
	if lag := in.lag(); claimed != n || lag != 0 {
		t.Errorf("the survivors claimed %d of %d records, and left a lag of %d", claimed, n, lag)
	}
	in.run(0, in.replay()...).wantLedger(states{spillway.Delivered: n})
	in.wantStock()
}

// holders returns how many running workers have leases in a column of spillway_partitions.
func holders(t *testing.T, db *sql.DB, column string) (n int) {
	t.Helper()
	must(t, db.QueryRow(`SELECT count(*) FROM spillway_workers WHERE ended = 0 AND id IN (SELECT `+column+` FROM spillway_partitions)`).Scan(&n))
	return n
}
