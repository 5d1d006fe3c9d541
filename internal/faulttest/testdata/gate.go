package drain

import (
	"fmt"
	"io"
	"os"
	"sync"
)

var gate sync.Once

// at waits at the step that FAULT_GATE names, once, until standard input ends.
func (r *run) at(s step) error {
	if string(s) == os.Getenv("FAULT_GATE") {
		gate.Do(func() {
			fmt.Fprintln(os.Stderr, "\nwaiting at the gate")
			_, _ = io.Copy(io.Discard, os.Stdin)
		})
	}
	return r.atOriginal(s)
}
