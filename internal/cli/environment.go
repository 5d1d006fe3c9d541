package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
)

// typedOnly are the flags that must be on the command line, so that no stray setting can do harm.
var typedOnly = map[string]bool{"yes": true, "all": true, "force": true, "help": true}

// readEnvironment sets the flags that the command line left out.
func readEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		name := variableFor(cmd, f.Name)
		if value := os.Getenv(name); value != "" && !f.Changed && !typedOnly[f.Name] && err == nil {
			if errSet := f.Value.Set(value); errSet != nil {
				err = errkind.Usage("%s in the environment: %v", name, errSet)
			}
			f.Changed = true
		}
	})
	return err
}

// variableFor returns SPILLWAY_FLAG for a flag that every command has, and otherwise SPILLWAY_COMMAND_FLAG.
func variableFor(cmd *cobra.Command, flag string) string {
	prefix := cmd.CommandPath()
	if cmd.Root().PersistentFlags().Lookup(flag) != nil {
		prefix = cmd.Root().Name()
	}
	return strings.ToUpper(strings.NewReplacer(" ", "_", "-", "_").Replace(prefix + " " + flag))
}
