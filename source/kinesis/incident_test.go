package kinesis_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/testserver"
)

// TestIncident takes a dead application's backlog across a split to a side stream, through a drain that is killed between a commit and its checkpoint.
func TestIncident(t *testing.T) {
	const consumed, total, keys = 100, 10_000, 200
	e, dir := newEmulator(t), t.TempDir()
	testserver.Run(t, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", dir, "../../cmd/spillway")
	a, side, m := e.app(t, 1), e.stream(t, 2), numbered(0, consumed+total, keys)
	var aggregates []message
	for chunk := range slices.Chunk(m[:3000], 30) {
		aggregates = append(aggregates, aggregate(chunk...))
	}
	a.lease(t, shardID(0), row{"checkpoint": a.put(t, aggregates...)[consumed/30], "checkpointSubSequenceNumber": "9", "leaseOwner": "worker-1", "leaseCounter": "77"})
	a.put(t, m[3000:5000]...)
	a.split(t, 0)
	a.put(t, m[5000:]...)

	st, path := newStore(t)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "spillway"), append(args, "--store", path)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "SPILLWAY_KINESIS_IDLE=200ms")
		return cmd
	}
	spill := func(code int, args ...string) string {
		t.Helper()
		cmd := command(args...)
		out, _ := cmd.CombinedOutput() // The exit code says more.
		t.Logf("%s: %s", args[0], out)
		require.Equal(t, code, cmd.ProcessState.ExitCode())
		require.NotContains(t, string(out), secret)
		return string(out)
	}
	on := func(broker string, args ...string) []string {
		return append(args, "-b", broker, "-g", a.name, "-t", a.name)
	}
	measure := func() (report struct {
		Lag     int
		AtLeast bool `json:"at_least"`
	}) {
		out, err := command(on(address(e.url), "lag", "--sample", "0s", "--json")...).Output()
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(out, &report))
		return report
	}
	require.Equal(t, total, measure().Lag)
	require.Contains(t, spill(0, on(address(e.url), "doctor")...), "Claim in table")
	var alive atomic.Bool
	alive.Store(true)
	require.Contains(t, spill(3, on(a.worker(t, shardID(0), &alive), "drain", "--spill", "blocked")...), "worker-1")

	var writes atomic.Int32
	reached := make(chan struct{})
	killed, release := context.WithCancel(t.Context())
	defer release()
	doomed := command(on(address(e.through(t, func(operation string, _ []byte, _ func() (int, string)) (int, string) {
		if operation == "UpdateItem" && writes.Add(1) == 12 {
			close(reached)
			<-killed.Done()
			return refusal("Killed")
		}
		return 0, ""
	})), "drain", "--write-batch", "50")...)
	require.NoError(t, doomed.Start())
	ended := make(chan error, 1)
	go func() { ended <- doomed.Wait() }()
	select {
	case <-reached:
	case err := <-ended:
		t.Fatalf("the drain ended by itself: %v", err)
	}
	require.NoError(t, doomed.Process.Kill())
	require.Error(t, <-ended)
	release()
	ledger, err := st.Ledger(t.Context(), a.name)
	require.NoError(t, err)
	began := time.Now()
	spill(0, on(address(e.url), "drain")...)
	t.Logf("killed at %d; then %.0f records a second", ledger.Staged, float64(total-ledger.Staged)/time.Since(began).Seconds())

	to := func(stream string) []string {
		return []string{"replay", "--spill", a.name, "--to", "kinesis://us-east-1/" + stream + "?endpoint=" + e.url}
	}
	require.Contains(t, spill(2, to(a.name)...), "own source stream")
	require.Contains(t, spill(1, to("missing")...), "no such stream")
	spill(0, to(side.name)...)
	copies := append(side.read(t, shardID(0), "TRIM_HORIZON"), side.read(t, shardID(1), "TRIM_HORIZON")...)
	require.Len(t, copies, total, "the batch in hand is not staged again")
	require.Equal(t, byKey(m[consumed:]), byKey(copies))

	require.Zero(t, measure())
	fresh, leases := numbered(0, 10, 10), a.leases(t)
	a.put(t, fresh...)
	require.Len(t, leases, 3)
	require.Equal(t, "SHARD_END", leases[shardID(0)]["checkpoint"])
	require.ElementsMatch(t, fresh, append(a.read(t, shardID(1), leases[shardID(1)]["checkpoint"]), a.read(t, shardID(2), leases[shardID(2)]["checkpoint"])...))

	spill(0, "verify", "--spill", a.name)
	require.Contains(t, spill(2, "undo", "--spill", a.name, "--yes"), "undo is impossible")
}
