package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

func newDLQShow(a *app) *cobra.Command {
	var ids []spillway.ID
	cmd := &cobra.Command{
		Use: "show ID", Annotations: traits{printsOnly: ""},
		Short: "Show a dead letter: its record, its failures and what it holds",
		Long: `Show a dead letter, also one that has since been redriven or discarded. JSON is indented, a value
with a schema is decoded, binary is in hex, and what is long is cut. --json gives the whole record.`,
		Example: `  spillway dlq show orders:3:1042
  spillway dlq show orders:3:1042 --json | jq -r .record.value`,
		RunE: onDesk(a.open, func(args []string) (err error) {
			if ids, err = parseIDs(args); err == nil && len(ids) != 1 {
				return errors.New("give the ID of one dead letter, such as orders:3:1042. See them with: spillway dlq list")
			}
			return err
		}, func(ctx context.Context, d desk) error { return d.showLetter(ctx, ids[0]) }),
	}
	a.settings.schemas.add(cmd.Flags())
	return cmd
}

type shownLetter struct {
	*dlq.Detail
	Record            json.RawMessage   `json:"record"`
	Decoded           decodedValue      `json:"decoded,omitzero"`
	Correction        *jsonl.Correction `json:"correction,omitempty"`
	DecodedCorrection decodedValue      `json:"decoded_correction,omitzero"`
}

func (d desk) showLetter(ctx context.Context, id spillway.ID) error {
	l, err := d.Get(ctx, id)
	if err != nil {
		return err
	}
	shown, codec := shownLetter{Detail: l}, d.codec
	if l.Record != nil {
		shown.Record, shown.Decoded = jsonl.AppendRecord(nil, l.Record), decodeValue(ctx, codec, l.Record.Value, l.Record)
	}
	if l.Corrections > 0 {
		shown.Correction, shown.DecodedCorrection = &jsonl.Correction{Number: l.Corrections, Value: l.Corrected}, decodeValue(ctx, codec, l.Corrected, l.Record)
	}
	var steps []status.Step
	if l.State == spillway.Dead {
		if l.Record != nil {
			steps = append(steps, d.redriveStep("Once the cause is fixed, deliver it:", l.Origin, quoteID(l.ID)))
		}
		giveUp := "To give up on it, and let the later records of its key go on:"
		if l.Class == store.Skipped {
			giveUp = "It was skipped, so the later records of its key go on without it, and it would arrive after them. To give up on it:"
		}
		steps = append(steps, d.suggest.Step(giveUp, "dlq", "discard", quoteID(l.ID)))
	}
	return d.out.print(shown, func(w io.Writer) {
		writeLetter(w, shown)
		writeSteps(w, steps)
	})
}

func writeLetter(w io.Writer, shown shownLetter) {
	l := shown.Detail
	line := func(name, value string) { fmt.Fprintf(w, "  %-10s %s\n", name, value) }
	fmt.Fprintf(w, "Dead letter %s\n", text.Safe(l.ID.String()))
	line("state", string(l.State))
	if l.Reason != "" {
		line("reason", text.Safe(l.Reason))
	}
	line("class", string(l.Class))
	line(lo.Ternary(l.Class == store.Skipped, "why", "error"), text.Safe(l.Error))
	line("cause", l.CauseID)
	if from := describeOrigin(l.Origin); from != "" {
		line("origin", from)
	}
	line("attempts", text.Count(int64(l.Attempts)))
	if len(l.Held) > 0 {
		line("holds", text.Plural(l.Holds, "later record")+" of its key, from "+text.Safe(l.Held[0].String()))
	}

	if r := l.Record; r == nil {
		fmt.Fprintln(w, "\nIts record has been deleted from the store, or is damaged there. See: spillway verify")
	} else {
		fmt.Fprintln(w, "\nRecord")
		if r.Timestamp.UnixMilli() != -1 {
			line("timestamp", r.Timestamp.UTC().Format(time.RFC3339Nano))
		}
		if r.NativeID != "" {
			line("native ID", printable([]byte(r.NativeID)))
		}
		line("key", printable(r.Key))
		for _, h := range r.Headers[:min(len(r.Headers), shownHeaders)] {
			if strings.HasSuffix(h.Key, "stacktrace") && len(h.Value) > 0 && !isBinary(h.Value) {
				line("header", printable([]byte(h.Key))+":")
				writeLines(w, strings.Repeat(" ", 15), string(h.Value), 8)
			} else {
				line("header", printable([]byte(h.Key))+": "+printable(h.Value))
			}
		}
		if more := len(r.Headers) - shownHeaders; more > 0 {
			line("header", fmt.Sprintf("(%s more; --json gives all)", text.Count(int64(more))))
		}
		writeValue(w, "Value", shown.Decoded)
	}
	if l.Corrections > 0 {
		writeValue(w, fmt.Sprintf("Correction %d, which is sent in its place", l.Corrections), shown.DecodedCorrection)
	}

	fmt.Fprintln(w, "\nLatest failures")
	for _, f := range l.History {
		fmt.Fprintf(w, "  %s  %-11s %s\n", f.At.Format(time.RFC3339), f.Class, text.Clip(text.Safe(f.Error), 500))
	}
}
