package kinesis_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/clitest"
)

// TestIncident takes a dead application's backlog across a split to a side stream, through a drain that is killed between a commit and its checkpoint.
func TestIncident(t *testing.T) {
	const consumed, total, keys = 100, 10_000, 200
	e := newEmulator(t)
	sh := clitest.New(t, secret, "SPILLWAY_KINESIS_IDLE=200ms")
	a, side, m := e.app(t, 1), e.stream(t, 2), numbered(0, consumed+total, keys)
	var aggregates []message
	for chunk := range slices.Chunk(m[:3000], 30) {
		aggregates = append(aggregates, aggregate(chunk...))
	}
	a.lease(t, shardID(0), row{"checkpoint": a.put(t, aggregates...)[consumed/30], "checkpointSubSequenceNumber": "9", "leaseOwner": "worker-1", "leaseCounter": "77"})
	a.put(t, m[3000:5000]...)
	a.split(t, 0)
	a.put(t, m[5000:]...)

	on := func(broker string, args ...string) []string {
		return append(args, "-b", broker, "-g", a.name, "-t", a.name)
	}
	measure := func() (report struct {
		Lag     int
		AtLeast bool `json:"at_least"`
	}) {
		sh.JSON(0, &report, on(address(e.url), "lag", "--sample", "0s")...)
		return report
	}
	require.Equal(t, total, measure().Lag)
	require.Contains(t, sh.Run(0, on(address(e.url), "doctor")...), "Claim in table")
	var alive atomic.Bool
	alive.Store(true)
	require.Contains(t, sh.Run(3, on(a.worker(t, shardID(0), &alive), "drain", "--spill", "blocked")...), "worker-1")

	var writes atomic.Int32
	killed, release := context.WithCancel(t.Context())
	defer release()
	hanging := e.intercept(t, "UpdateItem", func([]byte, func() (int, string)) (int, string) {
		n := writes.Add(1)
		if n == 12 {
			<-killed.Done()
			return refusal("Killed")
		}
		return 0, ""
	})
	staged := sh.KillWhen(a.name, func() bool { return writes.Load() >= 12 }, on(address(hanging), "drain", "--write-batch", "50")...)
	release()
	began := time.Now()
	sh.Run(0, on(address(e.url), "drain")...)
	t.Logf("killed at %d; then %.0f records a second", staged, float64(total-staged)/time.Since(began).Seconds())

	to := func(stream string) []string {
		return []string{"replay", "--spill", a.name, "--to", "kinesis://us-east-1/" + stream + "?endpoint=" + e.url}
	}
	require.Contains(t, sh.Run(2, to(a.name)...), "own source stream")
	require.Contains(t, sh.Run(1, to("missing")...), "no such stream")
	sh.Run(0, to(side.name)...)
	copies := append(side.read(t, shardID(0), "TRIM_HORIZON"), side.read(t, shardID(1), "TRIM_HORIZON")...)
	require.Len(t, copies, total, "the batch in hand is not staged again")
	require.Equal(t, byKey(m[consumed:]), byKey(copies))

	require.Zero(t, measure())
	fresh, leases := numbered(0, 10, 10), a.leases(t)
	a.put(t, fresh...)
	require.Len(t, leases, 3)
	require.Equal(t, "SHARD_END", leases[shardID(0)]["checkpoint"])
	require.ElementsMatch(t, fresh, append(a.read(t, shardID(1), leases[shardID(1)]["checkpoint"]), a.read(t, shardID(2), leases[shardID(2)]["checkpoint"])...))

	sh.Run(0, "verify", "--spill", a.name)
	require.Contains(t, sh.Run(2, "undo", "--spill", a.name, "--yes"), "undo is impossible")
}
