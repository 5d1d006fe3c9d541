//go:build unix

package faulttest

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

// process is a run of spillway.
type process struct {
	number int
	cmd    *exec.Cmd
	// gate lets a drain go on from its step when it is closed.
	gate  io.Closer
	log   string
	ended chan struct{}
	// exposed means that it was running when a fault began.
	exposed bool
}

// start runs a command on the spill. A drain waits at the step of a claim that gate names, if any.
func (w *world) start(gate string, args ...string) *process {
	w.t.Helper()
	p := &process{number: len(w.processes) + 1, ended: make(chan struct{})}
	p.log = filepath.Join(w.dir, fmt.Sprint(p.number, ".log"))
	log, err := os.Create(p.log)
	must(w.t, err)
	defer log.Close()
	p.cmd = w.command(args...)
	p.cmd.Env = append(p.cmd.Env, "FAULT_GATE="+gate)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	// A frozen process gets SIGHUP if its group is an orphan, as that of a test run in the background may be.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.gate, err = p.cmd.StdinPipe()
	must(w.t, err)
	must(w.t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // ProcessState tells how it ended.
		close(p.ended)
	}()
	w.processes = append(w.processes, p)
	w.t.Cleanup(func() { p.kill() })
	return p
}

func (w *world) command(args ...string) *exec.Cmd {
	cmd := exec.Command(w.binary, append(args, "--store", w.store.address, "--spill", w.group)...)
	cmd.Dir, cmd.Env = w.dir, []string{"HOME=" + w.dir, "TMPDIR=" + w.dir}
	return cmd
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) output() []byte {
	out, _ := os.ReadFile(p.log) // It was made before the process started.
	return out
}

func (p *process) atGate() bool { return bytes.Contains(p.output(), []byte("waiting at the gate")) }

// signal reports whether the process was there to get it.
func (p *process) signal(s syscall.Signal) bool { return p.cmd.Process.Signal(s) == nil }

// kill reports whether that is what ended the process.
func (p *process) kill() bool {
	p.signal(syscall.SIGKILL)
	<-p.ended
	return p.killed()
}

func (p *process) killed() bool {
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}

func (p *process) String() string {
	out := p.output()
	return fmt.Sprintf("%s %d:\n%s", p.cmd.Args[1], p.number, out[max(0, len(out)-3000):])
}

// wait fails the test unless the process ends with one of these exit codes, or was killed.
func (w *world) wait(p *process, codes ...int) {
	w.t.Helper()
	w.until(fmt.Sprintf("%s %d to end", p.cmd.Args[1], p.number), func() bool { return !p.running() })
	// A server that cannot be reached at the start is an error at once. The process is simply run again.
	if p.cmd.ProcessState.ExitCode() == 1 && p.exposed && w.workers(p, "") == 0 {
		w.t.Log("could not start during a fault:", p)
		return
	}
	if !p.killed() && !slices.Contains(codes, p.cmd.ProcessState.ExitCode()) {
		w.t.Fatalf("%s, want one of %v, from %s", p.cmd.ProcessState, codes, p)
	}
}
