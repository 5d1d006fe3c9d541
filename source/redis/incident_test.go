package redis_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// incident takes a backlog from a dead application to a side stream, through a packed drain that is killed.
func (s *server) incident(t *testing.T) {
	total := 3000
	if *full {
		total = 100_000
	}
	s.stream(t, "orders", total)
	s.stream(t, "side", 0)
	s.consume(t, "orders", 50)
	sh := shell(t)
	url := "redis://" + s.addr
	require.Contains(t, sh.Run(0, "lag", "-b", "rediss://"+s.secure, "--tls-ca", s.ca, "-g", group, "-t", "orders", "--sample", "0s", "--json"), strconv.Itoa(total))
	require.Contains(t, sh.Run(0, "doctor", "-b", url, "-g", group, "-t", "orders"), "may read, claim and acknowledge")
	said := sh.Run(0, "diagnose", "-b", "redis://:"+password+"@"+s.addr, "-g", group, "-t", "orders", "--sample", "300ms")
	require.Regexp(t, `(?s)spillway drain -b `+url+`/0 .*idle_pending`, said)
	require.NotRegexp(t, "xxxxx|partition|offset|commit|member", said)
	require.Contains(t, sh.Run(0, "plan", "-b", url, "-g", group, "--produce-rate", "1", "--consumer-rate", "5"), "no limit")
	unset := sh.Command("lag", "-b", "redis://:"+password+"@"+s.addr, "-g", group, "--sample", "0s")
	unset.Env = append(unset.Env, "SPILLWAY_REDIS_PASSWORD=")
	out, err := unset.CombinedOutput()
	require.NoError(t, err)
	require.Contains(t, string(out), "set SPILLWAY_REDIS_PASSWORD")

	// Following keeps this drain from finishing before it is killed.
	staged := sh.KillWhen(group, func() bool { return sh.Staged(group) > 100 },
		"drain", "-b", "redis://:"+password+"@"+s.addr, "-g", group, "-t", "orders", "--write-batch", "2", "--follow", "--pack")
	began := time.Now()
	sh.Run(0, "drain", "--wait", "1m")
	t.Logf("killed at %d; then %.0f entries a second", staged, float64(int64(total)-staged)/time.Since(began).Seconds())
	sh.RequireNotStored(password)

	require.Contains(t, sh.Run(2, "replay", "--to", url+"/orders"), "own source stream")
	sh.Run(1, "replay", "--to", url+"/missing")
	require.Zero(t, s.Exists(t.Context(), "missing").Val())
	sh.Run(0, "replay", "--to", url+"/0/side", "--workers", "32")
	copies := s.do(t, "XRANGE", "side", "-", "+").([]any)
	inOrder, seen := brokertest.KeyOrder(t)
	for _, entry := range copies {
		fields := entry.([]any)[1].([]any)
		i, err := strconv.Atoi(fields[3].(string))
		require.NoError(t, err)
		require.Equal(t, []any{"z", "", "data", fmt.Sprintf("%0200d", i), "key", strconv.Itoa(i % 200), "z", "\x00\xff", "spillway-id", fmt.Sprint(i, "-0")}, fields)
		inOrder(fields[5].(string), fields[3].(string))
	}
	require.Len(t, seen, total)
	require.LessOrEqual(t, len(copies), total+2, "only the batch in hand may be staged twice")
	t.Logf("%d repeats", len(copies)-total)

	groups := testserver.Run(t, "redis-cli", "--no-auth-warning", "-u", "redis://default:"+password+"@"+s.addr, "XINFO", "GROUPS", "orders")
	require.Regexp(t, `(?s)pending\s+0\s.*lag\s+0\b`, groups)
	fresh := s.do(t, "XADD", "orders", "*", "data", "new")
	require.Equal(t, []any{[]any{"orders", []any{}}}, s.do(t, "XREADGROUP", "GROUP", group, "worker", "STREAMS", "orders", "0"))
	require.Equal(t, []any{[]any{"orders", []any{[]any{fresh, []any{"data", "new"}}}}}, s.do(t, "XREADGROUP", "GROUP", group, "worker", "STREAMS", "orders", ">"))

	require.Regexp(t, `(?s)delivered 1 in.*Handed back`, sh.Run(0, "relay", "--hand-back", "--wait", "1m", "--to", url+"/side"))
	require.Contains(t, sh.Run(0, "verify"), "No record was compared")
	require.Contains(t, sh.Run(2, "undo"), "undo is impossible")
}
