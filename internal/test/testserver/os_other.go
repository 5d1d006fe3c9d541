//go:build !unix

package testserver

import "os/exec"

// removeOnExit has no shell to rely on here, so a test binary that is killed
// leaves its folder behind.
func removeOnExit(string) (cancel func(), err error) { return func() {}, nil }

// unprivileged has nothing to do where there is no root user.
func unprivileged(string) (func(*exec.Cmd), error) { return func(*exec.Cmd) {}, nil }
