package peek_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/peek"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func TestAtALog(t *testing.T) {
	k := testserver.Embedded(t)
	k.CreateTopic(t, "orders", 3, nil)
	var records []*kgo.Record
	for i := range 30_000 { // The last third of each partition is one customer's.
		records = append(records, &kgo.Record{Topic: "orders", Partition: int32(i % 3), Key: fmt.Appendf(nil, "k%d", i), Value: fmt.Appendf(nil, `{"customer":%d}`, min(i, 20_000))})
	}
	require.NoError(t, k.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(t.Context(), records...).FirstErr())
	var committed, expired kadm.Offsets
	committed.AddOffset("orders", 0, 1000, -1)
	committed.AddOffset("orders", 1, 10, -1)
	expired.AddOffset("orders", 1, 50, -1)
	require.NoError(t, k.Admin(t).CommitAllOffsets(t.Context(), "app", committed))
	storetest.Must(k.Admin(t).DeleteRecords(t.Context(), expired))
	src, err := kafka.Open(t.Context(), kafka.Config{Connection: kafka.Connection{Brokers: k.Addrs}})
	brokertest.Closing(t, src, err)
	before := storetest.Must(src.Group(t.Context(), "app"))
	b := storetest.Must(peek.AtBroker(src, "app"))

	r := top(t, b, "value.customer", peek.Query{})
	require.Equal(t, []any{int64(28_950), int64(40), false, "20000", int64(10_000)}, []any{r.Read, r.Expired, r.Complete, string(r.Top[0].Value), r.Top[0].Count})
	require.Contains(t, notes(r.Coverage), "no offset in orders:2")
	require.True(t, top(t, b, "key", peek.Query{Partitions: []int32{0}}).Complete)

	r = top(t, storetest.Must(peek.AtBroker(inTransaction{src}, "app")), "key", peek.Query{Partitions: []int32{0}})
	require.Equal(t, []any{int64(8990), false}, []any{r.Read, r.Complete})
	require.Contains(t, notes(r.Coverage), "A transaction is open in orders:0")

	r = top(t, b, "value.customer", peek.Query{Sample: 15_000})
	require.True(t, r.Sampled)
	require.InDelta(t, 15_000, r.Read, 20)
	require.InDelta(t, 0.345, r.Top[0].Share, 0.05, "a sample reaches the end of the backlog too")

	l := list(t, b, peek.Query{Key: []byte("k3006")})
	require.Equal(t, peek.Standing{State: peek.Waiting, Why: "It waits behind 2 offsets, and the group has no members."}, l.Records[0].Standing)
	require.Empty(t, list(t, b, peek.Query{Key: []byte("k0")}).Records, "it does not wait")

	l = list(t, b, peek.Query{Limit: 2, After: id(9998)})
	require.Equal(t, []string{"orders:0:9999", "orders:1:50"}, idsOf(l))
	require.True(t, l.Truncated && !l.Complete && *l.Total == 28_950)

	l = list(t, b, peek.Query{IDs: []spillway.ID{id(5), id(10_000), {Topic: "orders", Partition: 1, Offset: 20}}})
	require.Equal(t, peek.Committed, l.Records[0].State)
	require.Contains(t, l.Absent[0].Why, "not been written")
	require.Contains(t, l.Absent[1].Why, "expired")

	_, err = b.List(t.Context(), peek.Query{States: []spillway.State{spillway.Dead}})
	require.ErrorContains(t, err, "Leave out -b")
	_, err = storetest.Must(peek.AtBroker(src, "apq")).List(t.Context(), peek.Query{})
	require.ErrorContains(t, err, "Did you mean --group app?")
	require.Equal(t, before, storetest.Must(src.Group(t.Context(), "app")))
	require.Equal(t, []string{"app"}, storetest.Must(src.Groups(t.Context())))
}

// inTransaction is a log whose last ten offsets in each partition lie behind an open transaction.
type inTransaction struct{ source.Log }

func (l inTransaction) Partitions(ctx context.Context, topics []string) ([]source.Partition, error) {
	parts, err := l.Log.Partitions(ctx, topics)
	for i := range parts {
		parts[i].End -= 10
	}
	return parts, err
}

// queue panics if it is asked for anything but its address.
type queue struct{ source.Queue }

func (queue) Address() string { return "amqp://queue" }

func TestAQueueIsNeverAsked(t *testing.T) {
	_, err := peek.AtBroker(queue{}, "app")
	require.ErrorIs(t, err, spillway.ErrUsage)
	require.ErrorContains(t, err, "look in the store")
}
