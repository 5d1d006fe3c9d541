package rocketmq_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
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
	dir := t.TempDir()
	testserver.Run(t, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", dir, "../../cmd/spillway")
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
	other, _ := newStore(t)
	began := time.Now()
	result, err := drain.Run(t.Context(), src, other, drain.Options{Group: group})
	require.NoError(t, err)
	t.Logf("copied %.0f messages a second", float64(total)/time.Since(began).Seconds())
	require.Equal(t, []int64{total, 0, 1}, []int64{result.Staged, result.Claimed, int64(len(result.Members))})

	st, path := newStore(t)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "spillway"), append(args, "--store", path)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "SPILLWAY_ROCKETMQ_ACCESS_KEY="+testserver.RocketMQAdmin, "SPILLWAY_ROCKETMQ_SECRET_KEY="+testserver.RocketMQSecret)
		return cmd
	}
	spill := func(args ...string) string {
		t.Helper()
		out, err := command(args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.NotContains(t, string(out), testserver.RocketMQSecret)
		return string(out)
	}
	// The consumer keeps this drain from finishing before it is killed.
	doomed := command("drain", "-b", "rocketmq://"+c.Addr, "-g", group, "--wait", "5m", "--write-batch", "500")
	require.NoError(t, doomed.Start())
	sourcetest.Await(t, "the drain to stage some", func() bool {
		ledger, _ := st.Ledger(t.Context(), group) // At first there is no spill.
		return ledger.Staged > 0
	})
	require.NoError(t, doomed.Process.Kill())
	require.Error(t, doomed.Wait())
	ledger, err := st.Ledger(t.Context(), group)
	require.NoError(t, err)
	t.Logf("killed with %d of %d staged", ledger.Staged, total)
	kill()
	said := spill("drain", "-b", "rocketmq://"+testserver.RocketMQAdmin+":"+testserver.RocketMQSecret+"@"+c.Addr, "--wait", "2m")
	require.Contains(t, said, "The name servers list broker-a.")

	out, err := command("replay", "--to", "rocketmq://"+c.Addr+"/"+topic).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "own source topic")
	out, err = command("replay", "--to", "rocketmq://"+testserver.RocketMQAdmin+":"+testserver.RocketMQSecret+"@"+strings.Replace(c.Addr, "127.0.0.1", "localhost", 1)+"/"+topic).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "own source topic")
	began = time.Now()
	spill("replay", "--to", "rocketmq://"+c.Addr+"/"+side)
	t.Logf("replayed %.0f messages a second", float64(total)/time.Since(began).Seconds())
	last, ids := map[string]string{}, map[string]bool{}
	copies := c.read(t, side, int(total))
	for _, r := range copies {
		require.Less(t, last[string(r.Key)], string(r.Value), "the order of key %s", r.Key)
		last[string(r.Key)], ids[r.NativeID+string(r.Value)] = string(r.Value), true
	}
	require.Len(t, copies, int(total))
	for _, r := range c.read(t, topic, int(total)) {
		require.True(t, ids[r.NativeID+string(r.Value)], "%s is missing", r.ID())
	}

	report, err = lag.Measure(t.Context(), src, lag.Options{Group: group})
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
