// Package gate lets the fault test hold a process at a step, or make it go wrong.
package gate

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"sync/atomic"
)

var passes atomic.Int64

// At waits until standard input ends, once the process has come to the step that FAULT_GATE names for the FAULT_PASS-th time.
func At(step string) {
	if step != os.Getenv("FAULT_GATE") {
		return
	}
	pass, _ := strconv.ParseInt(os.Getenv("FAULT_PASS"), 10, 64)
	n := passes.Add(1)
	if n == pass {
		fmt.Fprintln(os.Stderr, "\nwaiting at the gate")
	}
	if n >= pass {
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
}

// Mutant reports whether FAULT_MUTANT names this mistake.
func Mutant(name string) bool { return name == os.Getenv("FAULT_MUTANT") }
