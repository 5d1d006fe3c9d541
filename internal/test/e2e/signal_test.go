//go:build unix

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
)

func TestSameCommandGoesOnAfterASignal(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name   string
		signal syscall.Signal
		exit   int
	}{{"KILL", syscall.SIGKILL, -9}, {"INT", syscall.SIGINT, 130}, {"TERM", syscall.SIGTERM, 143}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			onEachStore(t, func(t *testing.T, s store) {
				n := sized[int64](5000, 200_000)
				in := newIncident(t, s, n, orders.Spec{Keys: int(n / 20)})

				// Hundreds of commits leave time to stop it between the first and the last.
				args := in.drain("--write-batch", sized("5", "200"))
				drain, db := in.start(args...), s.open(t)
				drain.until("the first staged record", func() bool {
					return db.QueryRow(`SELECT 1 FROM spillway_records LIMIT 1`).Scan(new(int)) == nil
				})
				drain.signal(c.signal)
				drain.wait(c.exit)
				staged := in.run(0, "status", "--json").ledger()[spillway.Unclaimed]
				if lag := in.lag(); staged == 0 || staged == n || lag != n {
					t.Fatalf("%d of %d records are unclaimed and the lag is %d; want some staged, and none claimed", staged, n, lag)
				}
				in.run(0, args...).measure().wantLedger(states{spillway.Pending: n})

				const workers = 16
				args = in.replay("--workers", "16")
				// The delay keeps the rest from being delivered before the signal is.
				halfway := in.at(n/2, func() { in.service.SetDelay(200 * time.Millisecond) })
				replay := in.start(args...)
				replay.until("half of the orders", halfway)
				replay.signal(c.signal)
				replay.wait(c.exit)
				in.service.SetDelay(0)
				in.run(0, args...).measure().wantLedger(states{spillway.Delivered: n})

				repeats := in.wantStock().Repeats
				t.Logf("drain was stopped at %d of %d records; replay repeated %d", staged, n, repeats)
				if c.signal != syscall.SIGKILL && repeats > workers {
					t.Errorf("%d repeats are more than were in flight: progress was not saved", repeats)
				}
			})
		})
	}
}
