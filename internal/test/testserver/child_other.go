//go:build !linux

package testserver

import (
	"os/exec"
	"syscall"
)

// startChild starts cmd. Only Linux can tie a child's life to its parent's:
// here, a server outlives a test binary that is killed.
func startChild(cmd *exec.Cmd, _ syscall.Signal) error { return cmd.Start() }
