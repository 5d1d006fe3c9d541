package redis_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// incident takes a backlog from a dead application to a side stream, through a drain that is killed.
func (s *server) incident(t *testing.T) {
	total := 3000
	if *full {
		total = 100_000
	}
	dir := t.TempDir()
	s.stream(t, "orders", total)
	s.stream(t, "side", 0)
	s.consume(t, "orders", 50)
	st, path := newStore(t)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), s.program, append(args, "--store", path)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "SPILLWAY_REDIS_PASSWORD="+password, "SPILLWAY_REDIS_IDLE=1ms")
		return cmd
	}
	spill := func(code int, args ...string) string {
		t.Helper()
		cmd := command(args...)
		out, _ := cmd.CombinedOutput() // The exit code says more.
		t.Logf("%s: %s", args[0], out)
		require.Equal(t, code, cmd.ProcessState.ExitCode())
		require.NotContains(t, string(out), password)
		return string(out)
	}
	url := "redis://" + s.addr
	require.Contains(t, spill(0, "lag", "-b", "rediss://"+s.secure, "--tls-ca", s.ca, "-g", group, "-t", "orders", "--sample", "0s", "--json"), strconv.Itoa(total))
	require.Contains(t, spill(0, "doctor", "-b", url, "-g", group, "-t", "orders"), "may read, claim and acknowledge")
	said := spill(0, "diagnose", "-b", "redis://:"+password+"@"+s.addr, "-g", group, "-t", "orders", "--sample", "300ms")
	require.Regexp(t, `(?s)spillway drain -b `+url+`/0 .*idle_pending`, said)
	require.NotRegexp(t, "xxxxx|partition|offset|commit|member", said)
	require.Contains(t, spill(0, "plan", "-b", url, "-g", group, "--produce-rate", "1", "--consumer-rate", "5"), "no limit")
	unset := command("lag", "-b", "redis://:"+password+"@"+s.addr, "-g", group, "--sample", "0s")
	unset.Env = append(unset.Env, "SPILLWAY_REDIS_PASSWORD=")
	out, err := unset.CombinedOutput()
	require.NoError(t, err)
	require.Contains(t, string(out), "set SPILLWAY_REDIS_PASSWORD")

	// Following keeps this drain from finishing before it is killed.
	doomed := command("drain", "-b", "redis://:"+password+"@"+s.addr, "-g", group, "-t", "orders", "--write-batch", "2", "--follow")
	require.NoError(t, doomed.Start())
	sourcetest.Await(t, "the drain to stage some", func() bool {
		ledger, _ := st.Ledger(t.Context(), group) // At first there is no spill.
		return ledger.Staged > 100
	})
	require.NoError(t, doomed.Process.Kill())
	require.Error(t, doomed.Wait())
	ledger, err := st.Ledger(t.Context(), group)
	require.NoError(t, err)
	began := time.Now()
	spill(0, "drain", "--wait", "1m")
	t.Logf("killed at %d; then %.0f entries a second", ledger.Staged, float64(int64(total)-ledger.Staged)/time.Since(began).Seconds())
	for _, file := range []string{path, path + "-wal"} {
		stored, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NotContains(t, string(stored), password)
	}

	require.Contains(t, spill(2, "replay", "--to", url+"/orders"), "own source stream")
	require.Error(t, command("replay", "--to", url+"/missing").Run())
	require.Zero(t, s.Exists(t.Context(), "missing").Val())
	spill(0, "replay", "--to", url+"/0/side", "--workers", "32")
	copies, seen, last := s.do(t, "XRANGE", "side", "-", "+").([]any), map[int]bool{}, map[int]int{}
	for _, entry := range copies {
		fields := entry.([]any)[1].([]any)
		i, err := strconv.Atoi(fields[3].(string))
		require.NoError(t, err)
		require.Equal(t, []any{"z", "", "data", fmt.Sprintf("%0200d", i), "key", strconv.Itoa(i % 200), "z", "\x00\xff", "spillway-id", fmt.Sprint(i, "-0")}, fields)
		if !seen[i] {
			require.Less(t, last[i%200], i)
			seen[i], last[i%200] = true, i
		}
	}
	require.Len(t, seen, total)
	require.LessOrEqual(t, len(copies), total+2, "only the batch in hand may be staged twice")
	t.Logf("%d repeats", len(copies)-total)

	groups := testserver.Run(t, "redis-cli", "--no-auth-warning", "-u", "redis://default:"+password+"@"+s.addr, "XINFO", "GROUPS", "orders")
	require.Regexp(t, `(?s)pending\s+0\s.*lag\s+0\b`, groups)
	fresh := s.do(t, "XADD", "orders", "*", "data", "new")
	require.Equal(t, []any{[]any{"orders", []any{}}}, s.do(t, "XREADGROUP", "GROUP", group, "worker", "STREAMS", "orders", "0"))
	require.Equal(t, []any{[]any{"orders", []any{[]any{fresh, []any{"data", "new"}}}}}, s.do(t, "XREADGROUP", "GROUP", group, "worker", "STREAMS", "orders", ">"))

	require.Regexp(t, `(?s)delivered 1 in.*Handed back`, spill(0, "relay", "--hand-back", "--wait", "1m", "--to", url+"/side"))
	require.Contains(t, spill(0, "verify"), "No record was compared")
	out, err = command("undo").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "undo is impossible")
}
