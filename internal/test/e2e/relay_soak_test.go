//go:build unix

package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
)

// resident returns the process's memory now, in MiB.
func (p *process) resident() float64 {
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(p.cmd.Process.Pid)).Output()
	must(p.t, err)
	kib, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	must(p.t, err)
	return kib / 1024
}

// With -full this takes 20 minutes, at 2,000 records a second, with an outage of two minutes.
func TestRelayStaysBoundedThroughAnOutage(t *testing.T) {
	t.Parallel()
	s := sqliteStore(t)
	rate, tenth := sized[int64](1000, 2000), sized(2*time.Second, 2*time.Minute)
	limit := rate * int64(tenth.Seconds()) * 3 / 4 // In rows: less than the outage brings, so that the drain must pause.
	in := newIncident(t, s, 1000, orders.Spec{})
	stopProducing := in.keepProducing(rate)
	relay := in.start(in.relay("--keep", sized("0", "10s"), "--max-store", fmt.Sprint(limit*314), "--breaker-wait", sized("1s", "5s"))...)
	relay.until("the first delivery", func() bool { return in.service.Counts().Orders > consumed })

	db := s.open(t)
	count := func() (rows int64) {
		must(t, db.QueryRow("SELECT count(*) FROM spillway_staged").Scan(&rows))
		return rows
	}
	var memory, rows [10]float64
	for i := range 10 {
		if in.service.SetDown(0); i == 3 {
			in.service.SetDown(503)
		}
		for end := time.Now().Add(tenth); time.Now().Before(end); time.Sleep(tenth / 8) {
			memory[i], rows[i] = max(memory[i], relay.resident()), max(rows[i], float64(count()))
		}
	}
	stopProducing()
	total := in.topic.Orders.Tally().Orders
	relay.until("the last delivery", func() bool { return in.service.Counts().Orders == total })
	relay.until("the deletion of settled rows", func() bool { return count() == 0 })
	relay.signal(syscall.SIGTERM)
	relay.wait(143).measure().wantLedger(states{spillway.Delivered: total - consumed})
	in.wantStock()
	in.run(0, "verify")

	t.Logf("%d orders; the most in each tenth of the run: %.0f MiB, %.0f rows", total-consumed, memory, rows)
	if !strings.Contains(relay.text(), "The drain pauses") {
		t.Errorf("the drain never paused: %s", relay)
	}
	// Past the limit, it may stage what it had already fetched.
	if most := slices.Max(rows[:]); *full && most > float64(limit+100_000) {
		t.Errorf("the store reached %.0f rows, with a limit of %d", most, limit)
	}
	if early, late := slices.Max(memory[:3]), slices.Max(memory[8:]); *full && late > 1.25*early+10 {
		t.Errorf("memory grew from %.0f to %.0f MiB", early, late)
	}
}
