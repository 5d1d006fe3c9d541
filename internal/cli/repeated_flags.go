package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// mayRepeat reports whether a flag adds up its values, and does not keep just the last.
func mayRepeat(f *pflag.Flag) bool {
	_, isList := f.Value.(pflag.SliceValue)
	return isList || strings.Contains(f.Usage, "may repeat")
}

// tellRepeatedFlags names the flags that the command line gives different values, of which only the
// last counts. That is no error, since a script may override a flag on purpose. Any value may be a secret.
func tellRepeatedFlags(s *settings, out *printer) {
	again := pflag.NewFlagSet("", pflag.ContinueOnError)
	again.SetNormalizeFunc(s.cmd.Flags().GetNormalizeFunc())
	again.AddFlagSet(s.cmd.Flags())
	seen := map[string]string{}
	_ = again.ParseAll(s.args, func(f *pflag.Flag, value string) error { // They have been parsed once without an error.
		if earlier, given := seen[f.Name]; given && earlier != value && !mayRepeat(f) {
			out.notifyOnce(fmt.Sprintf("--%s is given more than once, and only the last counts: it takes one value. To use each, run the command once for each.", f.Name))
		}
		seen[f.Name] = value
		return nil
	})
}
