package cli

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func newVersion(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "version", Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Print the version", Example: "  spillway version --json",
		RunE: func(*cobra.Command, []string) error {
			out := struct {
				Version  string `json:"version"`
				Commit   string `json:"commit,omitempty"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{Version: a.version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
			if info, ok := debug.ReadBuildInfo(); ok {
				out.Version = cmp.Or(a.version, info.Main.Version)
				for _, s := range info.Settings {
					if s.Key == "vcs.revision" {
						out.Commit = s.Value
					}
				}
			}
			return a.out.print(out, func(w io.Writer) { fmt.Fprintf(w, "spillway %s (%s, %s)\n", out.Version, out.Go, out.Platform) })
		},
	}
}
