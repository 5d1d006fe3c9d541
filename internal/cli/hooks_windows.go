package cli

import (
	"context"
	"io"
	"os/exec"
	"syscall"
)

func shellCommand(ctx context.Context, command string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd.exe")
	// cmd.exe does not read the quoting that Go gives arguments.
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /S /C "` + command + `"`}
	return cmd
}

// forwardTo returns w itself: Windows does not end a process for writing to a closed pipe.
func forwardTo(w io.Writer) (output io.Writer, flush func()) { return w, func() {} }
