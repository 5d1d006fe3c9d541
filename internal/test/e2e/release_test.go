//go:build unix

package e2e

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

// releases builds the binary of each released store format from the history, and returns them by commit.
func releases(t *testing.T) map[string]string {
	var complaint bytes.Buffer
	list := exec.Command("bash", "../../../scripts/release-sources.sh")
	list.Stderr = &complaint
	sources, err := list.Output()
	if err != nil || len(sources) == 0 {
		t.Fatalf("find the releases: %v: %s", err, &complaint)
	}
	programs := map[string]string{}
	for source := range strings.SplitSeq(strings.TrimSpace(string(sources)), "\n") {
		program := filepath.Join(t.TempDir(), "spillway")
		if output, err := testserver.GoBuild(source, "-o", program, "./cmd/spillway").CombinedOutput(); err != nil {
			t.Fatalf("build %s: %v\n%s", source, err, output)
		}
		programs[filepath.Base(source)[:7]] = program
	}
	return programs
}

func TestAnIncidentThatAReleaseBeganIsFinished(t *testing.T) {
	t.Parallel()
	testserver.Kafka(t) // Under -short this skips, before anything is built.
	mysqlStore := func(t *testing.T) store { return store{address: testserver.MySQL(t)} }
	for commit, program := range releases(t) {
		for name, open := range map[string]func(*testing.T) store{"sqlite": sqliteStore, "postgres": postgresStore, "mysql": mysqlStore} {
			t.Run(commit+"/"+name, func(t *testing.T) {
				t.Parallel()
				finishIncident(t, open(t), program)
			})
		}
	}
}

func finishIncident(t *testing.T, s store, released string) {
	const relayed, drained, copied = 10_000, 3000, 500
	// The values are as short as they can be, and so of unequal sizes.
	in := newIncident(t, s, relayed, orders.Spec{Keys: 400, Size: 1, Poison: []int64{consumed + 100, consumed + relayed + 100}})
	rules := []string{"--unique-key", "value.orderId", "--workers", "16"}

	// The release relays, and deletes the settled rows of all blocks but those with a dead or held record.
	in.program = released
	relay := in.start(in.relay(append(rules, "--keep", "1ms")...)...)
	relay.until("the first order", func() bool { return in.service.Counts().Orders > consumed })
	relay.until("rows to be pruned", seldom(func() bool {
		var status struct {
			Staged, Bytes int64
			States        states
		}
		in.run(0, "status", "--json").decode(&status)
		return status.Staged == relayed && status.States[spillway.Pending]+status.States[spillway.Unclaimed] == 0 && status.Bytes < relayed*100/3
	}))
	relay.signal(syscall.SIGINT)
	relay.wait(130)

	// It drains more, dies in the replay with calls applied and not saved, and copies what has come since.
	must(t, in.topic.Produce(t.Context(), drained, nil))
	in.run(0, in.drain()...)
	var replay atomic.Pointer[process]
	in.service.At(in.service.Counts().Orders+drained/2, func() { _ = replay.Load().cmd.Process.Kill() }) // The exit code shows a failure.
	replay.Store(in.start(in.replay(rules...)...))
	replay.Load().wait(-9)
	must(t, in.topic.Produce(t.Context(), copied, nil))
	in.run(0, in.drain("--copy-only")...)
	left := in.run(0, "status", "--json").ledger()
	for _, state := range []spillway.State{spillway.Delivered, spillway.Dead, spillway.Held, spillway.Pending, spillway.Unclaimed} {
		if left[state] == 0 {
			t.Fatalf("the release left no record %s: %v", state, left)
		}
	}
	before := in.service.Counts().Repeats

	in.program = ""
	in.run(0, "status", "--json").wantLedger(left)
	in.run(0, "verify")
	wantText(t, in.run(0, "dlq", "list").text(), orders.NewSKU)
	in.run(0, in.drain()...)
	in.service.Fix()
	in.run(0, "dlq", "redrive", "--all")
	in.run(0, in.replay()...).wantLedger(states{spillway.Delivered: relayed + drained + copied})
	// The service would count an order under another idempotency key as a double.
	if in.wantStock().Repeats == before {
		t.Error("no call of the release was repeated, so no idempotency key was compared")
	}
	in.run(0, "verify")
	wantText(t, in.run(0, "audit").text(), "spillway relay", "spillway dlq redrive")

	// The migrated store takes a packed spill beside the old one, which stays as it is.
	wantText(t, in.run(2, in.drain("--pack")...).text(), "has a row for each record")
	const more = 300
	must(t, in.topic.Produce(t.Context(), more, nil))
	in.run(0, in.drain("--spill", "packed", "--pack")...).wantLedger(states{spillway.Pending: more})
	in.run(0, "purge", "--spill", in.group, "--yes")
	wantText(t, in.run(0, "status").text(), "packs in the database")
	in.run(0, in.replay()...).wantLedger(states{spillway.Delivered: more})
	in.wantStock()
	in.run(0, "verify")
	in.run(0, "purge", "--yes")
}
