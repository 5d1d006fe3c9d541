package rocketmq

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/source"
)

func TestParseAddress(t *testing.T) {
	c, topic, err := ParseAddress(" RocketMQ://me:s/e@c%25ret@A;b:1, [::1]/%DLQ%g\r\n")
	require.NoError(t, err)
	require.Equal(t, Connection{NameServers: []string{"a:9876", "b:1", "[::1]:9876"}, AccessKey: "me", SecretKey: "s/e@c%ret"}, c)
	require.Equal(t, "%DLQ%g", topic)
	for _, bad := range []string{"rocketmq://", "rocketmq://me:secret", "rocketmq://me:secret%@a", "rocketmq://a:0", "rocketmq://a?secret", "kafka://a", "rocketmq://a/b?secret"} {
		_, _, err := ParseAddress(bad)
		require.Error(t, err, bad)
		require.NotRegexp(t, `[:?]secret\b`, err.Error())
	}
}

func TestPartitionNumbersNeverChange(t *testing.T) {
	for name, want := range map[string]int32{"broker-a": 0, "broker-c": 2000, "broker-0": 100_000, "broker-12": 112_000, "RaftNode00": 440_336_000} {
		require.Equal(t, want, firstPartition(name), name)
	}
	queues, err := queuesOn("t", []rocketconn.Broker{{Name: "broker-b", Master: "b:1", ReadQueues: 2}})
	require.NoError(t, err)
	require.Equal(t, fields{"topic": "t", "queueId": "1"}, queues[1].fields())
	require.EqualValues(t, 1001, queues[1].Number)
	_, err = queuesOn("t", []rocketconn.Broker{{Name: "broker-b", ReadQueues: 2}})
	require.ErrorIs(t, err, source.ErrUnavailable)
	_, err = queuesOn("t", []rocketconn.Broker{{Name: "broker-b", Master: "b:1", ReadQueues: 1001}})
	require.ErrorContains(t, err, "can number 1000")
}

func TestABrokerThatLeavesIsMissed(t *testing.T) {
	s, both := &Source{seen: map[string]map[string]time.Time{}}, []rocketconn.Broker{{Name: "a"}, {Name: "b"}}
	require.Empty(t, s.missing("t", both))
	require.Equal(t, "b", s.missing("t", both[:1]))
	s.seen["t"]["b"] = time.Now().Add(-restartWindow)
	require.Empty(t, s.missing("t", both[:1]))
}

func TestConsumeTimeAgainstThreads(t *testing.T) {
	for threads, findings := range map[string]int{"20": 1, "64": 0} {
		var r report
		require.NoError(t, rocketconn.Decode([]byte(`{"mqTable":{{"brokerName":"broker-b","queueId":3,"topic":"t"}:{"locked":false}},
			"properties":{"PROP_THREADPOOL_CORE_SIZE":"`+threads+`","odd":"{\":,"},"statusTable":{"t":{"consumeOKTPS":95.0,"consumeRT":200.0}}}`), &r))
		require.Equal(t, "t:1003", r.assigned()[0].String())
		var in inspection
		in.threads([]report{r}, []string{"t"}, 1000)
		require.Contains(t, in.Facts, source.Fact{Name: "consume time", Value: "200.0 ms"})
		require.Len(t, in.Findings, findings)
	}
}

func TestBrokersThatMayBeDown(t *testing.T) {
	for names, want := range map[string]string{
		"broker-a broker-b": "", "broker-1 broker-2 other": "", "broker-0": "", "broker-b broker-d": "broker-a broker-c", "broker-0 broker-2": "broker-1", "east west!": "west!",
	} {
		var listed []rocketconn.Broker
		for name := range strings.FieldsSeq(names) {
			listed = append(listed, rocketconn.Broker{Name: name})
			if !strings.HasSuffix(name, "!") {
				listed[len(listed)-1].Master = "up:1"
			}
		}
		require.Equal(t, want, strings.Join(absentFrom(listed), " "), names)
		require.Equal(t, want != "", strings.Contains((&Source{listed: listed}).Coverage(), "POSSIBLY DOWN"), names)
	}
}

func TestOneOffsetOfEachTopicAndBrokerGoesAhead(t *testing.T) {
	offsets := map[spillway.Partition]int64{}
	for _, n := range []int32{0, 1, 2, 1000, 1001} {
		offsets[spillway.Partition{Topic: "a", Number: n}], offsets[spillway.Partition{Topic: "b", Number: n}] = 1, 1
	}
	firsts, rest := firstOfEachTable(offsets)
	require.ElementsMatch(t, slices.Collect(maps.Keys(offsets)), slices.Concat(firsts, rest))
	var tables []string
	for _, p := range firsts {
		tables = append(tables, fmt.Sprint(p.Topic, p.Number/perBroker))
	}
	require.ElementsMatch(t, []string{"a0", "a1", "b0", "b1"}, tables)
}
