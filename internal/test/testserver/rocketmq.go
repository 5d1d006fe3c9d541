package testserver

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

//go:embed java/Rocket.java
var rocketSource string

// The accounts of a [RocketMQServer], which share a secret key. The reader may read topics, and act for no group of an application.
const (
	RocketMQAdmin  = "administrator"
	RocketMQReader = "only-a-reader"
	RocketMQSecret = "hush-hush-hush"
)

const rocketAccounts = `accounts:
  - {accessKey: ` + RocketMQAdmin + `, secretKey: ` + RocketMQSecret + `, admin: true, defaultTopicPerm: PUB|SUB, defaultGroupPerm: PUB|SUB}
  - {accessKey: ` + RocketMQReader + `, secretKey: ` + RocketMQSecret + `, admin: false, defaultTopicPerm: SUB, defaultGroupPerm: DENY, groupPerms: [TOOLS_CONSUMER=SUB]}
`

// Limits and retention are the defaults. Only the time-outs are longer, for a busy machine, and the files smaller.
const rocketBroker = `brokerName=broker-a
bindAddress=127.0.0.1
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
aclEnable=true
brokerFastFailureEnable=false
osPageCacheBusyTimeOutMills=60000
registerBrokerTimeoutMills=60000
messageIndexEnable=false
mappedFileSizeCommitLog=16777216
mappedFileSizeConsumeQueue=200000
pullMessageThreadPoolNums=4
adminBrokerThreadPoolNums=4
consumerManageThreadPoolNums=4
`

// RocketMQServer is a name server and a broker in one process. It needs a login, and takes both TLS and plain connections.
type RocketMQServer struct {
	// Addr is the name server's.
	Addr string
	// CA has signed the servers' certificate.
	CA Certificate

	java jvm
}

// RocketMQ starts a server for this test alone. The broker registers with the name server shortly after.
func RocketMQ(t testing.TB) *RocketMQServer {
	t.Helper()
	skipIfShort(t, "Java and Maven")
	java, err := newJVM(t.Context(), func(ctx context.Context) (string, error) {
		const artifact = "org.apache.rocketmq:rocketmq-%s:5.2.0"
		return FetchJars(ctx, "rocketmq", fmt.Sprintf(artifact, "namesrv"), fmt.Sprintf(artifact, "broker"), fmt.Sprintf(artifact, "tools"))
	})
	must(t, err)
	java, err = java.compile(t.Context(), "Rocket", rocketSource)
	must(t, err)

	names, broker := FreePort(t), FreePort(t)
	for checkFree(broker-2) != nil || broker-2 == names { // The broker listens there too.
		broker = FreePort(t)
	}
	s := &RocketMQServer{Addr: loopback(names), CA: NewCA(t, "RocketMQ"), java: java}
	certificate := s.CA.Issue(t, "broker")
	Program(t, "RocketMQ", loopback(broker), func(dir string) *exec.Cmd {
		WriteFiles(t, dir, map[string]string{
			"names.conf":         fmt.Sprintf("bindAddress=127.0.0.1\nlistenPort=%d\n", names),
			"broker.conf":        fmt.Sprintf("%slistenPort=%d\nnamesrvAddr=%s\n", rocketBroker, broker, s.Addr),
			"conf/plain_acl.yml": rocketAccounts,
			"server.pem":         certificate.PEM(),
			"server.key":         certificate.KeyPEM(t),
			"extra/META-INF/service/org.apache.rocketmq.store.ha.HAService": "Rocket$NoReplication\n",
		})
		return s.command(t, dir, "Rocket", "serve", "names.conf", "broker.conf")
	})
	return s
}

// command runs a class with all its files in dir.
func (s *RocketMQServer) command(t testing.TB, dir, class string, args ...string) *exec.Cmd {
	java := s.java
	WriteFiles(t, dir, map[string]string{"extra/rmq.logback-test.xml": noLogs}) // RocketMQ's own log settings take a second to load.
	java.classpath += string(os.PathListSeparator) + filepath.Join(dir, "extra")
	cmd := java.with("-Xms32m", "-Xmx384m", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
		"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED", "--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
		"-Duser.home="+dir, "-Djava.io.tmpdir="+dir, "-Drocketmq.home.dir="+dir, "-Drocketmq.namesrv.addr="+s.Addr,
		"-Dtls.test.mode.enable=false", "-Dtls.server.certPath=server.pem", "-Dtls.server.keyPath=server.key",
	).command(context.Background(), "warn", class, args...)
	cmd.Dir = dir
	return cmd
}

// Admin runs mqadmin, and returns what it printed.
func (s *RocketMQServer) Admin(t testing.TB, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"conf/tools.yml": "accessKey: " + RocketMQAdmin + "\nsecretKey: " + RocketMQSecret + "\n"})
	return mustRun(t, s.command(t, dir, "org.apache.rocketmq.tools.command.MQAdminStartup", args...))
}

// ProduceCompressed has the Java client send a message in each kind of compression, and returns their IDs.
func (s *RocketMQServer) ProduceCompressed(t testing.TB, topic string) []string {
	t.Helper()
	return linesAfter(mustRun(t, s.command(t, t.TempDir(), "Rocket", "produce", RocketMQAdmin, RocketMQSecret, topic)), "sent ")
}

// Consume starts a push consumer on the Java client, which with hang finishes no
// message. It returns what lists the bodies that it has got, and what kills it.
func (s *RocketMQServer) Consume(t testing.TB, group, topic string, hang bool) (got func() []string, kill func()) {
	t.Helper()
	if hang {
		return s.consume(t, "hang", group, topic)
	}
	return s.consume(t, "consume", group, topic)
}

// Refuse is Consume for a consumer that gives up at once on each message that does not come from Spillway.
// It lists the others, each as its topic, its key and its body.
func (s *RocketMQServer) Refuse(t testing.TB, group, topic string) (got func() []string, kill func()) {
	t.Helper()
	return s.consume(t, "refuse", group, topic)
}

func (s *RocketMQServer) consume(t testing.TB, mode, group, topic string) (got func() []string, kill func()) {
	t.Helper()
	dir := t.TempDir()
	p := &process{log: filepath.Join(dir, "consumer.log"), fatal: syscall.SIGKILL, command: func() *exec.Cmd {
		return s.command(t, dir, "Rocket", mode, RocketMQAdmin, RocketMQSecret, group, topic)
	}}
	must(t, p.start(t.Context()))
	kill = func() { must(t, p.kill()) }
	t.Cleanup(kill)
	return func() []string {
		if err := p.crashed(); err != nil {
			t.Fatalf("testserver: %v\n%s", err, p.logTail())
		}
		out, err := os.ReadFile(p.log)
		must(t, err)
		return linesAfter(string(out), "got ")
	}, kill
}

func linesAfter(out, prefix string) (rests []string) {
	for line := range strings.Lines(out) {
		if rest, ok := strings.CutPrefix(line, prefix); ok && strings.HasSuffix(rest, "\n") {
			rests = append(rests, strings.TrimSpace(rest))
		}
	}
	return rests
}
