package report

import (
	"strings"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const (
	serveCommand = "spillway serve"
	signature    = serveCommand + " # by "
)

// ConsoleCommand returns what the audit trail gives as the command of a change
// that came through the console from an address. The name is only what was typed there.
func ConsoleCommand(name, address string) string {
	if name = strings.TrimSpace(name); name == "" {
		name = "someone"
	}
	return signature + name + " at " + address
}

// Who names whoever caused an event: the user and host of the process, and for a change through the console, who asked it.
func Who(e store.Event) string {
	if asker, ok := strings.CutPrefix(e.Command, signature); ok {
		return text.Safe(asker + ", through the console of " + e.Who)
	}
	return text.Safe(e.Who)
}

// Command returns the command that caused an event, without what Who has told.
func Command(e store.Event) string {
	if strings.HasPrefix(e.Command, signature) {
		return serveCommand
	}
	return text.Safe(e.Command)
}
