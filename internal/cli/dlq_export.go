package cli

import (
	"cmp"
	"context"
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

type exportFlags struct {
	dlq.ExportOptions
	file, format string
}

func newDLQExport(a *app) *cobra.Command {
	var o exportFlags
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
		RunE: onDesk(a.open, func([]string) error { return o.check(a.out) }, o.export),
	}
	f := cmd.Flags()
	f.StringVar(&o.file, "out", "", "write this new `FILE`, and not standard output")
	f.StringVar(&o.format, "format", "", "`jsonl` or csv (default: csv if the file's name ends in .csv)")
	addFilter(f, &o.Filter)
	a.settings.schemas.add(f)
	return cmd
}

func (o *exportFlags) toFile() bool { return o.file != "" && o.file != "-" }

func (o *exportFlags) check(out *printer) error {
	o.CSV = strings.EqualFold(o.format, "csv") || o.format == "" && strings.EqualFold(filepath.Ext(o.file), ".csv")
	switch err := o.Validate(); {
	case err != nil:
		return err
	case !o.CSV && o.format != "" && !strings.EqualFold(o.format, "jsonl"):
		return errors.New("--format must be jsonl or csv")
	case out.json && !o.toFile():
		return errors.New("the dead letters and --json cannot share standard output: name a file with --out")
	}
	return nil
}

func (o *exportFlags) export(ctx context.Context, d desk) (err error) {
	var done dlq.Exported
	write := func(w io.Writer) (err error) {
		done, err = d.Export(ctx, w, o.ExportOptions)
		return err
	}
	name := "standard output"
	if o.toFile() {
		name, o.Progress = text.Safe(o.file), d.out.counting("Exporting")
		err = writeNewFile(o.file, write)
	} else {
		err = write(d.out.stdout)
		d.out.stdout = d.out.stderr // The count must not end up among the dead letters.
	}
	if err != nil {
		return err
	}
	steps := append(status.SkippedSteps(done.Skipped), status.LeftOutSteps(done.Missing, "without a record")...)
	if done.Holds > 0 {
		steps = append(steps, status.Step{Why: "They hold " + text.Plural(done.Holds, "later record") + ", which only the store has."})
	}
	err = d.out.print(done, func(w io.Writer) {
		fmt.Fprintf(w, "Exported %s to %s.\n", text.Plural(done.Letters, "dead letter"), name)
		writeSteps(w, steps)
	})
	return cmp.Or(err, actIf(done.Missing.Count > 0))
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
