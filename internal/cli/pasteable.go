package cli

import (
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
