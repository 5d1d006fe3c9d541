//go:build unix

package e2e

import (
	"syscall"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestBacklogOnKafka3(t *testing.T) {
	t.Parallel()
	backlog := sized[int64](3_000, 200_000)
	in := incidentOn(t, testserver.NewKafka(t, testserver.KafkaOptions{Version: "3.9.1"}), sqliteStore(t), backlog, orders.Spec{})
	if found := in.run(0, "doctor", "-b", in.kafka.Addr, "-g", in.group, "--json").findings(); found.result("Read on group "+in.group) != "passed" ||
		found.result("Read on topic "+in.topic.Name) != "passed" {
		t.Errorf("doctor found %+v", found)
	}
	in.run(0, in.drain()...).wantLedger(states{spillway.Pending: backlog})
	in.finishBacklog(backlog)
}

func TestLeaderKilledInMidDrain(t *testing.T) {
	t.Parallel()
	// Drain reads 24 MB ahead of the store, so with a third of this staged, much is still to be fetched.
	const backlog, size = 4_000, 16_000
	st := sqliteStore(t)
	in := incidentOn(t, testserver.NewKafka(t, testserver.KafkaOptions{Brokers: 3}), st, backlog, orders.Spec{Size: size})
	cluster, err := in.kafka.Admin(t).Metadata(t.Context(), in.topic.Name)
	must(t, err)
	leader := int(cluster.Topics[in.topic.Name].Partitions[0].Leader)

	// The leader is also the only broker that drain is told of.
	drain := in.start("drain", "-b", in.kafka.Addrs[leader], "-g", in.group, "--json", "--write-batch", "5", "--fetch-max-bytes", "1KB")
	db := st.open(t)
	var staged int64
	drain.until("the first records", func() bool {
		return db.QueryRow("SELECT count(*) FROM spillway_staged").Scan(&staged) == nil && staged > 0
	})
	drain.signal(syscall.SIGSTOP)
	in.kafka.Kill(t, leader)
	drain.signal(syscall.SIGCONT)
	if staged > backlog/3 {
		t.Errorf("%d records were staged before the kill, which may have come too late to matter", staged)
	}
	drain.wait(0).wantLedger(states{spillway.Pending: backlog})
	in.finishBacklog(backlog)
}

// finishBacklog checks the claim, replays, and checks that each order was applied once and in order.
func (in *incident) finishBacklog(backlog int64) {
	in.t.Helper()
	if lag := in.lag(); lag != 0 {
		in.t.Errorf("the lag is %d after the claim", lag)
	}
	in.run(0, in.replay()...).wantLedger(states{spillway.Delivered: backlog})
	in.wantStock()
}
