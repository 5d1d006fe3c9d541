package cli

import (
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
)

// printsOnly names the commands whose output is all their work. Like any filter, they end with their reader.
var printsOnly = []string{"lag", "plan", "diagnose", "status", "audit", "report", "list", "show", "summary", "export", "reference", "version"}

// outlastReader lets a command finish its work after whatever read its output has gone, as a tee
// does at Ctrl-C. Dying at the next write would leave progress unsaved, or the application stopped.
// The signal is caught, since programs that we start would inherit one that is ignored.
func outlastReader(cmd *cobra.Command) {
	if !slices.Contains(printsOnly, cmd.Name()) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
}
