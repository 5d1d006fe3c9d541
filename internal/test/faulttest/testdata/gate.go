package drain

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"
)

var gatePasses atomic.Int64

// at waits until standard input ends, when it comes to the step that FAULT_GATE names for the FAULT_PASS-th time.
func (r *run) at(s step) error {
	if string(s) == os.Getenv("FAULT_GATE") && fmt.Sprint(gatePasses.Add(1)) == os.Getenv("FAULT_PASS") {
		fmt.Fprintln(os.Stderr, "\nwaiting at the gate")
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
	return r.atOriginal(s)
}
