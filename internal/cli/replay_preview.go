package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/staging"
)

func previewReplay(ctx context.Context, out *printer, st *staging.Store, to target.Target, opts replay.Options) error {
	preview, err := replay.DryRun(ctx, st, to, opts)
	if err != nil {
		return err
	}
	ledger, err := st.Ledger(ctx, opts.Spill)
	if err != nil {
		return err
	}
	err = out.print(struct {
		staging.Ledger
		replay.Preview
	}{ledger, preview}, func(w io.Writer) {
		for _, r := range preview.Requests {
			if id := text.Safe(r.ID.String()); r.Error != "" {
				fmt.Fprintf(w, "--- %s would be a dead letter: %s\n\n", id, r.Error)
			} else {
				fmt.Fprintf(w, "--- %s\n%s\n\n", id, strings.TrimRight(r.Text, "\n"))
			}
		}
		if preview.Filtered > 0 {
			say(w, "The filter would drop %s of the first %s.", text.Count(preview.Filtered), text.Plural(preview.Looked, "record"))
		}
		if preview.MissingField != "" {
			say(w, "%s", preview.MissingField)
		} else {
			fmt.Fprintln(w, "Nothing was sent or changed.")
		}
		fmt.Fprintf(w, "\nSpill %s\n", ledger.Spill)
		writeLedger(w, ledger)
	})
	return cmp.Or(err, actIf(preview.MissingField != ""))
}
