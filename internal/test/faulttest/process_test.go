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
	"strings"
	"syscall"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

// process is a run of spillway.
type process struct {
	// run gets its Ended and Exit before ended is closed, and the rest from [world.wait].
	run Run
	cmd *exec.Cmd
	// gate lets it go on from its step when it is closed.
	gate io.Closer
	// files begins the names of its output, and of the marks that its stop and start commands leave.
	files string
	ended chan struct{}
	// exposed means that it was running when a fault began.
	exposed bool
	// frozen is when it was stopped, and thawed when it went on.
	frozen, thawed time.Time
}

// gate is where a process waits: the pass-th time that it comes to a step. The zero gate is nowhere.
type gate struct {
	step string
	pass int
}

// start runs a command on the spill.
func (w *world) start(command Command, at gate) *process {
	w.t.Helper()
	number := len(w.processes) + 1
	p := &process{run: Run{Process: number, Command: command, Backlog: w.backlog()}, files: filepath.Join(w.dir, fmt.Sprint(number)), ended: make(chan struct{})}
	p.cmd = w.command(w.arguments(command, number)...)
	p.cmd.Env = append(p.cmd.Env, "FAULT_GATE="+at.step, fmt.Sprint("FAULT_PASS=", at.pass), "FAULT_MUTANT="+w.mutant)
	for suffix, stream := range map[string]*io.Writer{".out": &p.cmd.Stdout, ".log": &p.cmd.Stderr} {
		file, err := os.Create(p.files + suffix)
		must(w.t, err)
		defer file.Close()
		*stream = file
	}
	// A frozen process gets SIGHUP if its group is an orphan, as that of a test run in the background may be.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var err error
	p.gate, err = p.cmd.StdinPipe()
	must(w.t, err)
	p.run.Began = time.Now()
	must(w.t, testserver.StartChild(p.cmd))
	go func() {
		_ = p.cmd.Wait() // ProcessState tells how it ended.
		p.run.Ended, p.run.Exit = time.Now(), p.cmd.ProcessState.ExitCode()
		close(p.ended)
	}()
	w.processes = append(w.processes, p)
	w.t.Cleanup(func() { p.kill() })
	return p
}

func (w *world) arguments(command Command, number int) []string {
	drain := slices.Concat(w.broker.flags, w.layout.flags, []string{"--write-batch", fmt.Sprint(batch)})
	priorities := [][]string{
		{"--first", "none", "--tenant", "none", "--fresh-first=false"},
		{"--first", "offset % 7 == 0", "--tenant", "offset % 3", "--fresh-first"},
	}[number%2]
	if command == Recover {
		return slices.Concat([]string{"recover"}, drain, priorities, w.incident.flags)
	}
	replay := append([]string{
		"--to", fmt.Sprint(w.targetURL, "/", number), "--workers", fmt.Sprint(workers),
		"--backoff", "50ms", "--breaker-wait", "100ms", "--slow-call", "2m", "--timeout", "3m", "--batch", "20",
	}, priorities...)
	marks := []string{"--stop-command", fmt.Sprintf("echo >> %d.stop", number), "--start-command", fmt.Sprintf("echo >> %d.start", number)}
	return slices.Concat(strings.Fields(string(command)), map[Command][]string{
		Drain: drain, Replay: replay, Canary: slices.Concat([]string{"100"}, replay), Undo: {"--yes", "--force"},
		Relay: slices.Concat(drain, replay, []string{"--keep", "0s"}), HandBack: slices.Concat(drain, replay, marks),
	}[command])
}

func (w *world) command(args ...string) *exec.Cmd {
	cmd := exec.Command(w.binary, append(args, "--store", w.store.address, "--spill", "faults")...)
	cmd.Dir, cmd.Env = w.dir, slices.Concat([]string{"HOME=" + w.dir, "TMPDIR=" + w.dir}, w.broker.env, w.layout.env)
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

// delivers reports whether the process calls the target.
func (p *process) delivers() bool { return p.run.Command != Drain && p.run.Command != Undo }

// read returns one of the process's files, or nothing if it has not been made.
func (p *process) read(suffix string) []byte {
	content, _ := os.ReadFile(p.files + suffix)
	return content
}

func (p *process) atGate() bool { return bytes.Contains(p.read(".log"), []byte("waiting at the gate")) }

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

// stop sends SIGSTOP. Where /proc tells, it returns only when every thread stands still.
func (p *process) stop() bool {
	moves := func(path string) bool {
		stat, err := os.ReadFile(path)
		return err == nil && !bytes.Contains(stat, []byte(") T "))
	}
	for p.signal(syscall.SIGSTOP) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.cmd.Process.Pid)) // The pattern is well formed.
		if !slices.ContainsFunc(threads, moves) {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}

func (p *process) String() string {
	log := p.read(".log")
	return fmt.Sprintf("%s %d:\n%s%s", p.run.Command, p.run.Process, log[max(0, len(log)-3000):], p.read(".out"))
}

// wait fails the test unless the process ends with one of these exit codes, was killed, or could not start.
// It completes the process's Run, and reports whether the exit code is 0.
func (w *world) wait(p *process, codes ...int) (succeeded bool) {
	w.t.Helper()
	w.until(fmt.Sprintf("%s %d to end", p.run.Command, p.run.Process), func() bool { return !p.running() })
	if p.run.Seen.IsZero() {
		if p.run.Command.MovesGroup() {
			p.run.Group = w.broker.offsets()
		}
		p.run.Seen, p.run.Output, p.run.Starts = time.Now(), string(p.read(".out")), len(p.read(".start"))
		if mark, err := os.Stat(p.files + ".start"); err == nil {
			p.run.Started = mark.ModTime().Add(20 * time.Millisecond) // A file's time is that of the kernel's last tick.
		}
	}
	if p.killed() || slices.Contains(codes, p.run.Exit) {
		return p.run.Exit == 0
	}
	if !w.couldNotStart(p) {
		w.t.Fatalf("%s, want one of %v, from %s", p.cmd.ProcessState, codes, p)
	}
	w.t.Log("could not start during a fault:", p)
	return false
}

// couldNotStart reports whether the process ended at once for a server that was away, as it may before it has begun to work.
// An undo asks the broker only after it has joined.
func (w *world) couldNotStart(p *process) bool {
	away := p.exposed || slices.ContainsFunc(w.outages(), func(f Fault) bool { return f.during(p.run) }) ||
		w.kafka != nil && bytes.Contains(p.read(".log"), []byte("the broker is unavailable")) // Under load, Kafka fences live brokers too.
	return p.run.Exit == 1 && away && (p.run.Command == Undo || w.workers(p, "") == 0)
}

// complete runs a command, and again for as long as it cannot start.
func (w *world) complete(command Command) {
	w.t.Helper()
	w.until("a "+string(command)+" that succeeds", func() bool {
		if w.wait(w.start(command, gate{}), 0) {
			return true
		}
		time.Sleep(time.Second)
		return false
	})
}
