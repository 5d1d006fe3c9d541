//go:build unix

package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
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

var binDir string

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores.
	err := flag.Set("test.parallel", "6")
	if err == nil {
		binDir, err = os.MkdirTemp("", "spillway-e2e-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := testserver.Main(m)
	_ = os.RemoveAll(binDir) // What is left in the temporary folder fails no test.
	os.Exit(code)
}

var build = sync.OnceValue(func() error {
	// Go reuses a test's result until a file that the test looked at changes.
	_ = filepath.WalkDir("../../..", func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.Name() == ".git" && d.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binDir, "../../../cmd/spillway").CombinedOutput(); err != nil {
		return fmt.Errorf("build spillway: %w\n%s", err, output)
	}
	return nil
})

// binary returns the path of spillway, which it builds on first use.
func binary(t testing.TB) string {
	t.Helper()
	must(t, build())
	return filepath.Join(binDir, "spillway")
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

func wantText(t testing.TB, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Errorf("%q is missing from:\n%s", part, output)
		}
	}
}
