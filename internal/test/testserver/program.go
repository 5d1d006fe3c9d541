package testserver

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// ProgramServer is a server from [Program].
type ProgramServer struct{ server }

// Program starts a server for this test alone, and waits until it listens on
// addr. The function makes its command, and may keep files in dir.
func Program(t testing.TB, name, addr string, command func(dir string) *exec.Cmd) *ProgramServer {
	t.Helper()
	skipIfShort(t, name)
	dir, err := newScratch("", "program")
	must(t, err)
	s := &ProgramServer{server{
		name: name, addr: addr, dir: dir,
		node: &process{command: func() *exec.Cmd { return command(dir.path) }, log: filepath.Join(dir.path, "server.log"), fatal: syscall.SIGKILL},
		ready: func(ctx context.Context) error {
			conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", addr)
			if err != nil {
				return err
			}
			return conn.Close()
		},
	}}
	t.Cleanup(func() { must(t, s.Close()) })
	s.Start(t)
	return s
}

// Prometheus starts a Prometheus that scrapes an address each second, and returns its URL.
func Prometheus(t testing.TB, scrape string) string {
	t.Helper()
	addr := loopback(FreePort(t))
	Program(t, "Prometheus", addr, func(dir string) *exec.Cmd {
		config := filepath.Join(dir, "prometheus.yml")
		must(t, os.WriteFile(config, fmt.Appendf(nil,
			"scrape_configs: [{job_name: spillway, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]\n", scrape), 0o600))
		return exec.Command("prometheus", "--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", addr)
	})
	return "http://" + addr
}

// Run runs an installed program to its end, and returns all that it printed. The test fails if it does.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	skipIfShort(t, program)
	return mustRun(t, exec.Command(program, args...))
}

var buildSpillway = sync.OnceValues(func() (string, error) {
	dir, err := newScratch("", "binary")
	if err != nil {
		return "", err
	}
	sharedResources.Store(dir, true)
	module, err := run(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	// Go reuses a test's result until a file that the test looked at changes.
	_ = filepath.WalkDir(filepath.Dir(strings.TrimSpace(module)), func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.Name() == ".git" && d.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	_, err = run(exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", dir.path, "github.com/spillway/spillway/cmd/spillway"))
	return filepath.Join(dir.path, "spillway"), err
})

// Spillway returns the path of our own program, which the first call in a test binary builds.
func Spillway(t testing.TB) string {
	t.Helper()
	path, err := buildSpillway()
	must(t, err)
	return path
}
