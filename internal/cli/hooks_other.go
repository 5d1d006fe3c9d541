//go:build !windows

package cli

import (
	"context"
	"io"
	"os"
	"os/exec"
	"time"
)

func shellCommand(ctx context.Context, command string) *exec.Cmd {
	return exec.CommandContext(ctx, "/bin/sh", "-c", command)
}

// forwarder copies its input to its output, and discards the rest once that fails.
// It ignores the signals that a terminal sends to all of a command's processes.
const forwarder = `trap '' HUP INT QUIT PIPE; cat 2>/dev/null || while read -r _; do :; done`

// forwardTo returns an output for a command that stays writable when w does not, as after
// the end of a tee or of the terminal. A process of its own does the copying, because an
// application that the command leaves in the background may write long after we have ended.
// flush must be called when the command has ended.
func forwardTo(w io.Writer) (output io.Writer, flush func()) {
	if _, isFile := w.(*os.File); !isFile {
		return w, func() {}
	}
	cmd := exec.Command("/bin/sh", "-c", forwarder)
	cmd.Stdout = w
	from, to, err := os.Pipe()
	if err == nil {
		defer from.Close()
		cmd.Stdin = from
		err = cmd.Start()
	}
	if err != nil { // The command matters more than its output.
		return nil, func() { _ = to.Close() }
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	return to, func() {
		_ = to.Close()
		select {
		case <-ended:
		case <-time.After(500 * time.Millisecond): // Something in the background still has the pipe.
		}
	}
}
