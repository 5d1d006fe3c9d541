// Package cli is the command line of spillway. A command parses its flags, calls an engine, and prints the result.
package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/metrics"
)

// app is one run of the program, as each command gets it.
type app struct {
	settings *settings
	out      *printer
	open     *opener
	version  string
	// exporter is nil without --metrics.
	exporter *metrics.Exporter
	// began means that the command line has been understood.
	began bool
}

func newApp(args []string, stdin io.Reader, stdout, stderr io.Writer) *app {
	settings, out := &settings{args: args}, &printer{stdin: stdin, stdout: stdout, stderr: stderr}
	return &app{settings: settings, out: out, open: &opener{settings: settings, out: out}}
}

// run runs the command that the arguments name, and returns its exit code.
func (a *app) run(ctx context.Context) int {
	root := a.root()
	root.SetArgs(a.settings.args)
	err := root.ExecuteContext(ctx)
	a.close()
	return a.exit(ctx, err)
}

// begin runs between the parsing of the command line and the command.
func (a *app) begin(cmd *cobra.Command) error {
	if err := a.settings.read(cmd); err != nil {
		return err
	}
	a.began, a.out.json = true, a.settings.json
	outlastReader(cmd)
	if err := a.beginObserving(); err != nil {
		return err
	}
	a.tellRepeatedFlags()
	return nil
}

func (a *app) close() {
	if a.out.meter != nil {
		a.out.meter.Close()
	}
	a.open.close()
}
