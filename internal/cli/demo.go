package cli

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/demo"
	"github.com/spillway/spillway/internal/errkind"
)

func newDemo(a *app) *cobra.Command {
	var c demo.Config
	cmd := &cobra.Command{
		Use: "demo", Args: cobra.NoArgs,
		Short: "Play a whole incident on an embedded broker and store",
		Long: `Start an embedded Kafka-protocol broker, and an application that has fallen behind on it. Then
run the real commands, showing each: diagnose, plan, and recover through 64 copies of that
application's consumer. A second, smaller backlog is drained and replayed to an HTTP service,
through an outage and with dead letters. After each, check the application's own books against
the orders produced, and exit 1 if they differ.

It takes about 30 s, listens only on 127.0.0.1, ignores your own broker and store settings,
and removes its files when it ends. With --json the story goes to standard error.`,
		Example: `  spillway demo
  spillway demo --records 1.2M
  spillway demo --keep`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runDemo(cmd.Context(), a.settings, a.out, c) },
	}
	cmd.Flags().Var(count(&c.Records, demo.DefaultRecords), "records", "the size of the backlog, from 100 to 5M")
	cmd.Flags().BoolVar(&c.Keep, "keep", false, "leave it all running until Ctrl-C, and print commands to try")
	return cmd
}

func runDemo(ctx context.Context, s *settings, out *printer, c demo.Config) (err error) {
	for _, flag := range []string{"broker", "group", "topic", "store", "spill"} {
		if s.typed[flag] {
			return errkind.Usage("the demo uses only a broker and a store of its own: leave out --%s", flag)
		}
	}
	if c.Executable, err = os.Executable(); err != nil {
		return fmt.Errorf("find this program, which the demo runs for each command: %w", err)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(math.MaxInt64) // This process is the broker, and holds the whole backlog.
	}
	c.Story, c.Log = out.stdout, out.stderr
	if out.json {
		c.Story = out.stderr
	}
	c.Done = func(r *demo.Result) error { return out.print(r, func(io.Writer) {}) }
	return demo.Run(ctx, c)
}
