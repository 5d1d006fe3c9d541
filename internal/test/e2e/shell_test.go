//go:build unix

package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/internal/text"
)

// memoryLimit is what no command may exceed, whatever the backlog.
const memoryLimit = 256_000_000

// shell runs spillway in an empty folder, with none of the developer's settings.
type shell struct {
	t   *testing.T
	dir string
	env []string
	// program, if set, runs in the place of this checkout's binary.
	program string
	// limit, if set, replaces the patience that a command is given.
	limit time.Duration
}

func newShell(t *testing.T) *shell {
	dir := t.TempDir()
	return &shell{t: t, dir: dir, env: []string{"HOME=" + dir, "TMPDIR=" + dir}}
}

// process is a run of spillway. Its exit, time and memory are set once it has ended.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}

	// exit is minus the signal's number if a signal killed it.
	exit    int
	took    time.Duration
	peakRSS int64
}

// output can be read while a process writes it.
type output struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.String()
}

// run runs a command, and fails the test unless it ends with this exit code.
func (s *shell) run(exit int, args ...string) *process {
	s.t.Helper()
	return s.start(args...).wait(exit)
}

// start starts a command, which is killed when the test or its patience ends.
func (s *shell) start(args ...string) *process {
	s.t.Helper()
	program := cmp.Or(s.program, testserver.Spillway(s.t))
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(s.limit, patience()))
	p := &process{t: s.t, cmd: exec.CommandContext(ctx, program, args...), ended: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = s.dir, s.env, &p.stdout, &p.stderr
	p.cmd.WaitDelay = 10 * time.Second
	if err := p.cmd.Start(); err != nil {
		cancel()
		s.t.Fatal(err)
	}
	go p.watch()
	s.t.Cleanup(func() {
		cancel()
		<-p.ended
	})
	return p
}

func (p *process) watch() {
	defer close(p.ended)
	start, exited := time.Now(), make(chan struct{})
	go func() {
		_ = p.cmd.Wait() // ProcessState tells how it ended.
		close(exited)
	}()
	for running := true; running; {
		select {
		case <-exited:
			running = false
		case <-time.After(20 * time.Millisecond):
			// On Linux a child's rusage starts at its parent's peak, so ask the child while it lives.
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			var kib int64
			if _, err := fmt.Sscan(peak, &kib); err == nil {
				p.peakRSS = kib << 10
			}
		}
	}
	state := p.cmd.ProcessState
	p.took, p.exit = time.Since(start), state.ExitCode()
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		p.exit = -int(status.Signal())
	}
	if runtime.GOOS == "darwin" {
		p.peakRSS = state.SysUsage().(*syscall.Rusage).Maxrss
	}
}

func (p *process) String() string {
	return fmt.Sprintf("spillway %s\n--- stdout\n%s--- stderr\n%s", strings.Join(p.cmd.Args[1:], " "), &p.stdout, &p.stderr)
}

// text returns all that the process has written.
func (p *process) text() string { return p.stdout.String() + p.stderr.String() }

func (p *process) signal(s syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatalf("send %v: %v: %s", s, err, p)
	}
}

// until waits for something that must happen while the process runs.
func (p *process) until(what string, done func() bool) {
	p.t.Helper()
	eventually(p.t, what, func() bool {
		select {
		case <-p.ended:
			p.t.Fatalf("exit %d while waiting for %s: %s", p.exit, what, p)
		default:
		}
		return done()
	})
}

// wait fails the test unless the process ends with this exit code.
func (p *process) wait(exit int) *process {
	p.t.Helper()
	if <-p.ended; p.exit != exit {
		p.t.Fatalf("exit %d, want %d: %s", p.exit, exit, p)
	}
	return p
}

// decode fails the test unless standard output is exactly one JSON document.
func (p *process) decode(v any) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), v); err != nil {
		p.t.Fatalf("standard output is not one JSON document: %v: %s", err, p)
	}
}

// measure logs the time and memory of a process that has ended, and holds it to the limit.
func (p *process) measure() *process {
	p.t.Helper()
	p.t.Logf("%s: %.1f s, peak RSS %s", p.cmd.Args[1], p.took.Seconds(), text.Bytes(p.peakRSS))
	if p.peakRSS == 0 || p.peakRSS >= memoryLimit {
		p.t.Errorf("peak RSS is %s, want above 0 and under %s", text.Bytes(p.peakRSS), text.Bytes(memoryLimit))
	}
	return p
}

// wantEmpty fails if a command has left a file in the shell's folder.
func (s *shell) wantEmpty() {
	s.t.Helper()
	if left, err := os.ReadDir(s.dir); err != nil || len(left) > 0 {
		s.t.Errorf("left behind: %v (%v)", left, err)
	}
}
