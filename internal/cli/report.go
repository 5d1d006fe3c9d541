package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/report"
	"github.com/spillway/spillway/internal/text"
)

func newReport(a *app) *cobra.Command {
	var path string
	var force bool
	cmd := &cobra.Command{
		Use: "report", GroupID: groupAfter, Args: cobra.NoArgs, Annotations: traits{printsOnly: ""},
		Short: "Write the incident's timeline, chart, ledger and causes to one file",
		Long: `Write one file for the post-mortem: the timeline, a chart, the ledger, the causes of all dead letters
and who did what. It is HTML or Markdown by the ending of --out, and needs no other file. It only
reads the store, so write it before you purge the spill.`,
		Example: `  spillway report
  spillway report --spill order-service --out post-mortem.md`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return writeReport(cmd.Context(), a.open, a.out, path, force)
		},
	}
	cmd.Flags().StringVar(&path, "out", "spillway-report.html", "the `FILE` to write: .html or .md, or - for Markdown on standard output")
	cmd.Flags().BoolVar(&force, "force", false, "replace the file if it exists")
	return cmd
}

func writeReport(ctx context.Context, op *opener, out *printer, path string, force bool) error {
	format, render := "markdown", (*report.Report).Markdown
	switch ending := strings.ToLower(filepath.Ext(path)); {
	case path == "-" && out.json:
		return errkind.Usage("--out - and --json both want standard output: give --out a file")
	case ending == ".html" || ending == ".htm":
		format, render = "html", (*report.Report).HTML
	case ending != ".md" && ending != ".markdown" && path != "-":
		return errkind.Usage("--out %s must end in .html or .md, which says what to write", text.ShellQuote(path))
	}
	_, sp, err := op.openSpill(ctx)
	if err != nil {
		return err
	}
	r, err := report.Read(ctx, sp)
	if err != nil {
		return err
	}
	if path == "-" {
		return render(r, out.stdout)
	}
	var b bytes.Buffer
	if err := render(r, &b); err != nil {
		return err
	}
	if err := writeReportFile(path, b.Bytes(), force); errors.Is(err, os.ErrExist) { // It may be a post-mortem that someone has added to.
		return errkind.Usage("%s exists. Add --force to replace it, or give another --out", path)
	} else if err != nil {
		return fmt.Errorf("write the report: %w. Check --out", err)
	}
	return out.print(map[string]any{"spill": sp.Name, "out": path, "format": format, "bytes": b.Len()}, func(w io.Writer) {
		fmt.Fprintf(w, "Wrote the report of spill %s to %s (%s).\n", sp.Name, text.Safe(path), text.Bytes(int64(b.Len())))
	})
}

func writeReportFile(path string, content []byte, replace bool) error {
	mode := os.O_EXCL
	if replace {
		mode = os.O_TRUNC
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o666)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Close())
}
