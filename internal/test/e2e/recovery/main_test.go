//go:build unix

package recovery

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

var full = flag.Bool("full", false, "use the sizes of a real incident, and check the rate and the pause")

// sized returns small, or large under -full.
func sized[T any](small, large T) T {
	if *full {
		return large
	}
	return small
}

// patience bounds each command and each wait.
func patience() time.Duration { return sized(6*time.Minute, 15*time.Minute) }

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == askArgument {
		exitOn(ask(os.Args[2]))
		return
	}
	// These tests mostly wait, so more can run at once than there are cores.
	exitOn(flag.Set("test.parallel", "8"))
	os.Exit(testserver.Main(m))
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
