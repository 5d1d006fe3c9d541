//go:build unix

package e2e

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

var full = flag.Bool("full", false, "use the sizes of a real incident")

// sized returns small, or large under -full.
func sized[T any](small, large T) T {
	if *full {
		return large
	}
	return small
}

// patience bounds each command and each wait.
func patience() time.Duration { return sized(3*time.Minute, 30*time.Minute) }

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores. Yet more would only starve the servers.
	if err := flag.Set("test.parallel", "4"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := testserver.Main(m)
	closeChromium()
	os.Exit(code)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until done is true.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience()); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// seldom spaces out a check that runs a command or reads the store through a server, and so would keep a core busy.
func seldom(done func() bool) func() bool {
	return func() bool {
		if done() {
			return true
		}
		time.Sleep(200 * time.Millisecond)
		return false
	}
}

func wantText(t testing.TB, output string, parts ...string) {
	t.Helper()
	unfolded := strings.ReplaceAll(output, "\n", " ") // Where a paragraph is folded depends on the length of its names.
	for _, part := range parts {
		if !strings.Contains(output, part) && !strings.Contains(unfolded, part) {
			t.Errorf("%q is missing from:\n%s", part, output)
		}
	}
}
