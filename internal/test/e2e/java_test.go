//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestTakeoverFromAJavaApplication(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			// The application would need longer for this backlog than any wait here lasts.
			const backlog, later = 20_000, 200
			s := postgresStore(t)
			in := newIncident(t, s, backlog, orders.Spec{Keys: 2000, Size: 120})
			options := testserver.JavaOptions{Group: in.group, Topic: in.topic.Name, Protocol: protocol, PerRecord: 25 * time.Millisecond}

			// That the second member's arrival shows proves that a rebalance would.
			first := in.kafka.JavaConsumer(t, options)
			first.Await(t, "the first member's work", func() bool { return first.Generation() > 0 && len(first.Handled()) > 0 })
			alone := membershipOf(first)
			second := in.kafka.JavaConsumer(t, options)
			second.Await(t, "the members to share the partitions", func() bool {
				return owned(first) == partitions/2 && owned(second) == partitions/2 && first.Generation() == second.Generation()
			})
			awaitWork(t, first, second)
			before := [2]membership{membershipOf(first), membershipOf(second)}
			if before[0].callbacks <= alone.callbacks || before[0].generation <= alone.generation {
				t.Fatalf("a new member changed %+v to %+v, so a rebalance would go unseen", alone, before[0])
			}

			in.run(0, in.drain("--copy-only")...)
			in.run(3, in.drain()...)
			awaitWork(t, first, second)
			if after := [2]membership{membershipOf(first), membershipOf(second)}; after != before {
				t.Fatalf("copying caused a rebalance: %+v became %+v", before, after)
			}
			if protocol == "consumer" {
				groups, err := in.kafka.Admin(t).DescribeConsumerGroups(t.Context(), in.group)
				must(t, err)
				if g := groups[in.group]; int(g.Epoch) != before[0].generation || len(g.Members) != 2 {
					t.Fatalf("the broker has epoch %d and %d members (%v), want %d and 2", g.Epoch, len(g.Members), g.Err, before[0].generation)
				}
			}

			drain := in.start(in.drain("--wait", "5m")...)
			first.Stop(t)
			second.Stop(t)
			claimed := drain.wait(0).ledger()
			handled := int64(len(first.Handled()) + len(second.Handled()))
			if claimed[spillway.Released] == 0 || claimed[spillway.Pending] != backlog-handled {
				t.Fatalf("the application handled %d of %d records, and the ledger is %v", handled, backlog, claimed)
			}

			must(t, in.topic.Produce(t.Context(), later, nil))
			options.PerRecord = 0
			restarted := in.kafka.JavaConsumer(t, options)
			// A file shows which records were replayed, and the ledger does not have to be trusted.
			in.run(0, "replay", "--to", "file:replayed.jsonl", "--json").
				wantLedger(states{spillway.Released: claimed[spillway.Released], spillway.Delivered: backlog - handled})
			restarted.Await(t, "the new records", func() bool { return len(restarted.Handled()) >= later })
			restarted.Stop(t)
			wantEachOnce(in, backlog+later, first.Handled(), second.Handled(), restarted.Handled(), replayedTo(in, "replayed.jsonl"))
		})
	}
}

// membership is what a rebalance changes for a member.
type membership struct{ callbacks, generation int }

func membershipOf(c *testserver.JavaConsumer) membership {
	return membership{len(c.Rebalances()), c.Generation()}
}

// owned returns how many partitions the consumer has.
func owned(c *testserver.JavaConsumer) (n int) {
	for _, call := range c.Rebalances() {
		if call.Callback == "assigned" {
			n += len(call.Partitions)
		} else {
			n -= len(call.Partitions)
		}
	}
	return n
}

// awaitWork waits until each consumer has been through some polls and heartbeats, in which it would hear of a rebalance.
func awaitWork(t *testing.T, consumers ...*testserver.JavaConsumer) {
	t.Helper()
	var before []int
	for _, c := range consumers {
		before = append(before, len(c.Handled()))
	}
	for i, c := range consumers {
		c.Await(t, "more work", func() bool { return len(c.Handled()) >= before[i]+60 })
	}
}

func replayedTo(in *incident, name string) (records []testserver.Handled) {
	in.t.Helper()
	file, err := os.Open(filepath.Join(in.dir, name))
	must(in.t, err)
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		var r testserver.Handled
		must(in.t, lines.Decode(&r))
		records = append(records, r)
	}
	return records
}

// wantEachOnce fails unless the lists hold the topic's last n records between them, each once.
func wantEachOnce(in *incident, n int, lists ...[]testserver.Handled) {
	in.t.Helper()
	times := map[testserver.Handled]int{}
	for _, r := range slices.Concat(lists...) {
		times[r]++
	}
	var found int
	for _, r := range readTopic(in.t, in.kafka, in.topic.Name) {
		var order orders.Order
		must(in.t, json.Unmarshal(r.Value, &order))
		want := 1
		if order.ID < fmt.Sprintf("ORD-%08d", consumed) {
			want = 0
		}
		if got := times[testserver.Handled{Partition: r.Partition, Offset: r.Offset}]; got != want {
			in.t.Fatalf("%s was handled %d times, want %d", r.ID(), got, want)
		}
		found += want
	}
	if found != n || len(times) != n {
		in.t.Fatalf("the topic has %d records to handle, and %d were handled; want %d", found, len(times), n)
	}
}
