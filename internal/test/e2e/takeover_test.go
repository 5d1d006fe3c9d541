//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
)

func TestFollowersGoOnWhenOneIsKilled(t *testing.T) {
	t.Parallel()
	const n = 1000
	s := postgresStore(t)
	in := newIncident(t, s, n, orders.Spec{Keys: 50})
	first, second := in.start(in.drain("--follow")...), in.start(in.drain("--follow")...)
	db := s.open(t)
	second.until("each to hold partitions", func() bool {
		var holders int // The tables do not exist at first.
		_ = db.QueryRow(`SELECT count(DISTINCT drainer) FROM spillway_partitions WHERE drainer <> 0`).Scan(&holders)
		return holders == 2
	})
	must(t, in.topic.Produce(t.Context(), n, nil))
	first.signal(syscall.SIGKILL)
	must(t, in.topic.Produce(t.Context(), n, nil))
	second.until("the last claim", seldom(func() bool { return in.run(0, "status", "--json").ledger()[spillway.Pending] == 3*n }))
	second.signal(syscall.SIGTERM)
	second.wait(143).wantLedger(states{spillway.Pending: 3 * n})
	if lag := in.lag(); lag != 0 {
		t.Errorf("lag %d", lag)
	}
	in.run(0, in.replay()...)
	in.wantStock()
}

func TestLostTerminalStillStartsTheApplication(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 100, orders.Spec{Keys: 50})
	in.run(143, in.drain("--stop-command", "kill -HUP $PPID; kill -HUP $PPID; exec sleep 100", "--start-command", "echo >started")...)
	_, err := os.Stat(filepath.Join(in.dir, "started"))
	must(t, err)
}

func TestRecordsThatTheApplicationSkippedAreReplayedOnRequest(t *testing.T) {
	t.Parallel()
	const n = 400
	in := newIncident(t, sqliteStore(t), n, orders.Spec{Keys: 50})
	in.run(0, in.drain("--copy-only")...)
	admin := in.kafka.Admin(t)
	ends, err := admin.ListEndOffsets(t.Context(), in.topic.Name)
	must(t, err)
	_, err = admin.DeleteRecords(t.Context(), ends.Offsets())
	must(t, err)
	must(t, admin.CommitAllOffsets(t.Context(), in.group, ends.Offsets()))

	blocked := in.run(3, in.drain()...)
	blocked.wantLedger(states{spillway.Unclaimed: n})
	var hint struct{ Next []struct{ Command string } }
	blocked.decode(&hint)
	in.run(0, strings.Fields(hint.Next[0].Command)[1:]...)
	in.run(0, in.replay()...).wantLedger(states{spillway.Delivered: n})
	in.wantStock()
}

func TestRunbooksCommandsExist(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../docs/runbook.md")
	must(t, err)
	joined := regexp.MustCompile(`\\\n|'kubectl[^']*'`).ReplaceAllString(string(page), " ")
	commands := regexp.MustCompile("(?m)(?:^|`)spillway ((?:dlq )?[a-z]+)([^`#\n]*)").FindAllStringSubmatch(joined, -1)
	if len(commands) < 20 {
		t.Fatalf("found only %d commands", len(commands))
	}
	sh, helps := newShell(t), map[string]string{}
	for _, c := range commands {
		name := c[1]
		if helps[name] == "" {
			helps[name] = sh.run(0, append(strings.Fields(name), "--help")...).text()
			wantText(t, helps[name], "spillway "+name)
		}
		for word := range strings.FieldsSeq(c[2]) {
			if strings.HasPrefix(word, "--") {
				wantText(t, helps[name], " "+word+" ")
			}
		}
	}
}
