//go:build unix

package exectarget

import (
	"errors"
	"io/fs"
	"os/exec"
	"sync"
	"syscall"
)

// processTree is a copy of the program and all that it starts: a process group. That
// also keeps Ctrl-C from them, so that the calls in flight can end.
type processTree struct {
	group    int
	watchdog *exec.Cmd
	once     sync.Once
}

// startTree starts cmd beside a watchdog, which kills the group when its input
// ends, as it does however this process dies. The watchdog is told nothing else.
// On a system without a shell, a copy has to end when its own input does.
func startTree(cmd *exec.Cmd) (*processTree, error) {
	t := &processTree{watchdog: exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0", "spillway-guard")}
	t.watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := t.watchdog.StdinPipe() // The watchdog's Cmd keeps it open until Wait.
	if err == nil {
		err = t.watchdog.Start()
	}
	switch {
	case err == nil:
		t.group = t.watchdog.Process.Pid
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: t.group}
	if err := cmd.Start(); err != nil {
		t.kill()
		return nil, err
	}
	return t, nil
}

// kill cannot hit another process group: the group's number stays taken until the watchdog has been waited for.
func (t *processTree) kill() {
	t.once.Do(func() {
		if t.group != 0 {
			_ = syscall.Kill(-t.group, syscall.SIGKILL) // All may have ended already.
			_ = t.watchdog.Wait()                       // It was killed.
		}
	})
}
