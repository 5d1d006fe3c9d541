package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

// process is a contender that runs.
type process struct {
	cmd          *exec.Cmd
	log          string
	began, ended time.Time
	exited       chan struct{}
	watched      chan struct{}
	peak         int64
}

// start runs a program with its output in a log, and without this user's settings for Spillway.
func (b *bench) start(ctx context.Context, env []string, program string, args ...string) (*process, error) {
	return b.startLogged(ctx, "last.log", env, program, args...)
}

func (b *bench) startLogged(ctx context.Context, logName string, env []string, program string, args ...string) (*process, error) {
	p := &process{cmd: exec.CommandContext(ctx, program, args...), log: b.path(logName), exited: make(chan struct{}), watched: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Env = append(slices.DeleteFunc(os.Environ(), func(s string) bool { return strings.HasPrefix(s, "SPILLWAY_") }), env...)
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.began = b.dir, log, log, time.Now()
	if err := testserver.StartChild(p.cmd); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState tells how it ended.
		p.ended = time.Now()
		close(p.exited)
	}()
	go p.watchMemory()
	return p, nil
}

// watchMemory follows the kernel's high-water mark. The ru_maxrss of a child would be at least the harness's own.
func (p *process) watchMemory() {
	defer close(p.watched)
	for pause := time.Millisecond; ; pause = min(pause+time.Millisecond, 20*time.Millisecond) {
		kilobytes, _ := strconv.ParseInt(strings.TrimSuffix(procField(fmt.Sprint(p.cmd.Process.Pid, "/status"), "VmHWM"), " kB"), 10, 64)
		p.peak = max(p.peak, kilobytes<<10)
		select {
		case <-p.exited:
			return
		case <-time.After(pause):
		}
	}
}

// wait returns the figures of the process's whole life, and an error unless it succeeded.
func (p *process) wait() (sample, error) {
	<-p.watched
	state := p.cmd.ProcessState
	s := sample{Seconds: p.ended.Sub(p.began).Seconds(), CPU: (state.UserTime() + state.SystemTime()).Seconds(), Peak: p.peak}
	if !state.Success() {
		return s, p.failure("ended with " + state.String())
	}
	return s, nil
}

// stop ends a process that would go on, and returns its figures.
func (p *process) stop(signal os.Signal) sample {
	_ = p.cmd.Process.Signal(signal) // It may have ended already.
	s, _ := p.wait()                 // The signal is no failure.
	return s
}

func (p *process) failure(what string) error {
	log, _ := os.ReadFile(p.log) // The failure matters more than its log.
	return fmt.Errorf("%s %s\n%s", filepath.Base(p.cmd.Path), what, log[max(0, len(log)-3000):])
}

// stall is how long a contender may go without progress.
const stall = 3 * time.Minute

// follow polls a count until it reaches n. It returns the figures from the first record on, and leaves the process running.
func (p *process) follow(n int64, every time.Duration, count func() (int64, error)) (s sample, err error) {
	var progress []point
	var cpu float64
	for last := (point{time.Now(), 0}); last.records < n; {
		gone := false
		select {
		case <-p.exited:
			gone = true
		case <-time.After(every):
		}
		records, err := count()
		switch {
		case err != nil:
			return s, err
		case records > last.records:
			last = point{time.Now(), records}
			if progress == nil {
				cpu = cpuSeconds(p.cmd.Process.Pid)
			}
			progress = append(progress, last)
		case gone:
			return s, p.failure(fmt.Sprintf("ended at %d of %d records", records, n))
		case time.Since(last.at) > stall:
			return s, p.failure(fmt.Sprintf("stands still at %d of %d records", records, n))
		}
	}
	s = sampleOf(progress, p.began)
	if now := cpuSeconds(p.cmd.Process.Pid); now > 0 {
		s.CPU = now - cpu
	} else {
		whole, _ := p.wait() // The caller judges its end.
		s.CPU = whole.CPU - cpu
	}
	return s, nil
}

// cpuSeconds returns what a live process has used so far, or 0.
func cpuSeconds(pid int) float64 {
	stat, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/stat"))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 13 {
		return 0
	}
	return float64(leadingNumber([]byte(fields[11]))+leadingNumber([]byte(fields[12]))) / 100 // Linux counts in hundredths here.
}

// procField returns the value of a "name: value" line of a file in /proc, or "".
func procField(file, name string) string {
	lines, _ := os.ReadFile("/proc/" + file)
	for line := range strings.Lines(string(lines)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
