package cli

import (
	"os"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// pasteable returns a flag's value for a suggested command. One that holds a
// secret becomes a variable, which the shell asks for by name if it is not set.
func pasteable(flag, value string) string {
	if text.RedactURL(value) == value {
		return text.ShellQuote(value)
	}
	return `"${` + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")) + `_URL:?}"`
}

// typedSettings returns the flags on the command line that a suggested command needs too, to reach the same broker and store.
func (s *settings) typedSettings() (words []string) {
	if s.typed["tls"] && s.security.TLS {
		words = append(words, "--tls")
	}
	for _, name := range []string{"config", "command-config", "tls-ca", "tls-cert", "tls-key", "sasl-mechanism", "sasl-user", "sasl-password-file"} {
		if !s.typed[name] {
			continue
		}
		value := s.cmd.Flags().Lookup(name).Value.String()
		if _, err := os.Stat(value); err != nil && name == "sasl-password-file" {
			value = "FILE"
		}
		words = append(words, "--"+name, text.ShellQuote(value))
	}
	return words
}
