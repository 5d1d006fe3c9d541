package evidence

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// stack writes a thread as Java 8 does. A line that begins with a dash is about a lock.
func stack(name, state string, lines ...string) string {
	s := fmt.Sprintf("%q #7 prio=5 os_prio=0 tid=0x7f nid=0x1a runnable [0x0]\n   java.lang.Thread.State: %s\n", name, state)
	for _, line := range lines {
		if line[0] != '-' {
			line = "at " + line + "(A.java:1)"
		}
		s += "\t" + line + "\n"
	}
	return s + "\n"
}

func arthas(name, state, frame string) string {
	return fmt.Sprintf("%q Id=7 cpuUsage=0.0%% deltaTime=0ms time=5ms %s\n    at %s(A.java:1)\n\n", name, state, frame)
}

// withoutState writes a virtual thread as JDK 21 does.
func withoutState(frames ...string) string {
	return `{"threadDump":{"threadContainers":[{"threads":[{"tid":"31","name":"","stack":["` + strings.Join(frames, `(A.java:1)","`) + `(A.java:1)"]}]}]}}`
}

const (
	begin  = "Full thread dump OpenJDK 64-Bit Server VM:\n\n"
	spring = "org.springframework.kafka.KafkaListenerEndpointContainer#0-0-C-1"
	rocket = "ConsumeMessageThread_1"
	park   = "sun.misc.Unsafe.park"
	poll   = "org.apache.kafka.clients.consumer.KafkaConsumer.poll"
)

var (
	idlePool = stack("ConsumeMessageThread_2", "WAITING", park, "java.util.concurrent.ThreadPoolExecutor.getTask")
	inMySQL  = stack(spring, "RUNNABLE", "java.net.SocketInputStream.socketRead0", "com.mysql.cj.NativeSession.execSQL", "com.sun.proxy.$Proxy9.save",
		"shop.Stock$$EnhancerBySpringCGLIB$$1.save", "shop.Listener.on")
	idleMany = idlePool + strings.Replace(idlePool, "_2", "_3", 1) + strings.Replace(idlePool, "_2", "_4", 1)
)

// dumps maps a dump to the start of its first finding.
var dumps = map[string]string{
	arthas(rocket, `BLOCKED on shop.X@1f owned by "other" Id=8`, "shop.A.a"):                                                                                  `threads_locked: 1 of 1 consumer thread: waiting for a lock at shop.A.a(A.java:1). The lock, a shop.X, is held by "other", whose stack`,
	arthas(rocket, `BLOCKED on shop.X@1f owned by "other" Id=8`, "shop.A.a") + arthas("other", `BLOCKED on shop.Y@2f owned by "`+rocket+`" Id=7`, "shop.B.b"): "deadlock: 2 threads",
	arthas(rocket, "WAITING on shop.BigLock@1f", "java.lang.Object.wait") + "\"C1 CompilerThread0\" [Internal] cpuUsage=1.0%\n":                               "threads_locked: 1 of 1 consumer thread: waiting for another thread",
	withoutState("java.base/java.lang.VirtualThread.park", "java.base/java.util.concurrent.locks.ReentrantLock.lock", "shop.OrderConsumer.on"):                "threads_locked: 1 of 1 consumer thread: waiting for a lock",
	withoutState("java.base/java.lang.VirtualThread.park", "org.postgresql.core.PGStream.receive", "shop.OrderConsumer.on"):                                   "threads_blocked_io: 1 of 1 consumer thread: waiting for the database",
	`{"log":"\"ConsumeMessageThread_1\" Id=7 TIMED_WAITING\n"}` + "\n" + `{"log":"\u0009at java.lang.Thread.sleep(Native Method)\n"}`:                         "threads_sleeping: 1 of 1",
	fmt.Sprintf(`app  | {"message":%q}`, begin+inMySQL):                                                                                                       "threads_blocked_io: 1 of 1",
	withoutState("shop.OrderConsumer.on"): "threads_busy: 1 of 1 consumer thread: computing or blocked on a monitor",
	"#31 \"\" virtual\n      java.base/java.lang.Thread.sleep(Thread.java:1)\n      shop.OrderConsumer.on(A.java:1)\n":                  "threads_sleeping: 1 of 1 consumer thread",
	`[{"threadName":"` + rocket + `","threadState":"RUNNABLE","stackTrace":[{"className":"shop.A","methodName":"a","fileName":null}]}]`: "threads_busy: 1 of 1 consumer thread: computing at shop.A.a(Unknown Source)",
	inMySQL:  "threads_blocked_io: 1 of 1 consumer thread: waiting for the database at shop.Listener.on(A.java:1).",
	idlePool: "threads_idle: 1 of 1",
	strings.ReplaceAll("\n"+inMySQL, "\n", "\r\napp-1  | 2026-12-25T03:00:00Z "):               "threads_blocked_io: 1 of 1 consumer thread: waiting for the database",
	strings.ReplaceAll(inMySQL, "at java.net", "at java.base@21/java.net"):                     "threads_blocked_io: 1 of 1 consumer thread: waiting for the database",
	strings.ReplaceAll(inMySQL, "at shop", "at app//shop"):                                     "threads_blocked_io: 1 of 1 consumer thread: waiting for the database at shop.Listener.on",
	idlePool + "JNI global refs: 5\njava.io.IOException\n\tat shop.Other.call(Other.java:9)\n": "threads_idle: 1 of 1 consumer thread: waiting for work at sun.misc",
	begin + idleMany + inMySQL:                "threads_idle: 3 of 4",
	strings.Repeat(begin+idleMany+inMySQL, 2): "threads_blocked_io: 1 of 4 consumer threads (25% of the sightings in 2 dumps)",
	stack(rocket, "TIMED_WAITING", park, "com.zaxxer.hikari.pool.HikariPool.getConnection", "shop.Dao.save"):     "threads_blocked_io: 1 of 1 consumer thread: waiting for a connection from the database pool",
	stack(rocket, "WAITING", park, "jdk.internal.net.http.HttpClientImpl.send", "shop.Stock.ask"):                "threads_blocked_io: 1 of 1 consumer thread: waiting for an HTTP call",
	stack(rocket, "RUNNABLE", "com.mysql.cj.Rows.decode", "shop.Dao.load"):                                       "threads_busy",
	stack("w", "RUNNABLE", "java.net.SocketInputStream.read", "shop.Decoder.deserialize", poll, "shop.Main.run"): "threads_blocked_io: 1 of 1 consumer thread: waiting on a socket at shop.Decoder",
	stack("main", "TIMED_WAITING", "java.lang.Thread.sleep", "shop.Main.main"):                                   "threads_sleeping: 1 of 1 application thread",
	stack("a", "RUNNABLE", poll, "shop.W.run") + stack("b", "RUNNABLE", "shop.W.work", "shop.W.run"):             "threads_busy: 1 of 2 consumer threads",
	stack("kafka-coordinator-heartbeat-thread", "WAITING", "org.apache.kafka.clients.Heartbeat.run") + idlePool:  "threads_idle: 1 of 1",
	stack(rocket, "BLOCKED", "shop.A.a", "- waiting to lock <0x1> (a shop.Cache)") +
		stack("waiter", "WAITING", "java.lang.Object.wait", "- waiting on <0x1> (a shop.Cache)", "shop.B.b", "- locked <0x1> (a shop.Cache)") +
		stack("OkHttp https://x/?token=hunter2", "RUNNABLE", "shop.C.c", "- locked <0x1> (a shop.Cache)"): `threads_locked: 1 of 1 consumer thread: waiting for a lock at shop.A.a(A.java:1). The lock, a shop.Cache, is held by "OkHttp ..."`,
	stack(rocket, "BLOCKED", "shop.A.a", "- waiting to lock <0x1> (a shop.X)", "- locked <0x2> (a shop.Y)") +
		stack("other", "BLOCKED", "shop.B.b", "- waiting to lock <0x2> (a shop.Y)", "- locked <0x1> (a shop.X)"): "deadlock: 2 threads wait for each other's locks, which stops 1 consumer thread",
	stack(rocket, "WAITING", park, "shop.A.a") + stack("other", "WAITING", park, "shop.B.b") +
		"Found one Java-level deadlock:\n\"other\":\n\"" + rocket + "\":\n": "deadlock: 2 threads",
}

func judge(dump string, pattern *regexp.Regexp) ([]lag.Finding, error) {
	parsed, err := ParseDumps(strings.NewReader(dump))
	if err != nil {
		return nil, err
	}
	return Threads(parsed, pattern), nil
}

// all puts findings in one string, the likeliest first.
func all(findings []lag.Finding) (s string) {
	for _, f := range lag.Rank(findings) {
		s += f.Cause + ": " + f.Evidence + " " + f.Next + "\n"
	}
	return s
}

func wantFirst(t *testing.T, input string, findings []lag.Finding, err error, want string) {
	t.Helper()
	if got := all(findings); err != nil || !strings.HasPrefix(got, want) || strings.Contains(got, "hunter2") {
		t.Errorf("%.2000s\n got %s (%v)\nwant %s", input, got, err, want)
	}
}

func wantPrintable(t *testing.T, findings []lag.Finding) {
	t.Helper()
	for line := range strings.SplitSeq(all(findings), "\n") {
		if text.Safe(line) != line {
			t.Errorf("not safe for a terminal: %q", line)
		}
	}
}

func TestThreads(t *testing.T) {
	for dump, want := range dumps {
		findings, err := judge(dump, nil)
		wantFirst(t, dump, findings, err, want)
	}
}

// These are dumps of one program on JDK 25, less the JVM's own threads: by jcmd, Spring Boot 3.5's endpoint, and
// Arthas 4.0's formatter. One consumer wants a monitor and one a ReentrantLock, which a sleeping thread holds.
func TestDumpsOfOtherTools(t *testing.T) {
	const locked = ` waiting for a lock at shop.Shop.count(Shop.java:8). The lock, a java.lang.Object, is held by "cache-refresh", which is asleep at shop.Shop.backOff`
	virtual := []string{"threads_locked: 2 of 3", locked, "threads_sleeping: 1 of 3", `"order-consumer-0"`}
	for name, want := range map[string][]string{
		"jcmd.json": virtual, "jcmd.txt": virtual,
		"actuator.json": {"threads_locked: 2 of 2", locked}, "actuator.txt": {"threads_locked: 2 of 2", locked}, "arthas.txt": {"threads_locked: 2 of 2", locked},
		"arthas-blocking.txt": {`threads_locked: "cache-refresh" holds a lock that blocks 1 other thread, and is asleep`},
	} {
		content, err := os.ReadFile("testdata/" + name)
		require.NoError(t, err)
		dump := "$ take a dump\n" + string(content)
		findings, err := judge(dump, nil)
		require.NoError(t, err)
		wantInOrder(t, name, all(findings), want...)
		if strings.HasPrefix(name, "a") && name != "arthas-blocking.txt" { // Only these name the holder of a ReentrantLock.
			findings, err = judge(dump+dump, regexp.MustCompile("_2"))
			require.NoError(t, err)
			wantInOrder(t, name, all(findings), "threads_locked: 1 of 1", "in 2 dumps", `ReentrantLock$NonfairSync, is held by "cache-refresh"`, "Never moved")
		}
	}
}

func TestDumpsThatCannotBeRead(t *testing.T) {
	for dump, want := range map[string]string{
		`{"threads":[{"threadName":"hunter2","stackTr`:              "JSON is cut",
		`{"threads":[` + strings.Repeat("[", 20_000):                "JSON is cut",
		"Threads Total: 33, NEW: 0\nID NAME GROUP PRIORITY STATE\n": "thread -n -1",
	} {
		_, err := judge(dump, nil)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestPattern(t *testing.T) {
	dump := idlePool + stack("pool-1", "RUNNABLE", "shop.Pricing.quote")
	findings, err := judge(dump, regexp.MustCompile("Pricing"))
	wantFirst(t, dump, findings, err, "threads_busy: 1 of 1")
	findings, err = judge(dump, regexp.MustCompile("nothing"))
	wantFirst(t, dump, findings, err, "threads_unknown: No thread")
}

func TestOneDumpGivenTwiceShowsNothingStuck(t *testing.T) {
	dump := begin + strings.Replace(inMySQL, "tid=", "cpu=1.00ms elapsed=2.00s tid=", 1)
	for second, stuck := range map[string]bool{dump: false, strings.Replace(dump, "2.00s", "7.00s", 1): true} {
		if findings, err := judge(dump+second, nil); err != nil || strings.Contains(all(findings), "Never moved, and used no CPU") != stuck {
			t.Errorf("stuck is %v, but got %s (%v)", stuck, all(findings), err)
		}
	}
}

func FuzzDumps(f *testing.F) {
	for dump := range dumps {
		f.Add(dump)
	}
	f.Fuzz(func(t *testing.T, dump string) {
		findings, err := judge(dump, nil)
		wantPrintable(t, findings)
		if (err == nil) == (len(findings) == 0) {
			t.Errorf("%d findings, and %v", len(findings), err)
		}
	})
}
