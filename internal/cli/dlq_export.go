package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
)

func newDLQExport(a *app) *cobra.Command {
	var opts dlq.ExportOptions
	var out, format string
	cmd := &cobra.Command{
		Use: "export", Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Write the dead letters as JSON Lines or CSV",
		Long: `Write the dead letters that are neither redriven nor discarded. JSON Lines has each one whole,
with its exact bytes, its history and its correction, and dlq import reads it. CSV is for reading
in a spreadsheet: nothing in it runs as a formula, and long values are cut. The records that the
dead letters hold are in neither.`,
		Example: `  spillway dlq export --out dead.jsonl
  spillway dlq export --cause 3f9a1c07be52 --out for-the-team.csv
  spillway dlq export | jq -r .key`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if format == "" && strings.EqualFold(filepath.Ext(out), ".csv") {
				format = "csv"
			}
			opts.CSV = strings.EqualFold(format, "csv")
			toFile := out != "" && out != "-"
			switch err := opts.Validate(); {
			case err != nil:
				return errkind.Usage("%v", err)
			case !opts.CSV && format != "" && !strings.EqualFold(format, "jsonl"):
				return errkind.Usage("--format must be jsonl or csv")
			case a.out.json && !toFile:
				return errkind.Usage("the dead letters and --json cannot share standard output: name a file with --out")
			}
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			var done dlq.Exported
			write := func(w io.Writer) (err error) {
				done, err = d.Export(cmd.Context(), w, opts)
				return err
			}
			if toFile {
				opts.Progress = a.out.counting("Exporting")
				err = writeNewFile(out, write)
			} else {
				err, a.out.stdout = write(a.out.stdout), a.out.stderr
			}
			if err != nil {
				return err
			}
			return a.reportExport(done, cmp.Or(out, "-"))
		},
	}
	f := cmd.Flags()
	f.StringVar(&out, "out", "", "write this new `FILE`, and not standard output")
	f.StringVar(&format, "format", "", "`jsonl` or csv (default: csv if the file's name ends in .csv)")
	addFilter(f, &opts.Filter)
	a.settings.schemas.add(f)
	return cmd
}

// writeNewFile gives a file its name only once it is whole and on disk, and never replaces one.
func writeNewFile(path string, write func(io.Writer) error) error {
	if err := checkFree(path); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	if err = cmp.Or(write(f), f.Sync(), f.Close(), checkFree(path)); err == nil { // A long export gives another time to take the name.
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // Its name says what it is.
		return fmt.Errorf("%s was not written: %w", text.Safe(path), err)
	}
	return nil
}

func checkFree(path string) error {
	switch _, err := os.Lstat(path); {
	case err == nil:
		return errkind.Usage("%s exists, and may be the only copy of something: remove it, or give --out another name", text.Safe(path))
	case !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("--out: %w", err)
	}
	return nil
}

func (a *app) reportExport(done dlq.Exported, out string) error {
	steps := append(skippedSteps(done.Skipped), leftOutSteps(done.Missing, "without a record")...)
	if done.Holds > 0 {
		steps = append(steps, status.Step{Why: "They hold " + text.Plural(done.Holds, "later record") + ", which only the store has."})
	}
	if out == "-" {
		out = "standard output"
	}
	err := a.out.print(done, func(w io.Writer) {
		fmt.Fprintf(w, "Exported %s to %s.\n", text.Plural(done.Letters, "dead letter"), text.Safe(out))
		writeSteps(w, steps)
	})
	if err == nil && done.Missing.Count > 0 {
		return errAct
	}
	return err
}
