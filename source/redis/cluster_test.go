package redis_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/redis"
)

// startServer starts one more server, with the same password.
func startServer(t *testing.T, args ...string) *server {
	port := fmt.Sprint(testserver.FreePort(t))
	other := &server{addr: "127.0.0.1:" + port}
	testserver.Program(t, "Redis", other.addr, func(data string) *exec.Cmd {
		return exec.Command("redis-server", append([]string{"--bind", "127.0.0.1", "--port", port, "--dir", data, "--save", "", "--requirepass", password}, args...)...)
	})
	other.Client = goredis.NewClient(&goredis.Options{Addr: other.addr, Password: password, Protocol: 2})
	t.Cleanup(func() { _ = other.Close() }) // The test may have stopped the server.
	return other
}

// shutDown uses a client that does not try again, since the server gives no answer.
func (s *server) shutDown(t *testing.T) {
	once := goredis.NewClient(&goredis.Options{Addr: s.addr, Password: password, Protocol: 2, MaxRetries: -1})
	require.Error(t, once.Do(t.Context(), "SHUTDOWN", "NOSAVE", "NOW").Err())
	require.NoError(t, once.Close())
}

func (s *server) wantDrained(t *testing.T, stream string) {
	t.Helper()
	groups, err := s.XInfoGroups(t.Context(), stream).Result()
	require.NoError(t, err)
	require.Equal(t, []int64{0, 0}, []int64{groups[0].Pending, groups[0].Lag}, stream)
}

// cluster has three primaries, and a replica of the last. The hash tags b, c and a are on the first, second and third.
func (s *server) cluster(t *testing.T) {
	t.Parallel()
	var nodes []*server
	var ids []string
	for i := range 4 {
		bus := fmt.Sprint(testserver.FreePort(t))
		n := startServer(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--masterauth", password, "--repl-diskless-sync-delay", "0")
		nodes, ids = append(nodes, n), append(ids, n.do(t, "CLUSTER", "MYID").(string))
		if i < 3 {
			n.do(t, "CLUSTER", "SET-CONFIG-EPOCH", i+1)
			n.do(t, "CLUSTER", "ADDSLOTSRANGE", i*16384/3, (i+1)*16384/3-1)
		}
		for _, earlier := range nodes[:i] {
			earlier.do(t, "CLUSTER", "MEET", "127.0.0.1", portOf(n.addr), bus)
		}
	}
	sourcetest.Await(t, "the replica", func() bool { return nodes[3].ClusterReplicate(t.Context(), ids[2]).Err() == nil })
	for _, n := range nodes {
		sourcetest.Await(t, "the cluster", func() bool { return strings.Contains(n.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	}
	streams := []string{"{b}orders", "{c}orders", "{a}orders"}
	for i, stream := range streams {
		nodes[i].stream(t, stream, 200)
	}
	nodes[1].do(t, "XADD", "{c}side", "MAXLEN", 0, "*", "made", "")
	url, spill := "redis://"+nodes[0].addr, shell(t).Unwrapped

	require.Regexp(t, `"lag": ?600\b`, spill(0, "lag", "-b", url, "-g", group, "--sample", "0s", "--json"))
	require.Contains(t, spill(0, "doctor", "-b", url, "-g", group), "a node of a cluster")
	require.Contains(t, spill(1, "lag", "-b", url+"/1", "-g", group), "only database 0")
	require.Contains(t, spill(0, "drain", "-b", url, "-g", group), "Claimed 600: group app has moved past them")
	for i, stream := range streams {
		nodes[i].wantDrained(t, stream)
	}
	require.Contains(t, spill(2, "replay", "--to", "redis://:"+password+"@"+nodes[1].addr+"/"+streams[2]), "is the spill's own source stream")
	spill(0, "replay", "--to", url+"/{c}side")
	require.EqualValues(t, 600, nodes[1].XLen(t.Context(), "{c}side").Val())

	t.Run("a slot moves in mid-drain", func(t *testing.T) {
		const stream = "{f}moving"
		nodes[0].stream(t, stream, 200)
		slot, moved := nodes[0].do(t, "CLUSTER", "KEYSLOT", stream), false
		result, err := drain.Run(t.Context(), nodes[0].open(t, 0), brokertest.Store(t), drain.Options{Group: group, Topics: []string{stream}, Progress: func(p drain.Progress) {
			if p.Done > 0 && !moved {
				moved = true
				nodes[1].do(t, "CLUSTER", "SETSLOT", slot, "IMPORTING", ids[0])
				nodes[0].do(t, "CLUSTER", "SETSLOT", slot, "MIGRATING", ids[1])
				nodes[0].do(t, "MIGRATE", "127.0.0.1", portOf(nodes[1].addr), stream, 0, 60_000, "AUTH", password)
			}
		}, Notify: func(said string) {
			if strings.Contains(said, "moving to another node") {
				for _, i := range []int{1, 0, 2} {
					nodes[i].do(t, "CLUSTER", "SETSLOT", slot, "NODE", ids[1])
				}
			}
		}})
		require.NoError(t, err)
		require.Equal(t, []any{int64(200), drain.CountsAgree}, []any{result.Staged, result.Counts[0].Verdict})
		nodes[1].wantDrained(t, stream)
	})

	awaitReplica := func(t *testing.T) {
		nodes[2].awaitReplica(t)
		sourcetest.Await(t, "the cluster to list the replica", func() bool {
			slots := fmt.Sprint(nodes[0].do(t, "CLUSTER", "SLOTS"))
			_, afterPrimary, _ := strings.Cut(slots, "127.0.0.1 "+portOf(nodes[2].addr)+" ")
			return strings.Contains(afterPrimary, "127.0.0.1 "+portOf(nodes[3].addr)+" ")
		})
	}
	t.Run("a user who may not wait", func(t *testing.T) {
		for _, n := range nodes {
			n.do(t, "ACL", "SETUSER", "hasty", "on", ">"+password, "~*", "+@all", "-wait")
		}
		nodes[2].stream(t, "{a}hasty", 10)
		nodes[2].stream(t, "{a}unconfirmed", 0)
		awaitReplica(t)
		sh, hasty := shell(t), "redis://hasty@"+nodes[0].addr
		sh.Run(0, "drain", "-b", hasty, "-g", group, "-t", "{a}hasty")
		require.Contains(t, sh.Unwrapped(0, "replay", "--to", hasty+"/0/{a}unconfirmed"), "a failover can lose it")
		nodes[2].wantCopies(t, "{a}unconfirmed", 10)
	})

	t.Run("a replica takes over in mid-replay", func(t *testing.T) {
		const total = 1000
		nodes[0].stream(t, "{b}from", total)
		nodes[2].stream(t, "{a}to", 0)
		awaitReplica(t)
		sh := shell(t)
		sh.Run(0, "drain", "-b", url, "-g", group, "-t", "{b}from")
		during(t, sh, func() bool { return nodes[2].XLen(t.Context(), "{a}to").Val() > 100 }, func() {
			nodes[3].do(t, "CLUSTER", "FAILOVER", "TAKEOVER")
		}, "replay", "--to", url+"/{a}to", "--rate", "1000", "--breaker-wait", "200ms")
		nodes[3].wantCopies(t, "{a}to", total)
		nodes[2], nodes[3] = nodes[3], nodes[2]
	})

	t.Run("a primary fails in mid-drain", func(t *testing.T) {
		const stream, total = "{a}failing", 1000
		nodes[2].stream(t, stream, total)
		awaitReplica(t)
		src := nodes[2].open(t, 0)
		_, err := src.Topics(t.Context())
		require.NoError(t, err)
		sh := shell(t)
		said := during(t, sh, func() bool { return sh.Staged(group) > 50 }, func() {
			nodes[2].shutDown(t)
			_, err = src.Topics(t.Context())
			require.Error(t, err, "the other nodes' streams must not pass for all")
			nodes[3].do(t, "CLUSTER", "FAILOVER", "TAKEOVER")
		}, "drain", "-b", url, "-g", group, "-t", stream, "--write-batch", "2")
		require.Contains(t, said, "Trying again")
		require.EqualValues(t, total, sh.Staged(group))
		nodes[3].wantDrained(t, stream)
		sourcetest.Await(t, "the new primary's streams", func() bool {
			listed, err := src.Topics(t.Context())
			return err == nil && slices.Contains(listed, streams[2])
		})
		_, err = src.Backlog(t.Context(), group, streams)
		require.NoError(t, err)
	})
}

// maxMemory goes through an incident on a server that its backlog has filled.
func (s *server) maxMemory(t *testing.T) {
	full := startServer(t)
	full.stream(t, "orders", 3000)
	full.stream(t, "side", 0)
	full.consume(t, "orders", 50)
	full.do(t, "XTRIM", "orders", "MINID", "11-0")
	full.do(t, "CONFIG", "SET", "maxmemory", "500kb")
	require.ErrorContains(t, full.Do(t.Context(), "XADD", "orders", "*", "data", "more").Err(), "OOM")
	spill, on := shell(t).Unwrapped, []string{"-b", "redis://" + full.addr, "-g", group, "-t", "orders"}

	require.Regexp(t, `"lag": ?3000\b`, spill(0, append(on, "lag", "--sample", "0s", "--json")...))
	require.Contains(t, spill(0, append(on, "diagnose", "--sample", "100ms")...), "When it is full, it refuses new entries")
	require.Regexp(t, "may read, claim and acknowledge.*maxmemory", spill(0, append(on, "doctor")...))
	require.Regexp(t, "frees no memory.*Claimed 1,000: group", spill(3, append(on, "drain", "--max-records", "1000")...), "ten pending entries were trimmed")
	said := spill(3, "replay", "--to", "redis://"+full.addr+"/side", "--max-outage", "1s")
	require.Contains(t, said, "it is at its maxmemory")
	require.NotContains(t, spill(0, "dlq", "list"), "maxmemory", "a full server is no record's fault")

	s.stream(t, "relieved", 0)
	spill(3, "relay", "--hand-back", "--to", "redis://:"+password+"@"+s.addr+"/relieved")
	require.EqualValues(t, 2990, s.XLen(t.Context(), "relieved").Val())
	full.wantDrained(t, "orders")
}

// ownStream replays to a stream with the source's name.
func (s *server) ownStream(t *testing.T) {
	s.stream(t, "own", 5)
	spill, alias := shell(t).Unwrapped, testserver.Proxy(t, s.addr).Addr
	spill(0, "drain", "-b", "redis://"+s.addr, "-g", group, "-t", "own")
	require.Contains(t, spill(2, "replay", "--to", "redis://:"+password+"@"+alias+"/own"), "is the spill's own source stream")
	s.do(t, "ACL", "SETUSER", "writer", "on", ">pw", "~*", "+@stream", "+type")
	require.Contains(t, spill(2, "replay", "--to", "redis://writer:pw@"+alias+"/own"), "cannot be told")
	require.EqualValues(t, 5, s.XLen(t.Context(), "own").Val())

	other := startServer(t)
	other.stream(t, "own", 0)
	spill(0, "replay", "--to", "redis://:"+password+"@"+other.addr+"/own")
	require.EqualValues(t, 5, other.XLen(t.Context(), "own").Val())

	// To find out whether the server is in a cluster takes no right.
	src, err := redis.Open(t.Context(), redis.Config{Connection: redis.Connection{Server: s.addr, User: "writer", Password: "pw"}})
	require.NoError(t, err)
	require.NoError(t, src.Close())
}
