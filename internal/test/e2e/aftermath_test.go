//go:build unix

package e2e

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestVerifyCatchesOneDeletedRowAndOneFlippedByte(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s store) {
		n := sized[int64](10_000, 1_000_000)
		in := newIncident(t, s, n, orders.Spec{Keys: int(n / 20)})
		var plan struct {
			Records int64
			Room    int64 `json:"room_bytes"`
		}
		in.run(0, in.drain("--dry-run")...).decode(&plan)
		if plan.Records != n || in.lag() != n {
			t.Fatalf("the dry run counts %d records, and leaves a lag of %d", plan.Records, in.lag())
		}
		in.run(0, in.drain()...)
		wantText(t, in.run(0, "verify").measure().text(), "Verified")

		db, err := sql.Open(s.driver, strings.TrimSuffix(s.dsn, "?mode=ro"))
		must(t, err)
		defer db.Close()
		find := func(partition int) (where, id string, value []byte) {
			var part, offset int64
			must(t, db.QueryRow(`SELECT part, record_offset, record_value FROM spillway_staged WHERE part = (SELECT id FROM spillway_partitions WHERE number = $1)
				ORDER BY record_offset LIMIT 1 OFFSET $2`, partition, n/partitions/2).Scan(&part, &offset, &value))
			return fmt.Sprintf(" WHERE part = %d AND record_offset = %d", part, offset), fmt.Sprintf("%s:%d:%d", in.topic.Name, partition, offset), value
		}
		where, deleted, _ := find(2)
		_, err = db.Exec("DELETE FROM spillway_staged" + where)
		must(t, err)
		where, flipped, value := find(5)
		value[len(value)/2] ^= 1
		_, err = db.Exec("UPDATE spillway_staged SET record_value = $1"+where, value)
		must(t, err)
		wantText(t, in.run(1, "verify").measure().text(), "FAILED, with 2 faults", "missing  "+deleted, "altered  "+flipped)

		in.run(3, "purge", "--yes")
		wantText(t, in.run(2, "undo").text(), "none twice", "--yes")
		in.run(0, "undo", "--yes", "--json").measure().wantLedger(states{spillway.Released: n})
		if lag := in.lag(); lag != n {
			t.Errorf("lag %d after the undo", lag)
		}
		in.run(2, "purge")
		var purged struct {
			Before int64 `json:"bytes_before"`
			After  int64 `json:"bytes_after"`
		}
		in.run(0, "purge", "--yes", "--json").measure().decode(&purged)
		t.Logf("the dry run asked for %d bytes; the store took %d, and %d after the purge", plan.Room, purged.Before, purged.After)
		if purged.After > purged.Before/2 {
			t.Error("the purge freed less than half")
		}
		wantText(t, in.run(0, "audit").text(), "$ spillway undo", " claim ", " -> ", " purge ")
	})
}

func TestOneRecordIsLiftedBetweenStopAndStart(t *testing.T) {
	t.Parallel()
	in := newIncident(t, sqliteStore(t), 400, orders.Spec{Keys: 50})
	member := in.kafka.Client(t, kgo.ConsumerGroup(in.group), kgo.ConsumeTopics(in.topic.Name), kgo.DisableAutoCommit())
	must(t, member.PollRecords(t.Context(), 1).Err())
	lift := []string{"-t", in.topic.Name, "--partition", "3", "--max-records", "1"}
	var blocked struct{ Next []struct{ Command string } }
	in.run(3, in.drain(lift...)...).decode(&blocked)
	again := strings.Fields(blocked.Next[0].Command)[1:]
	wantText(t, in.run(1, append(again, "--stop-command", "exit 7", "--start-command", "echo started anyway")...).stderr.String(), "exit status 7", "started anyway")

	drain := in.start(append(again, "--json", "--stop-command", "echo hunter2 >stopped", "--start-command", "echo started")...)
	drain.until("the stop command", func() bool {
		_, err := os.Stat(filepath.Join(in.dir, "stopped"))
		return err == nil
	})
	member.Close()
	drain.wait(0).wantLedger(states{spillway.Pending: 1})
	wantText(t, drain.stderr.String(), "started")
	if trail := in.run(0, "audit").text(); in.lag() != 399 || strings.Contains(trail, "hunter2") {
		t.Errorf("lag %d, and the trail:\n%s", in.lag(), trail)
	}
	in.run(0, in.drain("--copy-only")...)
	wantText(t, in.run(3, append([]string{"drain", "-g", in.group}, lift...)...).text(), "398 staged records are not claimed")
}

func TestLargeRecordsStayWithinMemory(t *testing.T) {
	t.Parallel()
	k, sh, n := testserver.Kafka(t), newShell(t), sized(4, 40)
	topic := k.Topic(t, 4, map[string]string{"max.message.bytes": "16000000"})
	client := k.Client(t, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchMaxBytes(15<<20), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	value := make([]byte, 10_000_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // It never fails.
	for i := range n {
		must(t, client.ProduceSync(t.Context(), &kgo.Record{Partition: int32(i % 4), Value: value}).FirstErr())
	}
	sh.run(0, "drain", "-b", k.Addr, "-t", topic, "--from", "earliest", "--json").measure().wantLedger(states{spillway.Pending: int64(n)})
	sh.run(0, "verify").measure()
}
