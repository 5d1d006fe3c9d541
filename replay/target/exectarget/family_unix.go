//go:build unix

package exectarget

import (
	"errors"
	"io/fs"
	"os/exec"
	"sync"
	"syscall"
)

// family is a copy of the program and all that it starts: a process group. That
// also keeps Ctrl-C from them, so that the calls in flight can end.
type family struct {
	group int
	guard *exec.Cmd
	once  sync.Once
}

// startFamily starts cmd beside a guard, which kills the group when its input
// ends, as it does however this process dies. The guard is told nothing else.
// On a system without a shell, a copy has to end when its own input does.
func startFamily(cmd *exec.Cmd) (*family, error) {
	f := &family{guard: exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0", "spillway-guard")}
	f.guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := f.guard.StdinPipe() // The guard's Cmd keeps it open until Wait.
	if err == nil {
		err = f.guard.Start()
	}
	switch {
	case err == nil:
		f.group = f.guard.Process.Pid
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: f.group}
	if err := cmd.Start(); err != nil {
		f.kill()
		return nil, err
	}
	return f, nil
}

// kill cannot hit a stranger: the group's number stays taken until the guard has been waited for.
func (f *family) kill() {
	f.once.Do(func() {
		if f.group != 0 {
			_ = syscall.Kill(-f.group, syscall.SIGKILL) // All may have ended already.
			_ = f.guard.Wait()                          // It was killed.
		}
	})
}
