package testserver

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// childVariable tells a copy of this test binary to act the part of another package's tests.
const childVariable = "TESTSERVER_CHILD"

func child(t *testing.T, env ...string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(withDeadline(t), self, "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = slices.Concat(os.Environ(), env, []string{childVariable + "=1", "TEST_SERVERS=local"})
	return cmd
}

func TestAMissingServerFailsATestUnlessShort(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		Kafka(t)
		return
	}
	noJava := "PATH=" + t.TempDir()
	out, err := child(t, noJava).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "--- FAIL") || !strings.Contains(string(out), "install Java 17") {
		t.Errorf("want a failure that says what to install; got %v\n%s", err, out)
	}
	short := child(t, noJava)
	short.Args = append(short.Args, "-test.short")
	if out, err := short.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- SKIP") {
		t.Errorf("want a skip under -short; got %v\n%s", err, out)
	}
}

func TestServersStayOnLoopbackAndDieWithTheTestBinary(t *testing.T) {
	skipIfShort(t, "Apache Kafka and PostgreSQL")
	if os.Getenv(childVariable) != "" {
		k, p := NewKafka(t, KafkaOptions{}), NewPostgres(t)
		if os.Geteuid() != 0 { // Root in a container may not see another user's sockets.
			expectOnlyLoopback(t, p.node)
		}
		if got := query(t, p.URL, "SHOW listen_addresses"); got != "127.0.0.1" {
			t.Fatalf("PostgreSQL listens on %s", got)
		}
		expectOnlyLoopback(t, k.nodes[0])
		fmt.Printf("running\t%s\t%s\t%s\t%s\n", k.Addr, loopback(p.port), k.dir.path, p.dir.path)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	cmd := child(t)
	_, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, StartChild(cmd))
	var running []string
	for lines := bufio.NewScanner(stdout); running == nil && lines.Scan(); {
		t.Log(lines.Text())
		if rest, ok := strings.CutPrefix(lines.Text(), "running\t"); ok {
			running = strings.Split(rest, "\t")
		}
	}
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	if running == nil {
		t.Fatal("the child did not get its servers running")
	}
	must(t, await(t.Context(), "the servers and their data to go", nil, func(context.Context) error {
		for _, socket := range listeners(t) {
			if slices.Contains(running[:2], socket) {
				return fmt.Errorf("%s still listens", socket)
			}
		}
		for _, dir := range running[2:] {
			if _, err := os.Stat(dir); err == nil {
				return fmt.Errorf("%s is still there", dir)
			}
		}
		return nil
	}))
}

func expectOnlyLoopback(t *testing.T, n node) {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.(*process).cmd.Process.Pid))
	must(t, err)
	all := listeners(t)
	var own []string
	for _, file := range files {
		if link, err := os.Readlink(file); err == nil && all[link] != "" {
			own = append(own, all[link])
		}
	}
	if len(own) == 0 || slices.ContainsFunc(own, func(addr string) bool { return !strings.HasPrefix(addr, "127.0.0.1:") }) {
		t.Fatalf("a server listens on %q", own)
	}
}

// listeners returns the addresses of listening TCP sockets, by their names in /proc/PID/fd.
func listeners(t *testing.T) map[string]string {
	const listening = "0A"
	v4, err := os.ReadFile("/proc/net/tcp")
	must(t, err)
	v6, _ := os.ReadFile("/proc/net/tcp6") // Absent without IPv6.
	found := map[string]string{}
	for line := range strings.Lines(string(v4) + string(v6)) {
		if field := strings.Fields(line); field[3] == listening {
			addr, port := field[1], 0
			if _, err := fmt.Sscanf(addr, "0100007F:%X", &port); err == nil {
				addr = loopback(port)
			}
			found["socket:["+field[9]+"]"] = addr
		}
	}
	return found
}
