// Package clitest runs the built program as a user does.
package clitest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
)

// Shell runs the program in Dir, on a SQLite store of its own, with Env added to its environment.
type Shell struct {
	Dir   string
	Env   []string
	Store *staging.Store

	t                          *testing.T
	program, storePath, secret string
}

// New returns a shell with an empty store. The test fails if a command prints the secret.
func New(t *testing.T, secret string, env ...string) *Shell {
	st, path := brokertest.StoreFile(t)
	return &Shell{Dir: filepath.Dir(path), Env: env, Store: st, t: t, program: testserver.Spillway(t), storePath: path, secret: secret}
}

// Command returns a command that has not been started.
func (s *Shell) Command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), s.program, slices.Concat(args, []string{"--store", s.storePath})...)
	cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), s.Env...)
	return cmd
}

// Run runs a command that must exit with the code, and returns all that it printed.
func (s *Shell) Run(code int, args ...string) string {
	s.t.Helper()
	cmd := s.Command(args...)
	out, _ := cmd.CombinedOutput() // The exit code says more.
	s.t.Logf("spillway %s\n%s", strings.Join(args, " "), out)
	require.Equal(s.t, code, cmd.ProcessState.ExitCode(), "%v", args)
	require.NotContains(s.t, string(out), s.secret)
	return string(out)
}

// Unwrapped is Run with the output in one line, so that a match does not depend on where lines break.
func (s *Shell) Unwrapped(code int, args ...string) string {
	s.t.Helper()
	return strings.Join(strings.Fields(s.Run(code, args...)), " ")
}

// JSON runs a command with --json that must exit with the code, and decodes its standard output.
func (s *Shell) JSON(code int, into any, args ...string) {
	s.t.Helper()
	cmd := s.Command(append(args, "--json")...)
	out, _ := cmd.Output() // The exit code says more.
	require.Equal(s.t, code, cmd.ProcessState.ExitCode(), "%s", out)
	require.NoError(s.t, json.Unmarshal(out, into), "%s", out)
}

// Staged returns how many records a spill holds, and 0 if there is no such spill yet.
func (s *Shell) Staged(spill string) int64 {
	ledger, _ := s.Store.Ledger(s.t.Context(), spill)
	return ledger.Staged
}

// KillWhen starts a drain into the spill, kills it as kill -9 does once due is true, and returns how many records it had staged.
func (s *Shell) KillWhen(spill string, due func() bool, args ...string) int64 {
	s.t.Helper()
	cmd := s.Command(args...)
	require.NoError(s.t, cmd.Start())
	sourcetest.Await(s.t, "the moment to kill the drain", due)
	require.NoError(s.t, cmd.Process.Kill())
	require.Error(s.t, cmd.Wait())
	ledger, err := s.Store.Ledger(s.t.Context(), spill)
	require.NoError(s.t, err)
	return ledger.Staged
}

// RequireNotStored fails the test if the store's file or its write-ahead log holds the secret.
func (s *Shell) RequireNotStored(secret string) {
	s.t.Helper()
	files, _ := filepath.Glob(s.storePath + "*")
	require.Contains(s.t, files, s.storePath)
	for _, file := range files {
		stored, err := os.ReadFile(file)
		require.NoError(s.t, err)
		require.NotContains(s.t, string(stored), secret)
	}
}

// Causes returns each cause of the store's dead letters, after its count and a space; the largest first.
func (s *Shell) Causes(args ...string) (causes []string) {
	s.t.Helper()
	var sum dlq.Summary
	s.JSON(0, &sum, append([]string{"dlq", "summary"}, args...)...)
	for _, c := range sum.Causes {
		causes = append(causes, fmt.Sprint(c.Count, " ", c.Text))
	}
	return causes
}
