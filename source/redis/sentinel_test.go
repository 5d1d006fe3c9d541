package redis_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/clitest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/redis"
)

const sentinelPassword = password + "-of-sentinels"

// watched is a primary and its replica under one Sentinel, which has a password of its own.
type watched struct {
	primary, replica *server
	sentinel         *goredis.SentinelClient
	addr             string
}

func portOf(addr string) string { return strings.TrimPrefix(addr, "127.0.0.1:") }

func startSentinel(t *testing.T, settings string) (addr string) {
	addr = fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	testserver.Program(t, "Redis Sentinel", addr, func(dir string) *exec.Cmd {
		testserver.WriteFiles(t, dir, map[string]string{"sentinel.conf": fmt.Sprintf("bind 127.0.0.1\ndir %s\n%s\n", dir, strings.ReplaceAll(settings, "PORT", portOf(addr)))})
		return exec.Command("redis-server", filepath.Join(dir, "sentinel.conf"), "--sentinel")
	})
	return addr
}

// watch has prepare fill the primary before the replica copies it.
func watch(t *testing.T, prepare func(primary *server)) *watched {
	quick := []string{"--masterauth", password, "--repl-diskless-sync-delay", "0"}
	w := &watched{primary: startServer(t, quick...)}
	prepare(w.primary)
	w.replica = startServer(t, append(quick, "--replicaof", "127.0.0.1", portOf(w.primary.addr))...)
	w.primary.awaitReplica(t)
	w.addr = startSentinel(t, fmt.Sprintf("port PORT\nrequirepass %s\nsentinel monitor shop 127.0.0.1 %s 1\nsentinel auth-pass shop %s\nsentinel down-after-milliseconds shop 1500",
		sentinelPassword, portOf(w.primary.addr), password))
	w.sentinel = goredis.NewSentinelClient(&goredis.Options{Addr: w.addr, Password: sentinelPassword, Protocol: 2})
	t.Cleanup(func() { require.NoError(t, w.sentinel.Close()) })
	sourcetest.Await(t, "the Sentinel to know the replica", func() bool {
		replicas := w.sentinel.Replicas(t.Context(), "shop").Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
	return w
}

func (s *server) awaitReplica(t *testing.T) {
	sourcetest.Await(t, "a replica", func() bool { return s.Wait(t.Context(), 1, time.Second).Val() == 1 })
}

// url names a Sentinel that is down before the one that is up.
func (w *watched) url(t *testing.T) string {
	return fmt.Sprintf("redis+sentinel://127.0.0.1:%d,%s/shop", testserver.FreePort(t), w.addr)
}

func sentinelShell(t *testing.T) *clitest.Shell {
	sh := shell(t)
	sh.Env = append(sh.Env, "SPILLWAY_REDIS_SENTINEL_PASSWORD="+sentinelPassword)
	return sh
}

// during runs a command that must succeed, and calls fault in its course, once due is true.
func during(t *testing.T, sh *clitest.Shell, due func() bool, fault func(), args ...string) string {
	var out strings.Builder
	cmd := sh.Command(args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	require.NoError(t, cmd.Start())
	sourcetest.Await(t, "the moment for the fault", due)
	fault()
	require.NoError(t, cmd.Wait(), &out)
	t.Log(&out)
	require.NotContains(t, out.String(), password)
	return strings.Join(strings.Fields(out.String()), " ")
}

// wantCopies checks that a stream has each of the entries 1 to n, and those of a key in order. An entry may be repeated before the next.
func (s *server) wantCopies(t *testing.T, stream string, n int) {
	t.Helper()
	entries, err := s.XRange(t.Context(), stream, "-", "+").Result()
	require.NoError(t, err)
	seen, last := map[int]bool{}, map[any]int{}
	for _, e := range entries {
		i, err := strconv.Atoi(e.Values["data"].(string))
		require.NoError(t, err)
		require.GreaterOrEqual(t, i, last[e.Values["key"]])
		seen[i], last[e.Values["key"]] = true, i
	}
	require.Equal(t, n, len(seen), "entries that the stream has")
	require.Less(t, len(entries), n+100, "only what was in flight may be repeated")
}

func sentinelDrain(t *testing.T) {
	t.Parallel()
	const total = 3000
	w := watch(t, func(primary *server) {
		primary.stream(t, "orders", total+10)
		primary.stream(t, "side", 0)
		primary.consume(t, "orders", 10)
		for i := range 10 {
			primary.do(t, "XACK", "orders", group, fmt.Sprint(i+1, "-0"))
		}
	})
	sh, url := sentinelShell(t), w.url(t)
	require.Contains(t, sh.Unwrapped(0, "doctor", "-b", url, "-g", group), "whose primary is "+w.primary.addr)

	said := during(t, sh, func() bool { return sh.Staged(group) > 100 }, func() { w.primary.shutDown(t) },
		"drain", "-b", url+"?sentinel-password="+sentinelPassword, "-g", group, "-t", "orders", "--write-batch", "4", "--max-records", "2000")
	require.Contains(t, said, "Trying again")
	require.NotContains(t, said, "more than before")
	require.EqualValues(t, 2000, sh.Staged(group))
	require.Regexp(t, `"lag": ?1000\b`, sh.Run(0, "lag", "-b", url, "-g", group, "--sample", "0s", "--json"))

	// What the group has finished is removed, which must not pass for a loss.
	w.replica.do(t, "XTRIM", "orders", "MINID", "2011-0")
	require.Regexp(t, "loses count in a failover.*Claimed 1,000", sh.Unwrapped(0, "drain"), "the spill's address leads to the new primary")
	require.EqualValues(t, total, sh.Staged(group))
	require.Zero(t, w.replica.XPending(t.Context(), "orders", group).Val().Count)
	require.Equal(t, fmt.Sprint(total+10, "-0"), w.replica.XInfoGroups(t.Context(), "orders").Val()[0].LastDeliveredID)
	require.Contains(t, sh.Run(0, "status"), url+"/0")
	sh.RequireNotStored(password)

	require.Contains(t, sh.Unwrapped(2, "replay", "--to", url+"/orders"), "is the spill's own source stream")
	require.Contains(t, sh.Unwrapped(2, "replay", "--to", "redis://:"+password+"@"+w.replica.addr+"/orders"), "is the spill's own source stream")
	sh.Run(0, "replay", "--to", url+"/0/side")
	w.replica.wantCopies(t, "side", total)
}

// sentinelReplay has the primary replaced while it is up. It goes on taking writes for some seconds, which are then thrown away.
func (s *server) sentinelReplay(t *testing.T) {
	t.Parallel()
	const total = 2000
	w := watch(t, func(primary *server) { primary.stream(t, "side", 0) })
	s.stream(t, "failover", total)
	sh := shell(t)
	sh.Run(0, "drain", "-b", "redis://"+s.addr, "-g", group, "-t", "failover")
	to := strings.Replace(w.url(t), "//", "//:"+password+"@", 1) + "/side"
	require.Contains(t, sh.Unwrapped(1, "replay", "--to", to), "?sentinel-password=")

	during(t, sh, func() bool { return w.primary.XLen(t.Context(), "side").Val() > 100 }, func() {
		require.NoError(t, w.sentinel.Failover(t.Context(), "shop").Err())
	}, "replay", "--to", to+"?sentinel-password="+sentinelPassword, "--rate", "1000", "--breaker-wait", "200ms")
	require.Equal(t, portOf(w.replica.addr), w.sentinel.GetMasterAddrByName(t.Context(), "shop").Val()[1])
	w.replica.wantCopies(t, "side", total)
	sh.RequireNotStored(password)
}

func (s *server) sentinelAddresses(t *testing.T) {
	t.Parallel()
	s.stream(t, "watched", 7)
	monitor := fmt.Sprintf("sentinel monitor shop 127.0.0.1 %%s 1\nsentinel auth-pass shop %s\n", password)
	open := startSentinel(t, "port PORT\n"+fmt.Sprintf(monitor, portOf(s.addr)))
	secure := startSentinel(t, fmt.Sprintf("port 0\ntls-port PORT\ntls-replication yes\ntls-auth-clients no\ntls-ca-cert-file %s\ntls-cert-file %[2]s/cert\ntls-key-file %[2]s/key\nrequirepass %s\n",
		s.ca, filepath.Dir(s.ca), password)+fmt.Sprintf(monitor, portOf(s.secure)))
	sh := shell(t)
	lag := func(code int, address string, flags ...string) string {
		return sh.Unwrapped(code, append(flags, "lag", "-b", address, "-g", group, "-t", "watched", "--sample", "0s", "--json")...)
	}
	require.Regexp(t, `"lag": ?7\b`, lag(0, "redis+sentinel://"+open+"/shop"))
	require.Regexp(t, `"lag": ?7\b`, lag(0, "rediss+sentinel://"+secure+"/shop/0", "--tls-ca", s.ca), "a Sentinel that asks for a login gets the primary's")
	for address, want := range map[string]string{
		"redis://" + open:                      "write the address as redis+sentinel://" + open + "/shop/0",
		"redis://" + open + "/3":               "write the address as redis+sentinel://" + open + "/shop/3",
		"redis://app@" + open:                  "write the address as redis+sentinel://app@" + open + "/shop/0",
		"redis+sentinel://" + open + "/shpo":   "one of the names that it has (shop)",
		"redis+sentinel://" + s.addr + "/shop": "it is no Sentinel",
	} {
		require.Contains(t, lag(1, address), want)
	}

	s.do(t, "ACL", "SETUSER", "hasty", "on", ">"+password, "~*", "+@all", "-wait")
	drain := []string{"drain", "-b", "redis+sentinel://hasty@" + open + "/shop", "-g", group, "-t", "watched"}
	require.Contains(t, sh.Unwrapped(1, drain...), "SPILLWAY_REDIS_WAIT=false")
	require.Zero(t, s.XPending(t.Context(), "watched", group).Val().Count)
	sh.Env = append(sh.Env, "SPILLWAY_REDIS_WAIT=false")
	sh.Run(0, drain...)
	s.wantDrained(t, "watched")
}

func TestSentinelAddresses(t *testing.T) {
	c, stream, err := redis.ParseAddress(" REDIS+Sentinel://app:p%40ss@a,[::1]:5000, b:26380/my%20shop/2/orders/eu?sentinel-user=u&sentinel-password=x%26y\n")
	require.NoError(t, err)
	require.Equal(t, "orders/eu", stream)
	require.Equal(t, redis.Connection{Server: "a:26379,[::1]:5000,b:26380", Master: "my shop", DB: 2, User: "app", Password: "p@ss", SentinelUser: "u", SentinelPassword: "x&y"}, c)
	for _, address := range []string{"redis+sentinel://a", "redis+sentinel://a,/shop", "redis+sentinel://:mis/typed@a/shop", "redis+sentinel://u:12/typed@a/shop", "redis+sentinel://u:12/x/typed@a/shop",
		"redis+sentinel://a/shop?password=typed", "redis+sentinel://u:12/x?sentinel-user=typed@a/shop#", "redis://a:26379,b:26379", "redis-sentinel://typed@a#shop"} {
		_, _, err := redis.ParseAddress(address)
		require.ErrorContains(t, err, "/MASTER_NAME/0", address)
		require.NotContains(t, err.Error(), "typed")
	}
}
