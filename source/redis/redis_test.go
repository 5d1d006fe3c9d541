package redis_test

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/clitest"
	"github.com/spillway/spillway/internal/test/relaytest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/redis"
)

var full = flag.Bool("full", false, "drain 100,000 entries")

const password, group = "hunter2-secret", "app"

type server struct {
	*goredis.Client
	addr, secure, ca string
}

func TestRedis(t *testing.T) {
	port, secure, dir := fmt.Sprint(testserver.FreePort(t)), fmt.Sprint(testserver.FreePort(t)), t.TempDir()
	ca := testserver.NewCA(t, "authority")
	cert := ca.Issue(t, "localhost")
	testserver.WriteFiles(t, dir, map[string]string{"ca": ca.PEM(), "cert": cert.PEM(), "key": cert.KeyPEM(t)})
	s := &server{addr: "127.0.0.1:" + port, secure: "127.0.0.1:" + secure, ca: filepath.Join(dir, "ca")}
	testserver.Program(t, "Redis", s.addr, func(data string) *exec.Cmd {
		return exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", data, "--save", "", "--requirepass", password,
			"--tls-port", secure, "--tls-cert-file", filepath.Join(dir, "cert"), "--tls-key-file", filepath.Join(dir, "key"), "--tls-auth-clients", "no")
	})
	s.Client = goredis.NewClient(&goredis.Options{Addr: s.addr, Password: password, Protocol: 2})
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	t.Run("conformance", s.conformance)
	t.Run("live", s.live)
	t.Run("overtaken", s.overtaken)
	t.Run("lost", s.lost)
	t.Run("peek", s.peek)
	t.Run("refusals", s.refusals)
	t.Run("connections", connections)
	t.Run("dead letters", s.deadLetters)
	t.Run("relay", s.relay)
	t.Run("incident", s.incident)
	t.Run("cluster", s.cluster)
	t.Run("maxmemory", s.maxMemory)
	t.Run("own stream", s.ownStream)
	t.Run("sentinel addresses", s.sentinelAddresses)
	t.Run("sentinel drain", sentinelDrain)
	t.Run("sentinel replay", s.sentinelReplay)
}

func (s *server) do(t *testing.T, args ...any) any {
	t.Helper()
	answer, err := s.Do(t.Context(), args...).Result()
	require.NoError(t, err)
	return answer
}

// stream makes one with the group, and the entries 1-0 to n-0.
func (s *server) stream(t *testing.T, name string, n int) {
	s.do(t, "XGROUP", "CREATE", name, group, "0", "MKSTREAM")
	pipe := s.Pipeline()
	for i := 1; i <= n; i++ {
		pipe.Do(t.Context(), "XADD", name, fmt.Sprint(i, "-0"), "z", "", "data", fmt.Sprintf("%0200d", i), "key", strconv.Itoa(i%200), "z", "\x00\xff")
	}
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
}

func (s *server) consume(t *testing.T, stream string, n int) {
	s.do(t, "XREADGROUP", "GROUP", group, "worker", "COUNT", n, "STREAMS", stream, ">")
}

func (s *server) open(t *testing.T, idle time.Duration) *redis.Source {
	src, err := redis.Open(t.Context(), redis.Config{Connection: redis.Connection{Server: s.addr, Password: password}, Idle: idle})
	return brokertest.Closing(t, src, err)
}

func shell(t *testing.T) *clitest.Shell {
	return clitest.New(t, password, "SPILLWAY_REDIS_PASSWORD="+password, "SPILLWAY_REDIS_IDLE=1ms")
}

// A stream that an application keeps for what it has given up on has no group.
func (s *server) deadLetters(t *testing.T) {
	s.stream(t, "jobs", 0)
	sh := shell(t)
	for i := range 2 {
		s.do(t, "XADD", "jobs:dead", "*", "data", fmt.Sprint("job ", i), "why", fmt.Sprint("no sku ", i))
		require.Contains(t, sh.Run(0, "dlq", "import", "-b", "redis://"+s.addr, "-t", "jobs:dead", "--yes", "--error", "headers.why", "--origin", `"jobs"`), "Imported 1 new")
	}
	require.Equal(t, []string{"2 no sku #"}, sh.Causes())
	require.Contains(t, sh.Run(0, "status"), "dlq redrive --all --to origin")
	sh.Run(0, "dlq", "redrive", "--all", "--to", "origin")
	require.EqualValues(t, 2, s.XLen(t.Context(), "jobs").Val())
}

func (s *server) live(t *testing.T) {
	s.stream(t, "live", 20)
	s.consume(t, "live", 5)
	s.do(t, "XACK", "live", group, "2-0")
	src, o := s.open(t, time.Hour), drain.Options{Group: group, Topics: []string{"live"}}
	report, err := lag.Measure(t.Context(), src, lag.Options{Group: group, Topics: o.Topics})
	require.NoError(t, err)
	require.EqualValues(t, 19, report.Lag)
	require.Contains(t, report.Facts, source.Fact{Name: "pending with live consumers", Value: "4"})

	st := brokertest.Store(t)
	result := brokertest.Drain(t, src, st, o)
	require.Equal(t, drain.BlockedLiveMembers, result.Blocked)
	require.Zero(t, result.Staged)
	require.Equal(t, map[string]int64{"worker": 4}, s.XPending(t.Context(), "live", group).Val().Consumers)

	// What is taken and never acknowledged comes again, before anything newer.
	src = s.open(t, 200*time.Millisecond)
	var taken source.Taken
	require.Eventually(t, func() bool {
		taken, err = src.Take(t.Context(), group, "live", 2)
		return err != nil || len(taken.Records) > 0
	}, time.Minute, 50*time.Millisecond)
	taken, err = src.Take(t.Context(), group, "live", 3)
	require.NoError(t, err)
	require.Len(t, taken.Records, 3)
	for i, id := range []string{"1-0", "3-0", "4-0"} {
		require.Equal(t, id, taken.Records[i].NativeID)
	}
	s.consume(t, "live", 1)
	o.Wait = time.Minute
	result = brokertest.Drain(t, src, st, o)
	require.Empty(t, result.Blocked)
	require.Equal(t, []int64{19, 19}, []int64{result.Staged, result.Claimed})
}

// overtaken has the application come back in mid-drain and finish the backlog, so that it is never in the drain's way.
func (s *server) overtaken(t *testing.T) {
	s.stream(t, "overtaken", 20)
	var back sync.Once
	result := brokertest.Drain(t, s.open(t, time.Hour), brokertest.Store(t), drain.Options{Group: group, Topics: []string{"overtaken"}, Progress: func(p drain.Progress) {
		if p.Done == 0 {
			return
		}
		back.Do(func() {
			s.consume(t, "overtaken", 20)
			for i := range 20 {
				s.do(t, "XACK", "overtaken", group, fmt.Sprint(i+1, "-0"))
			}
		})
	}})
	require.Empty(t, result.Gaps)
	require.Equal(t, drain.CountsFewer, result.Counts[0].Verdict)
	require.Contains(t, result.Counts[0].Detail, "19 left it without being staged. Others were consuming")
}

func (s *server) lost(t *testing.T) {
	src := s.open(t, time.Millisecond)
	run := func(stream string) (staged, lost int64, said string) {
		result := brokertest.Drain(t, src, brokertest.Store(t), drain.Options{Group: group, Topics: []string{stream}, Wait: time.Minute})
		for _, l := range result.Lost {
			lost += l.Len()
		}
		require.Zero(t, s.XPending(t.Context(), stream, group).Val().Count)
		return result.Staged, lost, result.Said
	}
	s.stream(t, "trimmed", 30)
	s.consume(t, "trimmed", 4)
	s.do(t, "XTRIM", "trimmed", "MAXLEN", 20)
	in, err := src.Inspect(t.Context(), group, []string{"trimmed"})
	require.NoError(t, err)
	require.Contains(t, fmt.Sprint(in.Findings), "lost 6 before")
	staged, lost, _ := run("trimmed")
	require.Equal(t, []int64{20, 10}, []int64{staged, lost})
	s.do(t, "XTRIM", "trimmed", "MAXLEN", 0)
	staged, lost, said := run("trimmed")
	require.Equal(t, []any{int64(0), int64(0), ""}, []any{staged, lost, said}, "a loss is told once")

	s.stream(t, "holes", 30)
	s.consume(t, "holes", 4)
	s.do(t, "XDEL", "holes", "2-0", "17-0")
	report, err := lag.Measure(t.Context(), src, lag.Options{Group: group, Topics: []string{"holes"}})
	require.NoError(t, err)
	require.EqualValues(t, 29, report.Lag)
	staged, lost, said = run("holes")
	require.Equal(t, []int64{28, 1}, []int64{staged, lost})
	require.Contains(t, said, "lost: 2-0")
	require.Contains(t, said, "the last of them 17-0")

	s.stream(t, "unread", 30)
	s.do(t, "XTRIM", "unread", "MAXLEN", 20)
	staged, _, said = run("unread")
	require.EqualValues(t, 20, staged)
	require.Contains(t, said, "has been trimmed")
}

func (s *server) refusals(t *testing.T) {
	s.stream(t, "kept", 3)
	src := s.open(t, 0)
	st := brokertest.Store(t)
	for want, o := range map[string]drain.Options{
		"one of: app":       {Group: "ap", Topics: []string{"kept"}},
		"kepd":              {Group: group, Topics: []string{"kepd"}},
		"without consuming": {Group: group, CopyOnly: true},
	} {
		_, err := drain.Run(t.Context(), src, st, o)
		require.ErrorContains(t, err, want)
	}
	require.Zero(t, s.Exists(t.Context(), "kepd").Val())
	require.Len(t, s.XInfoGroups(t.Context(), "kept").Val(), 1)

	_, err := redis.Open(t.Context(), redis.Config{Connection: redis.Connection{Server: s.addr, Password: "mistyped"}})
	require.ErrorContains(t, err, "login was refused")
	require.NotContains(t, err.Error(), "mistyped")
	for _, address := range []string{"redis://:mis/typed@host", "redis://u:12/typed@host", "redis://u:12#typed@host"} {
		_, _, err = redis.ParseAddress(address)
		require.ErrorContains(t, err, "percent-encode")
		require.NotContains(t, err.Error(), "typed")
	}

	s.do(t, "ACL", "SETUSER", "reader", "on", ">pw", "~*", "+@all", "-xack")
	reader, err := redis.Open(t.Context(), redis.Config{Connection: redis.Connection{Server: s.addr, User: "reader", Password: "pw"}})
	require.NoError(t, err)
	defer func() { require.NoError(t, reader.Close()) }()
	require.Equal(t, source.Failed, reader.Examine(t.Context(), group, []string{"kept"})[2].Result)
	require.Equal(t, source.Passed, src.Examine(t.Context(), group, []string{"kept"})[2].Result)
}

// connections uses a server that needs no password, has more keys than one SCAN returns, and closes an idle connection.
func connections(t *testing.T) {
	s := startServer(t)
	s.do(t, "CONFIG", "SET", "requirepass", "")
	s.do(t, "EVAL", "for i = 1, 12000 do redis.call('XADD', 's' .. i, '*', 'k', 'v') end return 0", 0)
	src := s.open(t, 0)
	s.do(t, "CLIENT", "KILL", "TYPE", "normal")
	time.Sleep(1100 * time.Millisecond)
	streams, err := src.Topics(t.Context())
	require.NoError(t, err)
	require.Len(t, streams, 12000)
}

func (s *server) relay(t *testing.T) {
	s.stream(t, "relayed", 0)
	relaytest.Run(t, s.open(t, 0), brokertest.Store(t), drain.Options{Group: group, Topics: []string{"relayed"}}, func(values []string) {
		for _, v := range values {
			s.do(t, "XADD", "relayed", "*", "key", "one", "value", v)
		}
	})
}
