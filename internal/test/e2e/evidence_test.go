//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/lag"
)

// stagedJVM is a running testdata/jvm/Scene.java.
type stagedJVM struct {
	*shell
	cmd *exec.Cmd
	log output
}

func stageJVM(t *testing.T, classpath string, args ...string) *stagedJVM {
	j := &stagedJVM{shell: newShell(t)}
	j.env = append(j.env, "PATH="+os.Getenv("PATH"))
	j.cmd = exec.Command("java", append([]string{"-Xmx64m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath, "shop.Scene"}, args...)...)
	j.cmd.Stdout, j.cmd.Stderr = &j.log, &j.log
	input, err := j.cmd.StdinPipe()
	must(t, err)
	must(t, j.cmd.Start())
	t.Cleanup(func() {
		input.Close()
		_ = j.cmd.Wait() // The scene has already said if it failed.
	})
	eventually(t, "the scene", func() bool {
		log := j.log.String()
		if strings.Contains(log, "failed\n") {
			t.Fatal(log)
		}
		return strings.Contains(log, "ready\n")
	})
	return j
}

func (j *stagedJVM) pid() string { return strconv.Itoa(j.cmd.Process.Pid) }

// quitTwice returns a file with the JVM's log after two kill -3.
func (j *stagedJVM) quitTwice() string {
	for n := 1; n <= 2; n++ {
		must(j.t, j.cmd.Process.Signal(syscall.SIGQUIT))
		eventually(j.t, "the dump", func() bool { return strings.Count(j.log.String(), "JNI global ref") >= n })
		time.Sleep(50 * time.Millisecond) // A dump's clock counts hundredths of a second.
	}
	return j.saved("application.log", j.log.String())
}

func (s *shell) saved(name, content string) string {
	path := filepath.Join(s.dir, name)
	must(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// wantLeadingCause runs diagnose, and checks the finding that comes first.
func (s *shell) wantLeadingCause(args []string, cause string, evidence ...string) *process {
	s.t.Helper()
	p := s.run(0, append([]string{"diagnose", "--json"}, args...)...)
	var result struct{ Findings []lag.Finding }
	if p.decode(&result); len(result.Findings) == 0 || result.Findings[0].Cause != cause {
		s.t.Fatalf("want %s first: %s", cause, p)
	}
	s.t.Log(result.Findings[0].Evidence)
	wantText(s.t, result.Findings[0].Evidence, evidence...)
	return p
}

func TestCausesInARealJVM(t *testing.T) {
	t.Parallel()
	k, classes := testserver.Kafka(t), t.TempDir()
	classpath := strings.Join([]string{classes, k.Classpath(t), testserver.Jars(t, "jdbc", "org.postgresql:postgresql:42.7.15")}, ":")
	if out, err := exec.Command("javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classpath, "-d", classes, "testdata/jvm/Scene.java").CombinedOutput(); err != nil {
		t.Fatalf("javac: %v\n%s", err, out)
	}
	topic := k.Topic(t, 1, nil)
	must(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("order")}).FirstErr())
	const holder = `is held by "cache-refresh", which is waiting for an HTTP call at shop.Scene.reserve(`
	for _, c := range []struct {
		scene, how, cause string
		evidence          []string
	}{
		{"idle", "pid", "threads_idle", []string{"2 of 2 consumer threads", "in poll", "shop.OrderConsumer.loop("}},
		{"sleep", "jstack", "threads_sleeping", []string{"2 of 2 consumer threads", "asleep at shop.Scene.backOff("}},
		{"monitor", "quit", "threads_locked", []string{"at shop.Scene.count(", holder, "Never moved"}},
		{"reentrant", "jstack", "threads_locked", []string{"at shop.Scene.book(", holder}},
		{"database", "quit", "threads_blocked_io", []string{"2 of 2 consumer threads", "the database at shop.Scene.save(", "Never moved"}},
		{"http", "quit", "threads_blocked_io", []string{"an HTTP call at shop.Scene.reserve("}},
		{"busy", "quit", "threads_busy", []string{"1 of 2 consumer threads", "computing at shop.Scene.hash("}},
		{"deadlock", "quit", "deadlock", []string{"stops 2 consumer threads", "shop.Scene.transfer("}},
		{"gc", "pid", "gc_pressure", []string{"of at most 64 MiB"}},
	} {
		t.Run(c.scene, func(t *testing.T) {
			j := stageJVM(t, classpath, c.scene, k.Addr, topic)
			switch c.how {
			case "quit":
				j.wantLeadingCause([]string{"--threads", j.quitTwice()}, c.cause, c.evidence...)
			case "jstack":
				dump, err := exec.Command("jstack", "-l", j.pid()).Output()
				must(t, err)
				j.wantLeadingCause([]string{"--threads", j.saved("threads.txt", string(dump))}, c.cause, c.evidence...)
			}
			if c.how == "pid" || *full {
				wantText(t, j.wantLeadingCause([]string{"--pid", j.pid()}, c.cause, c.evidence...).text(), "The heap holds", "GC took")
			}
		})
	}
}

func TestPidLeavesOtherProgramsAlone(t *testing.T) {
	t.Parallel()
	s, other := newShell(t), exec.Command("sleep", "600")
	s.env = append(s.env, "PATH="+os.Getenv("PATH"))
	must(t, other.Start())
	t.Cleanup(func() { _ = other.Process.Kill() }) // It has ended unless the test failed.
	wantText(t, s.run(1, "diagnose", "--pid", strconv.Itoa(other.Process.Pid)).text(), "is not a running JVM")
	must(t, other.Process.Signal(syscall.SIGTERM))
	if err := other.Wait(); other.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
		t.Errorf("something else ended the program: %v", err)
	}
}

func TestProbeAndSettingsTogether(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(30 * time.Millisecond) }))
	defer server.Close()
	s := newShell(t)
	config := s.saved("consumer.properties", "max.poll.records=5000\r\nmax.poll.interval.ms=60000\r\nssl.key.password=hunter2\r\n")
	address := fmt.Sprintf("http://ann:hunter2@%s/hunter2?token=hunter2", server.Listener.Addr())
	p := s.wantLeadingCause([]string{"--probe", address, "--consumer-config", config}, "consumer_config", "leave 12ms for each record", "outlasts")
	if strings.Contains(p.text(), "hunter2") {
		t.Errorf("a secret is shown: %s", p)
	}
}

// The messages that --log looks for are the Java client's own.
func TestLogOfARealConsumer(t *testing.T) {
	t.Parallel()
	k, s := testserver.Kafka(t), newShell(t)
	topic := k.Topic(t, 1, nil)
	must(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("order")}).FirstErr())
	var log output
	java := exec.Command("java", "-Xmx64m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", k.Classpath(t), "testdata/jvm/Dawdler.java", k.Addr, topic)
	java.Stdout, java.Stderr = &log, &log
	if err := java.Run(); err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	p := s.wantLeadingCause([]string{"--log", s.saved("consumer.log", log.String())}, "poll_timeouts", "1 poll time-out")
	wantText(t, p.text(), "1 exception, 1 poll time-out, 1 rebalance", "CommitFailedException (1)")
}
