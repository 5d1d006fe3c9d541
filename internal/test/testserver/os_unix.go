//go:build unix

package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// removeOnExit leaves a shell waiting on a pipe that only this program holds.
// However the program ends, the pipe closes and the shell removes dir, after
// a pause in which the server that writes there dies too.
func removeOnExit(dir string) (cancel func(), err error) {
	cmd := exec.Command("/bin/sh", "-c", `read -r _; for try in 1 2 3 4 5; do sleep 1; rm -rf -- "$1" && break; done`, "sh", dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the cleaner of %s: %w", dir, err)
	}
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}, nil
}

// unprivileged gives a file or a folder to the user "nobody" if this program runs
// as root, and returns a function that makes a command run as its owner.
func unprivileged(path string) (func(*exec.Cmd), error) {
	if os.Geteuid() != 0 {
		return func(*exec.Cmd) {}, nil
	}
	uid, gid := 65534, 65534
	if u, err := user.Lookup("nobody"); err == nil {
		if uid, err = strconv.Atoi(u.Uid); err != nil {
			return nil, err
		}
		if gid, err = strconv.Atoi(u.Gid); err != nil {
			return nil, err
		}
	}
	return func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	}, os.Chown(path, uid, gid)
}
