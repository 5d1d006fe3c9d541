package cli

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// The rigs' records are years old.
func TestOldRecordsAreNotSentToATopicThatWouldDeleteThem(t *testing.T) {
	r, k := newStoreRig(t), testserver.Embedded(t)
	topic := k.Topic(t, 1, nil)
	to := "kafka://" + k.Addr + "/" + topic
	for _, args := range [][]string{{"--to", to}, {"--to", to, "--dry-run"}, {"--to", r.to, "--fallback", to}, {"--to", r.to, "--dlq-topic", to}} {
		r.run(append([]string{"replay"}, args...), 1, "nothing was sent", "orders:0:0", "7d", "--timestamp now")
	}
	r.run([]string{"replay", "--to", r.to, "--timestamp", "now"}, 2, "--timestamp is for a Kafka topic")
	r.run([]string{"replay", "--to", to, "--timestamp", "later"}, 2, "original, now or unchecked")
	r.run([]string{"replay", "--to", to, "--timestamp", "now", "--dry-run"}, 0, "timestamp: the time of writing", "spillway.original-timestamp: 2023-11-14T22:13:20.000Z")
	storetest.WantLedger(t, r.spill, storetest.Counts{spillway.Pending: 10})
	require.Zero(t, recordsIn(t, k, topic))

	r.run([]string{"replay", "--to", r.to, "--dlq-topic", to, "--timestamp", "now", "--limit", "1"}, 0, "applies to --dlq-topic", "changes nothing for --to")
	r.run([]string{"replay", "--to", to, "--timestamp", "now"}, 0)
	require.EqualValues(t, 9, recordsIn(t, k, topic))
}

func TestOldDeadLettersStayDead(t *testing.T) {
	r, k := newDeskRig(t), testserver.Embedded(t)
	topic := k.Topic(t, 1, nil)
	to := "kafka://" + k.Addr + "/" + topic
	for _, args := range [][]string{{"--all"}, {"--all", "--dry-run"}, {"orders:0:3"}, {"--where", "offset == 3"}} {
		r.dlq(append([]string{"redrive", "--to", to}, args...), 1, "--timestamp now")
	}
	r.dlq([]string{"redrive", "--all", "--timestamp", "now"}, 2, "needs --to")
	storetest.WantLedger(t, r.spill, deskAtFirst)
	r.dlq([]string{"redrive", "orders:0:3", "--to", to, "--timestamp", "now"}, 0)
	require.EqualValues(t, 1, recordsIn(t, k, topic))
}

func TestOldDeadLettersAreNotSentToTheirOrigin(t *testing.T) {
	r, k := rigOf(t), testserver.Embedded(t)
	letters, lasting, usual := k.Topic(t, 1, testserver.AnyRecords()), k.Topic(t, 1, testserver.AnyRecords()), k.Topic(t, 1, nil)
	for _, from := range []string{lasting, usual} {
		require.NoError(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{
			Topic: letters, Value: []byte("{}"), Timestamp: time.Now().AddDate(0, 0, -8), Headers: []kgo.RecordHeader{{Key: "kafka_dlt-original-topic", Value: []byte(from)}},
		}).FirstErr())
	}
	r.run([]string{"dlq", "import", "-b", k.Addr, "-t", letters}, 0)
	r.run([]string{"dlq", "redrive", "--all", "--to", "origin"}, 1, "topic "+usual+" would delete", "--timestamp now")
	require.Zero(t, recordsIn(t, k, lasting)+recordsIn(t, k, usual))

	// A letter that is pending for another reason is no part of a redrive, and is checked by the replay that sends it.
	r.run([]string{"dlq", "redrive", letters + ":0:1"}, 0)
	r.run([]string{"dlq", "redrive", letters + ":0:0", "--to", "origin"}, 0)
	r.run([]string{"replay", "--to", "origin"}, 1, "nothing was sent", "topic "+usual+" would delete")
	r.run([]string{"replay", "--to", "origin", "--timestamp", "now"}, 0)
	require.Equal(t, "1 1", fmt.Sprint(recordsIn(t, k, lasting), recordsIn(t, k, usual)))
}

func TestRelayStopsAtAnOldRecord(t *testing.T) {
	r, k := rigOf(t), testserver.Embedded(t)
	from, to := k.Topic(t, 1, testserver.AnyRecords()), k.Topic(t, 1, nil)
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: from, Timestamp: time.Now().AddDate(0, 0, -8)}).FirstErr())
	r.run([]string{"relay", "-b", k.Addr, "-t", from, "--from", "earliest", "--to", "kafka://" + k.Addr + "/" + to}, 1, from+":0:0", "--timestamp now")
	require.Zero(t, recordsIn(t, k, to))
}
