//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
)

func (s *shell) has(file string) func() bool {
	return func() bool {
		_, err := os.Stat(filepath.Join(s.dir, file))
		return err == nil
	}
}

func TestAKilledSkipIsFinishedByTheSameCommand(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 400, orders.Spec{Keys: 50})
	offsets, err := in.kafka.Admin(t).FetchOffsets(t.Context(), in.group)
	must(t, err)
	id := spillway.ID{Topic: in.topic.Name, Partition: 3, Offset: offsets[in.topic.Name][3].At}
	skip := func(by int64, more ...string) []string {
		other := id
		other.Offset += by
		return append([]string{"skip", other.String(), "-b", in.kafka.Addr, "-g", in.group, "--reason", "not JSON \x1b[2J"}, more...)
	}
	hooks := []string{"--stop-command", "echo hunter2 >stopped", "--start-command", "echo >>started"}
	words := func(p *process) string { return strings.Join(strings.Fields(p.text()), " ") }
	member := in.kafka.Client(t, kgo.ConsumerGroup(in.group), kgo.ConsumeTopics(in.topic.Name), kgo.DisableAutoCommit())
	must(t, member.PollRecords(t.Context(), 1).Err())

	wantText(t, words(in.run(3, skip(2, hooks...)...)), "stands before it, at "+id.String(), "--until")
	wantText(t, words(in.run(3, skip(-1, hooks...)...)), "is past it, at "+id.String())
	wantText(t, words(in.run(3, skip(0)...)), "1 live member", "--wait 5m")
	wantText(t, words(in.run(2, skip(0, "-t", "other")...)), "leave -t out")
	if in.has("stopped")() {
		t.Fatal("the application was stopped for nothing")
	}
	in.run(0, in.drain("--copy-only")...)

	killed := in.start(skip(0, hooks...)...)
	killed.until("the stop command", in.has("stopped"))
	killed.signal(syscall.SIGKILL)
	killed.wait(-int(syscall.SIGKILL))
	member.Close()
	wantText(t, words(in.run(0, skip(0, hooks...)...)), "Skipped "+id.String(), "Later records of its key go on without it")
	wantText(t, words(in.run(0, skip(0, hooks...)...)), "skipped already")
	wantText(t, words(in.run(0, skip(0, "--json")...)), `"already":true`, `"class":"skipped"`)
	if starts, _ := os.ReadFile(filepath.Join(in.dir, "started")); len(starts) != 1 || in.lag() != 399 {
		t.Errorf("%d starts, and a lag of %d", len(starts), in.lag())
	}

	in.run(0, "dlq", "export", "--out", "dead.jsonl")
	in.run(0, "dlq", "import", "dead.jsonl")
	in.run(0, "report", "-g", in.group, "--out", "report.md")
	report, err := os.ReadFile(filepath.Join(in.dir, "report.md"))
	must(t, err)
	wantText(t, string(report), "Began to skip", "Skipped ", "skipped: not JSON")
	for _, view := range []string{"dlq list", "dlq list --where class=='skipped'", "dlq summary", "dlq show " + id.String(), "audit", "dlq list --spill imported"} {
		shown := words(in.run(0, append(strings.Fields(view), "-g", in.group)...))
		if wantText(t, shown, "skip", "not JSON"); strings.Contains(shown, "\x1b") || strings.Contains(shown, "hunter2") {
			t.Errorf("%s shows an escape or a secret: %q", view, shown)
		}
	}
}
