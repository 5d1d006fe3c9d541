//go:build unix

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/test/testserver"
)

// catchUpExcept runs a catch-up consumer that commits each record, and goes no further in a partition than to the poison.
func (in *incident) catchUpExcept(poison string, handled func(id string)) (stop func()) {
	client := in.kafka.Client(in.t, kgo.ConsumerGroup(in.group+"-catchup"), kgo.ConsumeTopics(in.topic.Name+"-catchup"), kgo.DisableAutoCommit())
	ctx, cancel := context.WithCancel(in.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for stuck := map[int32]bool{}; ctx.Err() == nil; {
			client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
				var id string
				for _, h := range r.Headers {
					if h.Key == envelope.HeaderID {
						id = string(h.Value)
					}
				}
				if stuck[r.Partition] = stuck[r.Partition] || id == poison; !stuck[r.Partition] {
					handled(id)
					_ = client.CommitRecords(ctx, r) // The next commit makes up for one that fails.
				}
			})
		}
	})
	stop = sync.OnceFunc(func() { cancel(); running.Wait(); client.Close() })
	in.t.Cleanup(stop)
	return stop
}

func TestAStalledCatchUpPartitionIsShownAndSkipped(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 400, orders.Spec{Keys: 50})
	admin, group := in.kafka.Admin(t), in.group+"-catchup"
	offsets, err := admin.FetchOffsets(t.Context(), in.group)
	must(t, err)
	poison := spillway.ID{Topic: in.topic.Name, Partition: 3, Offset: offsets[in.topic.Name][3].At + 5}.String()
	address := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	args := []string{"recover", "-b", in.kafka.Addr, "-g", in.group, "--catchup-partitions", "4", "--sample", "0", "--yes", "--json", "--metrics", address,
		"--stop-command", "true", "--start-command", "true", "--catchup-start-command", "echo >consume"}
	recovery := in.start(args...)
	recovery.until("the catch-up consumers' start", in.has("consume"))
	var handled sync.Map
	handle := func(id string) { handled.Store(id, true) }
	stop := in.catchUpExcept(poison, handle)

	var page string
	metric := func(name, value string) bool {
		return strings.Contains(page, fmt.Sprintf("spillway_%s{spill=%q} %s\n", name, in.group, value))
	}
	recovery.until("the stall in the metrics", seldom(func() bool {
		_, page = fetchPage("http://" + address + "/metrics")
		return metric("forward_stalled_partitions", "1") && metric("forward_group_members", "1")
	}))
	if strings.Contains(page, `outcome="delivered"`) || !strings.Contains(page, `outcome="forwarded"`) {
		t.Errorf("a write is counted as a delivery:\n%s", page)
	}
	manual, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", "reference", "monitoring.md"))
	must(t, err)
	for _, name := range regexp.MustCompile(`spillway_forward_\w+`).FindAllString(string(manual), -1) {
		if name != "spillway_forward_behind_seconds" { // During a stall it is unknown.
			wantText(t, page, "# TYPE "+name+" ")
		}
	}
	for _, name := range regexp.MustCompile(`spillway_forward_\w+`).FindAllString(page, -1) {
		wantText(t, string(manual), "`"+name+"`")
	}

	_, url := in.serve()
	b := newBrowser(t)
	b.open(url)
	b.see("1 partition not moving", "which is record "+poison, "Catch-up consumers", "For 4 partitions", "forwarded")
	report := func(name string) string {
		in.run(0, "report", "--out", name)
		content, err := os.ReadFile(filepath.Join(in.dir, name))
		must(t, err)
		return string(content)
	}
	for _, name := range []string{"stalled.md", "stalled.html"} {
		wantText(t, report(name), "It is not over", "had 1 member for 4 partitions", "not moving in 1 partition", poison, "A recovery began")
	}
	wantText(t, strings.Join(strings.Fields(in.run(0, "lag", "-g", in.group, "--sample", "0").text()), " "), " forwarded, 0 held")

	// Without a replay, nothing is known of the consumers.
	recovery.signal(syscall.SIGKILL)
	recovery.wait(-int(syscall.SIGKILL))
	b.see("No replay is watching", "The replay has stopped")
	wantText(t, report("unwatched.md"), "No replay is watching the group now")
	if _, page = fetchPage(url + "metrics"); !metric("forward_in_doubt_records", "0") || strings.Contains(page, "spillway_forward_group_members") {
		t.Errorf("the metrics show what nobody measures:\n%s", page)
	}

	recovery = in.start(args...)
	b.see("For 4 partitions")
	skip := []string{"skip", poison, "-b", in.kafka.Addr, "-g", group, "--reason", "not JSON"}
	in.run(2, append(skip, "--store", "other.db", "--wait", "1m")...)
	skipping := in.start(append(skip, "--stop-command", "echo >stopped", "--start-command", "echo >started")...)
	skipping.until("the stop command", in.has("stopped"))
	stop()
	wantText(t, skipping.wait(0).text(), "Skipped "+poison)
	in.catchUpExcept(poison, handle)
	recovery.wait(3).wantLedger(states{spillway.Delivered: 399, spillway.Dead: 1})
	n := 0
	for range handled.Range {
		n++
	}
	if n != 399 {
		t.Errorf("the consumers handled %d records, want 399", n)
	}
	wantText(t, in.run(0, skip...).text(), "skipped")
	wantText(t, report("over.md"), "forwarded as", "Handed the group back", "skipped: not JSON")
	b.open(url + "#/spills/" + in.group + "/dead-letters")
	b.see("Skipped ·")
}
