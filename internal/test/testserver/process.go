package testserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

// process is a node that runs as a child of this program.
type process struct {
	command func() *exec.Cmd
	// log gets the output that command has not sent elsewhere.
	log string
	// fatal ends the server at once. It is also what the server gets when
	// this program dies.
	fatal syscall.Signal

	mu     sync.Mutex
	cmd    *exec.Cmd // nil before start and after kill
	exited chan struct{}
}

func (p *process) start(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cmd != nil {
		return nil
	}
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := p.command()
	cmd.Stdout, cmd.Stderr = cmp.Or(cmd.Stdout, io.Writer(log)), log
	if err := startChild(cmd, p.fatal); err != nil {
		return fmt.Errorf("start %s: %w; install it with: make setup", cmd.Path, err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // crashed reports the status
		close(exited)
	}()
	p.cmd, p.exited = cmd, exited
	return nil
}

func (p *process) kill() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cmd == nil {
		return nil
	}
	if err := p.cmd.Process.Signal(p.fatal); err != nil {
		// Windows delivers no signal but Kill.
		if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("kill %s: %w", p.cmd.Path, err)
		}
	}
	<-p.exited
	p.cmd = nil
	return nil
}

func (p *process) remove() error { return p.kill() }

func (p *process) crashed() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cmd == nil {
		return nil
	}
	select {
	case <-p.exited:
		return fmt.Errorf("%s ended with %s", filepath.Base(p.cmd.Path), p.cmd.ProcessState)
	default:
		return nil
	}
}

func (p *process) logTail() string {
	log, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return tail(log)
}

// StartChild starts cmd so that, on Linux, it does not outlive this program.
func StartChild(cmd *exec.Cmd) error { return startChild(cmd, syscall.SIGKILL) }

// run runs a command to its end and returns all that it printed.
func run(cmd *exec.Cmd) (string, error) {
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	err := StartChild(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, tail(out.Bytes()))
	}
	return out.String(), nil
}

func mustRun(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := run(cmd)
	must(t, err)
	return out
}
