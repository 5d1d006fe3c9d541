package testserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// ProgramServer is a server from [Program].
type ProgramServer struct {
	name, addr string
	process    *process
}

// Program starts a server for this test alone, and waits until it listens on
// addr. The function makes its command, and may keep files in dir.
func Program(t testing.TB, name, addr string, command func(dir string) *exec.Cmd) *ProgramServer {
	t.Helper()
	skipIfShort(t, name)
	dir, err := newScratch("", "program")
	must(t, err)
	p := &process{command: func() *exec.Cmd { return command(dir.path) }, log: filepath.Join(dir.path, "server.log"), fatal: syscall.SIGKILL}
	t.Cleanup(func() {
		must(t, p.kill())
		must(t, dir.remove())
	})
	s := &ProgramServer{name, addr, p}
	s.Start(t)
	return s
}

// Kill ends the server as kill -9 does.
func (s *ProgramServer) Kill(t testing.TB) {
	t.Helper()
	must(t, s.process.kill())
}

// Start starts a killed server again, in the same folder, and waits until it listens.
func (s *ProgramServer) Start(t testing.TB) {
	t.Helper()
	if err := s.process.start(t.Context()); err != nil {
		t.Fatalf("%v. Install %s with: make setup", err, s.name)
	}
	must(t, await(t.Context(), s.name, []node{s.process}, func(ctx context.Context) error {
		conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", s.addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}))
}

// Prometheus starts a Prometheus that scrapes an address each second, and returns its URL.
func Prometheus(t testing.TB, scrape string) string {
	t.Helper()
	addr := fmt.Sprint("127.0.0.1:", FreePort(t))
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
	out, err := run(exec.Command(program, args...))
	must(t, err)
	return out
}
