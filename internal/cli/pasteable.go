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

// remindOfLogin says what later commands need, where the secret is only in the broker's address.
func (op *opener) remindOfLogin(secret string, variables ...string) {
	if secret != "" && op.settings.typed["broker"] && os.Getenv(variables[len(variables)-1]) != secret {
		op.out.notifyOnce("The secret in -b is neither stored nor shown. For the commands that follow, set " + strings.Join(variables, " and ") + ".")
	}
}
