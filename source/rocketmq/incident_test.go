package rocketmq_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/clitest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

// incident takes a backlog from a stuck application to a side topic, through a drain that is killed.
func (c *cluster) incident(t *testing.T) {
	const queues = 4
	each := 1000
	if *full {
		each = 25_000
	}
	total := int64(queues * each)
	sh := clitest.New(t, testserver.RocketMQSecret, "SPILLWAY_ROCKETMQ_ACCESS_KEY="+testserver.RocketMQAdmin, "SPILLWAY_ROCKETMQ_SECRET_KEY="+testserver.RocketMQSecret)
	src, topic, side := open(t, c.login), c.topic(t, queues), c.topic(t, 3)
	group, start := topic+"-service", offsets{}
	for n := range int32(queues) {
		p, records := spillway.Partition{Topic: topic, Number: n}, make([]spillway.Record, each)
		for i := range records {
			records[i] = spillway.Record{Key: fmt.Appendf(nil, "%d-%d", n, i%50), Value: fmt.Appendf(nil, "%d %0198d", n, i)}
		}
		c.produce(t, p, records...)
		start[p] = 0
	}
	require.NoError(t, src.Commit(t.Context(), group, start))

	// With a live consumer, a drain copies and does not claim.
	stuck, kill := c.Consume(t, group, topic, true)
	var report *lag.Report
	sourcetest.Await(t, "the consumer to be stuck", func() bool {
		var err error
		report, err = lag.Measure(t.Context(), src, lag.Options{Group: group})
		require.NoError(t, err)
		return len(stuck()) > 0 && slices.Contains(report.Facts, source.Fact{Name: "consume threads", Value: "2"}) &&
			slices.ContainsFunc(report.Facts, func(f source.Fact) bool { return strings.HasPrefix(f.Name, "pulled") && f.Value != "0" })
	})
	require.Equal(t, total, report.Lag)
	peeked := sh.Unwrapped(0, "peek", "-b", "rocketmq://"+c.Addr, "-g", group, "--key", "2-7")
	require.Contains(t, peeked, fmt.Sprint(each/50, " of them match"))
	other := brokertest.Store(t)
	began := time.Now()
	result := brokertest.Drain(t, src, other, drain.Options{Group: group})
	t.Logf("copied %.0f messages a second", float64(total)/time.Since(began).Seconds())
	require.Equal(t, []int64{total, 0, 1}, []int64{result.Staged, result.Claimed, int64(len(result.Members))})

	// The consumer keeps this drain from finishing before it is killed.
	staged := sh.KillWhen(group, func() bool { return sh.Staged(group) > 0 }, "drain", "-b", "rocketmq://"+c.Addr, "-g", group, "--wait", "5m", "--write-batch", "500")
	t.Logf("killed with %d of %d staged", staged, total)
	kill()
	said := sh.Run(0, "drain", "-b", "rocketmq://"+testserver.RocketMQAdmin+":"+testserver.RocketMQSecret+"@"+c.Addr, "--wait", "2m")
	require.Contains(t, said, "The name servers list broker-a.")

	require.Contains(t, sh.Run(2, "replay", "--to", "rocketmq://"+c.Addr+"/"+topic), "own source topic")
	require.Contains(t, sh.Run(2, "replay", "--to", "rocketmq://"+testserver.RocketMQAdmin+":"+testserver.RocketMQSecret+"@"+strings.Replace(c.Addr, "127.0.0.1", "localhost", 1)+"/"+topic), "own source topic")
	began = time.Now()
	sh.Run(0, "replay", "--to", "rocketmq://"+c.Addr+"/"+side)
	t.Logf("replayed %.0f messages a second", float64(total)/time.Since(began).Seconds())
	inOrder, seen := brokertest.KeyOrder(t)
	copies, ids := c.read(t, side, int(total)), map[string]bool{}
	for _, r := range copies {
		inOrder(string(r.Key), string(r.Value))
		ids[r.NativeID+string(r.Value)] = true
	}
	require.Len(t, copies, int(total))
	require.Len(t, seen, int(total))
	for _, r := range c.read(t, topic, int(total)) {
		require.True(t, ids[r.NativeID+string(r.Value)], "%s is missing", r.ID())
	}

	report, err := lag.Measure(t.Context(), src, lag.Options{Group: group})
	require.NoError(t, err)
	require.Zero(t, report.Lag)
	if *full {
		progress := c.Admin(t, "consumerProgress", "-g", group)
		t.Log(progress)
		require.Regexp(t, `Diff Total: 0\s`, progress)
		require.Equal(t, queues*2, strings.Count(progress, fmt.Sprintf(" %d ", each)))
	}
	var fresh []string
	for p := range start {
		fresh = append(fresh, fmt.Sprint("new-", p.Number, "-0"))
		c.produce(t, p, sourcetest.Numbered(fmt.Sprint("new-", p.Number), 1)...)
	}
	got, _ := c.Consume(t, group, topic, false)
	sourcetest.Await(t, "the new messages", func() bool { return len(got()) >= queues })
	require.ElementsMatch(t, fresh, got())
}
