package kafkaconn

import (
	"fmt"

	"github.com/spillway/spillway/internal/text"
)

// ToolCommand returns a line for a shell that runs one of Kafka's own tools on this cluster.
// Where the TLS or the login came from no file, the tool needs one all the same, and FILE stands for it.
func (s Settings) ToolCommand(tool string, args ...string) string {
	words := []string{tool, "--bootstrap-server", s.Address()} // kafka-transactions.sh takes these only before its action.
	if s.SettingsFile != "" {
		words = append(words, "--command-config", s.SettingsFile)
	} else if s.TLS != nil || s.SASL != nil {
		words = append(words, "--command-config", "FILE")
	}
	return text.ShellCommand(append(words, args...)...)
}

// GrantCommand returns the command that grants a right; kind is "topic" or "group".
func (s Settings) GrantCommand(right, kind, name string) string {
	return s.ToolCommand("kafka-acls.sh", "--add", "--allow-principal", "User:NAME", "--operation", right, "--"+kind, name)
}

// MissingRight is the error for a request that an ACL forbids; kind is "topic"
// or "group". Kafka gives the same answer for a name that does not exist.
func (s Settings) MissingRight(right, kind, name string) error {
	return fmt.Errorf("this user lacks the %s right on %s %s: check the name, or have it granted with %s",
		right, kind, text.Safe(name), s.GrantCommand(right, kind, name))
}

// Where completes advice to add a line to the client's settings.
func (s Settings) Where() string {
	if s.SettingsFile != "" {
		return "in " + text.Safe(s.SettingsFile)
	}
	return "in a file, and give that with " + settingsFlags
}
