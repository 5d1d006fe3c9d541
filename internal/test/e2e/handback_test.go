//go:build unix

package e2e

import (
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

// freeze suspends a process, at a moment when it does not hold the lock of a SQLite store, which would block all others.
func (p *process) freeze(s store) {
	p.until("a moment without the store's lock", func() bool {
		p.signal(syscall.SIGSTOP)
		if s.driver != "sqlite" {
			return true
		}
		time.Sleep(100 * time.Millisecond)
		db, err := sql.Open(s.driver, s.address)
		must(p.t, err)
		defer db.Close()
		if _, err = db.Exec("BEGIN IMMEDIATE; ROLLBACK"); err != nil {
			p.signal(syscall.SIGCONT)
		}
		return err == nil
	})
}

func TestAThawedRelayClaimsNothingAfterAHandBack(t *testing.T) {
	t.Parallel()
	for name, handsBack := range map[string]bool{"handing back": true, "staying on": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEachStore(t, func(t *testing.T, s store) {
				in := newIncident(t, s, 2000, orders.Spec{Keys: 100})
				hooks := filepath.Join(t.TempDir(), "hooks")
				handBack := in.relay("--hand-back", "--stop-command", "echo stop >>"+hooks, "--start-command", "echo start >>"+hooks)
				first, wantHooks := in.relay(), "stop\nstart\n"
				if handsBack {
					first, wantHooks = handBack, "stop\nstop\nstart\n"
				}
				halfway := in.at(1000, func() { in.service.SetDelay(200 * time.Millisecond) })
				frozen := in.start(first...)
				frozen.until("half of the orders", halfway)
				frozen.freeze(s)
				in.service.SetDelay(0)
				in.run(0, handBack...)
				in.wantStock()

				// The application has been started, and has yet to join its group.
				must(t, in.topic.Produce(t.Context(), 500, nil))
				frozen.signal(syscall.SIGCONT)
				wantText(t, frozen.wait(1).text(), "back to its application at")
				ran, err := os.ReadFile(hooks)
				must(t, err)
				if lag := in.lag(); lag != 500 || string(ran) != wantHooks || strings.Contains(frozen.text(), "NOT been started") {
					t.Errorf("the application has %d of 500 records left, and the commands ran as %q: %s", lag, ran, frozen)
				}
				in.run(0, "status", "--json").wantLedger(states{spillway.Delivered: 2000})
			})
		})
	}
}

func TestAHandBackOverDegradedRecordsPromisesNoOrder(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 300, orders.Spec{})
	must(t, in.service.Close())
	relay := in.run(0, in.relay("--hand-back", "--fallback", "file:fallback.jsonl", "--backoff", "10ms")...)
	relay.wantLedger(states{spillway.Degraded: 300})
	if wantText(t, relay.text(), "key order is NOT kept"); strings.Contains(relay.text(), "in order") {
		t.Errorf("it promises order: %s", relay)
	}
}

func TestARelayOfSeveralTopicsTakesThemInAnyOrder(t *testing.T) {
	t.Parallel()
	a, b := newIncident(t, sqliteStore(t), 100, orders.Spec{}), newIncident(t, sqliteStore(t), 100, orders.Spec{})
	earlier, later := min(a.topic.Name, b.topic.Name), max(a.topic.Name, b.topic.Name)
	a.run(0, "relay", "-b", a.kafka.Addr, "-t", later, "-t", earlier, "-t", later, "--from", "earliest", "--to", "file:out.jsonl", "--hand-back", "--json").
		wantLedger(states{spillway.Delivered: 2 * (consumed + 100)})
}

func TestWorkOutlastsAClosedOutput(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 3000, orders.Spec{})
	// unread runs a command whose outputs nobody reads, and returns how it ended.
	unread := func(args ...string) syscall.WaitStatus {
		reader, writer, err := os.Pipe()
		must(t, err)
		defer writer.Close()
		must(t, reader.Close())
		cmd := exec.CommandContext(t.Context(), testserver.Spillway(t), args...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = in.dir, in.env, writer, writer
		_ = cmd.Run() // ProcessState tells how it ended.
		return cmd.ProcessState.Sys().(syscall.WaitStatus)
	}
	exists := func(name string) bool {
		_, err := os.Stat(filepath.Join(in.dir, name))
		return err == nil
	}
	// The application is left in the background, and prints after the drain has ended.
	start := "set -e; echo starting; sleep 0.2; echo still >&2; touch started; (until [ -e ended ]; do sleep 0.1; done; echo a log; touch alive) &"
	status := unread("drain", "-b", in.kafka.Addr, "-g", in.group, "--stop-command", "echo stopping && true", "--start-command", start)
	must(t, os.WriteFile(filepath.Join(in.dir, "ended"), nil, 0o600))
	if status != 0 || !exists("started") {
		t.Fatalf("drain ended with status %#x, and the application was started: %t", status, exists("started"))
	}
	eventually(t, "the application to outlive its log", func() bool { return exists("alive") })

	// The outage makes replay write before its end.
	in.at(1000, func() {
		in.service.SetDown(503)
		time.AfterFunc(2*time.Second, func() { in.service.SetDown(0) })
	})
	if status := unread("replay", "--to", in.service.URL, "--breaker-wait", "200ms"); status != 0 {
		t.Fatalf("replay ended with status %#x", status)
	}
	in.run(0, "status", "--json").wantLedger(states{spillway.Delivered: 3000})
	in.wantStock()
	if status := unread("status", "--watch"); status.Signal() != syscall.SIGPIPE {
		t.Errorf("status --watch must end with its reader, and ended with status %#x", status)
	}
}
