// Package cli is the command line of spillway. A command parses its flags, calls an engine, and prints the result.
package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/metrics"
	"github.com/spillway/spillway/internal/status/notify"
)

// traits are what a command declares about itself, in its Annotations.
type traits = map[string]string

const (
	// printsOnly marks a command whose output is all its work. Like any filter, it ends with its reader.
	printsOnly = "prints-only"
	// wholeSpill marks a command that changes the records of all the spill's topics, whatever -t says.
	// Its value is the flag that does choose among them, if the command has one.
	wholeSpill = "whole-spill"
	// freesSpace marks a command that is the remedy for a full disk, and so needs no warning of one.
	freesSpace = "frees-space"
)

// app is one run of the program, as each command gets it.
type app struct {
	settings *settings
	out      *printer
	open     *opener
	version  string
	// exporter and stopMetrics are nil without --metrics.
	exporter    *metrics.Exporter
	stopMetrics func()
	// hook is nil without --notify. It is closed after the command.
	hook *notify.Hook
	// notices is nil unless the command tells the hook of its own work. outcome is what it has to say at its end.
	notices *notify.Reporter
	outcome notify.Outcome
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
	a.endNotices(ctx, err)
	a.close()
	defer a.hook.Close()
	return a.exit(ctx, err)
}

// begin runs between the parsing of the command line and the command.
func (a *app) begin(cmd *cobra.Command) error {
	if err := a.settings.read(cmd); err != nil {
		return err
	}
	a.began, a.out.json = true, a.settings.json
	// A command must finish its work after whatever read its output has gone, as a tee does at Ctrl-C.
	// Dying at the next write would leave progress unsaved, or the application stopped.
	// The signal is caught, since programs that we start would inherit one that is ignored.
	if _, ok := cmd.Annotations[printsOnly]; !ok {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
	if err := a.beginObserving(); err != nil {
		return err
	}
	tellRepeatedFlags(a.settings, a.out)
	return nil
}

func (a *app) close() {
	if a.out.meter != nil {
		a.out.meter.Close()
	}
	a.open.close()
	if a.stopMetrics != nil {
		a.stopMetrics()
	}
}
