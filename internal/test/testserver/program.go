package testserver

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/lockedfile"
	"github.com/samber/lo"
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
	module, err := run(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	root := filepath.Dir(strings.TrimSpace(module))
	// Go reuses a test's result until a file that the test looked at changes.
	_ = filepath.WalkDir(root, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && (d.Name() == ".git" || d.Name() == "bin") {
			return fs.SkipDir
		}
		return nil
	})
	// Go does not link a program that is up to date, so the test binaries share one.
	built := filepath.Join(root, "bin", ".test")
	if err := os.MkdirAll(built, 0o755); err != nil {
		return "", err
	}
	unlock, err := lockedfile.MutexAt(filepath.Join(built, "lock")).Lock()
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := run(GoBuild(root, "-o", built, "./cmd/spillway")); err != nil {
		return "", err
	}
	// Each has a link of its own to it, which a later build leaves as it is.
	dir, err := newScratch(built, "binary")
	if err != nil {
		return "", err
	}
	sharedResources.Store(dir, true)
	name := lo.Ternary(runtime.GOOS == "windows", "spillway.exe", "spillway")
	return filepath.Join(dir.path, name), os.Link(filepath.Join(built, name), filepath.Join(dir.path, name))
})

// GoBuild returns a go build in a folder, with more arguments. It spends memory to end sooner, and leaves out what only a debugger needs.
func GoBuild(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", append([]string{"-C", dir, "build", "-buildvcs=false", "-ldflags=-s -w"}, args...)...)
	cmd.Env = append(os.Environ(), "GOGC=400")
	return cmd
}

// Spillway returns the path of our own program, which the first call in a test binary brings up to date.
func Spillway(t testing.TB) string {
	t.Helper()
	path, err := buildSpillway()
	must(t, err)
	return path
}
