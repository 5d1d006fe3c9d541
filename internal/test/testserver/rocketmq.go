package testserver

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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
	const artifact = "org.apache.rocketmq:rocketmq-%s:5.2.0"
	jars := Jars(t, "rocketmq", fmt.Sprintf(artifact, "namesrv"), fmt.Sprintf(artifact, "broker"), fmt.Sprintf(artifact, "tools"))
	java, err := findJVM()
	must(t, err)
	classes, err := compileJava(t.Context(), jars, "Rocket", rocketSource)
	must(t, err)
	java.classpath = classes + string(os.PathListSeparator) + jars

	names, broker := FreePort(t), FreePort(t)
	for checkFree(broker-2) != nil || broker-2 == names { // The broker listens there too.
		broker = FreePort(t)
	}
	s := &RocketMQServer{Addr: loopback(names), CA: NewCA(t, "RocketMQ"), java: java}
	certificate := s.CA.Issue(t, "broker")
	Program(t, "RocketMQ", loopback(broker), func(dir string) *exec.Cmd {
		for name, content := range map[string]string{
			"names.conf":         fmt.Sprintf("bindAddress=127.0.0.1\nlistenPort=%d\n", names),
			"broker.conf":        fmt.Sprintf("%slistenPort=%d\nnamesrvAddr=%s\n", rocketBroker, broker, s.Addr),
			"conf/plain_acl.yml": rocketAccounts,
			"server.pem":         certificate.PEM(),
			"server.key":         certificate.KeyPEM(t),
			"extra/META-INF/service/org.apache.rocketmq.store.ha.HAService": "Rocket$NoReplication\n",
		} {
			must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
		return s.command(dir, "Rocket", "serve", "names.conf", "broker.conf")
	})
	return s
}

// command runs a class with all its files in dir.
func (s *RocketMQServer) command(dir, class string, args ...string) *exec.Cmd {
	java := s.java
	// RocketMQ's own log settings take a second to load. If this fails, they are used.
	_ = os.MkdirAll(filepath.Join(dir, "extra"), 0o700)
	_ = os.WriteFile(filepath.Join(dir, "extra", "rmq.logback-test.xml"), []byte(`<configuration><root level="OFF"/></configuration>`), 0o600)
	java.classpath += string(os.PathListSeparator) + filepath.Join(dir, "extra")
	cmd := java.command(context.Background(), "warn", class, args...)
	cmd.Args = slices.Insert(cmd.Args, slices.Index(cmd.Args, "-cp"), "-Xms32m", "-Xmx384m", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
		"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED", "--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
		"-Duser.home="+dir, "-Djava.io.tmpdir="+dir, "-Drocketmq.home.dir="+dir, "-Drocketmq.namesrv.addr="+s.Addr,
		"-Dtls.test.mode.enable=false", "-Dtls.server.certPath=server.pem", "-Dtls.server.keyPath=server.key")
	cmd.Dir = dir
	return cmd
}

// Admin runs mqadmin, and returns what it printed.
func (s *RocketMQServer) Admin(t testing.TB, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "conf"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "conf", "tools.yml"), []byte("accessKey: "+RocketMQAdmin+"\nsecretKey: "+RocketMQSecret+"\n"), 0o600))
	out, err := run(s.command(dir, "org.apache.rocketmq.tools.command.MQAdminStartup", args...))
	must(t, err)
	return out
}

// ProduceCompressed has the Java client send a message in each kind of compression, and returns their IDs.
func (s *RocketMQServer) ProduceCompressed(t testing.TB, topic string) []string {
	t.Helper()
	out, err := run(s.command(t.TempDir(), "Rocket", "produce", RocketMQAdmin, RocketMQSecret, topic))
	must(t, err)
	return linesAfter(out, "sent ")
}

// Consume starts a push consumer on the Java client, which with hang finishes no
// message. It returns what lists the bodies that it has got, and what kills it.
func (s *RocketMQServer) Consume(t testing.TB, group, topic string, hang bool) (got func() []string, kill func()) {
	t.Helper()
	dir, mode := t.TempDir(), "consume"
	if hang {
		mode = "hang"
	}
	p := &process{log: filepath.Join(dir, "consumer.log"), fatal: syscall.SIGKILL, command: func() *exec.Cmd {
		return s.command(dir, "Rocket", mode, RocketMQAdmin, RocketMQSecret, group, topic)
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
