package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/status/notify"
)

// hook returns a function that runs a flag's command through the system's shell, with its output on standard
// error, or nil if there is no command. The command may hold a secret, so messages name only the flag.
// The functions give what the command gets in its environment besides ours, once it runs.
func hook(out *printer, flag, command string, environment ...func() []string) func(context.Context) error {
	if strings.TrimSpace(command) == "" {
		return nil
	}
	return func(ctx context.Context) error {
		out.notify("Running " + flag + ".")
		cmd := shellCommand(ctx, command)
		for _, more := range environment {
			cmd.Env = append(cmd.Environ(), more()...)
		}
		output, flush := forwardTo(out.stderr)
		defer flush()
		cmd.Stdout, cmd.Stderr = output, output
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		cmd.WaitDelay = 5 * time.Second // Then it is killed.
		if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
			return notify.Quotable(fmt.Errorf("%s failed (%w)", flag, err))
		}
		return nil
	}
}
