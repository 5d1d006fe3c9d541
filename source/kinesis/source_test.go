package kinesis_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/relaytest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kinesis"
)

// application is a plain queue that counts only one lease table's backlog.
type application struct{ sourcetest.OneGroup }

func (q application) Waiting(ctx context.Context, topic string) (int64, error) {
	backlogs, err := q.Backlog(ctx, q.Group, []string{topic})
	return backlogs[spillway.Partition{Topic: topic}].Ready, err
}

func ofOneKey(values []string) (all []message) {
	for _, value := range values {
		all = append(all, message{"key", value})
	}
	return all
}

func (e *emulator) conformance(t *testing.T) {
	var table string
	sourcetest.RunQueue(t, sourcetest.QueueHarness{
		Open: func(t *testing.T) source.Queue {
			return application{sourcetest.OneGroup{Grouped: e.open(t, kinesis.Config{}), Group: table}}
		},
		Queue: func(t *testing.T, values []string) string {
			a := e.app(t, 1)
			a.put(t, aggregate(ofOneKey(values[:15])...))
			a.put(t, ofOneKey(values[15:])...)
			table = a.name
			return a.name
		},
	})
}

func (e *emulator) relay(t *testing.T) {
	a := e.app(t, 2)
	relaytest.Run(t, e.open(t, kinesis.Config{}), brokertest.Store(t), a.options(), func(values []string) { a.put(t, ofOneKey(values)...) })
}

func (e *emulator) checkpoints(t *testing.T) {
	a, m, id := e.app(t, 1), numbered(0, 8, 3), shardID(0)
	damaged := aggregate(m[6:]...)
	damaged.value = damaged.value[:20] + "x" + damaged.value[21:]
	sequences := a.put(t, m[0], aggregate(m[1:5]...), message{"empty", ""}, damaged)
	all := append(slices.Clone(m[:5]), message{"empty", ""}, damaged)

	a.lease(t, id, row{"checkpoint": sequences[1], "checkpointSubSequenceNumber": "1", "leaseCounter": "41", "ownerSwitchesSinceCheckpoint": "2", "pendingCheckpoint": sequences[2], "throughputKBps": "7"})
	records, said := a.takeAll(t, e.open(t, kinesis.Config{}))
	require.Equal(t, all[3:], messagesOf(records))
	require.Equal(t, id+":"+sequences[1]+":2", records[0].NativeID)
	require.Equal(t, id+":"+sequences[2], records[2].NativeID)
	require.NotNil(t, records[2].Value)
	require.Contains(t, said, "fails its checksum")
	require.NotContains(t, said, "expired")
	require.Equal(t, row{"leaseKey": id, "checkpoint": sequences[3], "checkpointSubSequenceNumber": "0", "leaseCounter": "42", "ownerSwitchesSinceCheckpoint": "0", "throughputKBps": "7"}, a.leases(t)[id])

	a.lease(t, id, row{"checkpoint": "AT_TIMESTAMP"})
	_, err := e.open(t, kinesis.Config{}).Take(t.Context(), a.name, a.name, 1)
	require.ErrorContains(t, err, "SPILLWAY_KINESIS_START")
	start := records[3].Timestamp.Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(start))
	a.put(t, m[5])
	records, _ = a.takeAll(t, e.open(t, kinesis.Config{Start: start.Format(time.RFC3339)}))
	require.Equal(t, m[5:6], messagesOf(records))

	a.lease(t, id, row{"checkpoint": "LATEST"})
	src := e.open(t, kinesis.Config{})
	records, said = a.takeAll(t, src)
	require.Empty(t, records)
	require.Contains(t, said, "starts at LATEST")
	require.Equal(t, "LATEST", a.leases(t)[id]["checkpoint"])
	a.put(t, m[6])
	records, _ = a.takeAll(t, src)
	require.Equal(t, m[6:7], messagesOf(records), "what arrives between two passes is not skipped")

	a.lease(t, id, row{"checkpoint": "LATEST"})
	records, _ = a.takeAll(t, e.open(t, kinesis.Config{Start: "earliest"}))
	require.Equal(t, append(all, m[5], m[6]), messagesOf(records))
}

// resharding: 0 splits into 2 and 3, and then 3 and 1 merge into 4.
func (e *emulator) resharding(t *testing.T) {
	a, m := e.app(t, 2), numbered(0, 90, 10)
	a.put(t, m[:30]...)
	a.split(t, 0)
	a.put(t, m[30:60]...)
	_, err := a.streams.MergeShards(t.Context(), &sdk.MergeShardsInput{StreamName: &a.name, ShardToMerge: new(shardID(3)), AdjacentShardToMerge: new(shardID(1))})
	require.NoError(t, err)
	a.awaitActive(t)
	a.put(t, m[60:]...)

	findings, report, err := lag.Diagnose(t.Context(), e.counting(t, e.url, time.Minute), lag.Options{Group: a.name, Topics: []string{a.name}})
	require.NoError(t, err)
	require.EqualValues(t, 90, report.Lag)
	require.Len(t, report.Partitions, 5)
	require.Contains(t, fmt.Sprint(findings), "Shards wait for their parents")

	records, _ := a.takeAll(t, e.open(t, kinesis.Config{}))
	require.Equal(t, byKey(m), byKey(messagesOf(records)))
	leases := a.leases(t)
	for _, n := range []int{0, 1, 3} {
		require.Equal(t, "SHARD_END", leases[shardID(n)]["checkpoint"])
	}
	require.Equal(t, shardID(1)+","+shardID(3), leases[shardID(4)]["parentShardId"])
	require.Equal(t, *a.shards(t)[4].HashKeyRange.StartingHashKey, leases[shardID(4)]["startingHashKey"])

	for _, n := range []int{0, 1, 3} { // As the KCL cleans up.
		a.dropLease(t, shardID(n))
	}
	records, _ = a.takeAll(t, e.open(t, kinesis.Config{}))
	require.Empty(t, records)

	a.dropLease(t, shardID(2))
	_, err = e.open(t, kinesis.Config{}).Take(t.Context(), a.name, a.name, 1)
	require.ErrorContains(t, err, shardID(2)+" of "+a.name+" has no lease")
	records, _ = a.takeAll(t, e.open(t, kinesis.Config{Start: "earliest"}))
	require.Equal(t, a.read(t, shardID(2), "TRIM_HORIZON"), messagesOf(records))
	require.Empty(t, a.read(t, shardID(2), a.leases(t)[shardID(2)]["checkpoint"]))
}

func (e *emulator) multiStream(t *testing.T) {
	a, other := e.app(t, 1), e.stream(t, 1)
	a.dropLease(t, shardID(0))
	summary, err := a.streams.DescribeStreamSummary(t.Context(), &sdk.DescribeStreamSummaryInput{StreamName: &a.name})
	require.NoError(t, err)
	ours := fmt.Sprint("000000000000:", a.name, ":", summary.StreamDescriptionSummary.StreamCreationTimestamp.Unix())
	earlier := "000000000000:" + a.name + ":17:" + shardID(0)
	for _, key := range []string{ours + ":" + shardID(0), earlier, "000000000000:" + other.name + ":1:" + shardID(0)} {
		a.lease(t, key, nil)
	}
	a.lease(t, "leader", row{"entityType": "LEADER_LOCK"})
	a.put(t, numbered(0, 5, 5)...)
	a.split(t, 0)
	other.put(t, numbered(0, 3, 3)...)
	result := brokertest.Drain(t, e.open(t, kinesis.Config{}), brokertest.Store(t), drain.Options{Group: a.name})
	require.ElementsMatch(t, []string{a.name, other.name}, result.Topics)
	require.EqualValues(t, 8, result.Claimed)
	leases := a.leases(t)
	require.Equal(t, "TRIM_HORIZON", leases[earlier]["checkpoint"])
	child := leases[ours+":"+shardID(2)]
	require.Equal(t, []string{ours, shardID(2), shardID(0)}, []string{child["streamName"], child["shardId"], child["parentShardId"]})
}

func (e *emulator) refusals(t *testing.T) {
	a, wide, b := e.app(t, 1), e.app(t, 2), e.app(t, 2)
	a.put(t, numbered(0, 3, 1)...)
	b.lease(t, shardID(0), row{"startingHashKey": "0", "endingHashKey": "9"})
	notLeases, second := e.app(t, 1), e.app(t, 1)
	notLeases.lease(t, "customer-7", nil)
	second.lease(t, shardID(0), row{"checkpoint": *b.shards(t)[1].SequenceNumberRange.StartingSequenceNumber})
	before := a.leases(t)
	st := brokertest.Store(t)
	for want, o := range map[string]drain.Options{
		"has no table":          {Group: a.name + "x", Topics: []string{a.name}},
		"Did you mean --topic":  {Group: a.name, Topics: []string{a.name + "x"}},
		"does not say which":    {Group: a.name},
		"without consuming":     {Group: a.name, Topics: []string{a.name}, CopyOnly: true},
		"never had that shard":  {Group: wide.name, Topics: []string{a.name}},
		"hash keys differ":      {Group: b.name, Topics: []string{wide.name}},
		"is not for stream":     {Group: second.name, Topics: []string{a.name}},
		"not a KCL lease table": {Group: notLeases.name, Topics: []string{a.name}},
	} {
		result, err := drain.Run(t.Context(), e.open(t, kinesis.Config{}), st, o)
		require.ErrorContains(t, err, want)
		require.Empty(t, result.Spill)
	}
	require.Equal(t, before, a.leases(t))
	for want, c := range map[string]kinesis.Config{"with -t": {Address: "kinesis://us-east-1/orders"}, "not a time": {Address: address(e.url), Start: "soon"}} {
		_, err := kinesis.Open(t.Context(), c)
		require.ErrorContains(t, err, want)
	}

	// The lease table may be served elsewhere, and the address remembers where.
	onlyKinesis := e.refusing(t, "Scan", "UnknownOperationException")
	src := e.open(t, kinesis.Config{Address: address(onlyKinesis) + "&lease-endpoint=" + e.url})
	records, _ := a.takeAll(t, e.open(t, kinesis.Config{Address: src.Address()}))
	require.Len(t, records, 3)
}
