package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
)

func newDLQShow(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "show ID", Annotations: traits{printsOnly: ""},
		Short: "Show a dead letter: its record, its failures and what it holds",
		Long: `Show a dead letter, also one that has since been redriven or discarded. JSON is indented, a value
with a schema is decoded, binary is in hex, and what is long is cut. --json gives the whole record.`,
		Example: `  spillway dlq show orders:3:1042
  spillway dlq show orders:3:1042 --json | jq -r .record.value`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseIDs(args)
			if err != nil {
				return err
			}
			if len(ids) != 1 {
				return errkind.Usage("give the ID of one dead letter, such as orders:3:1042. See them with: spillway dlq list")
			}
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			l, err := d.Get(cmd.Context(), ids[0])
			if err != nil {
				return err
			}
			out := shownLetter{Detail: l}
			if l.Record != nil {
				out.Record, out.Decoded = jsonl.AppendRecord(nil, l.Record), a.readingOf(cmd.Context(), l.Record.Value, l.Record)
			}
			if l.Corrections > 0 {
				out.Correction, out.DecodedCorrection = &jsonl.Correction{Number: l.Corrections, Value: l.Corrected}, a.readingOf(cmd.Context(), l.Corrected, l.Record)
			}
			return a.out.print(out, func(w io.Writer) {
				writeLetter(w, out)
				writeSteps(w, a.letterSteps(d, l))
			})
		},
	}
	a.settings.schemas.add(cmd.Flags())
	return cmd
}

type shownLetter struct {
	*dlq.Detail
	Record            json.RawMessage   `json:"record"`
	Decoded           reading           `json:"decoded,omitzero"`
	Correction        *jsonl.Correction `json:"correction,omitempty"`
	DecodedCorrection reading           `json:"decoded_correction,omitzero"`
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
	line("error", text.Safe(l.Error))
	line("cause", l.CauseID)
	if o := l.Origin; o != nil && o.Topic != "" {
		from := o.Topic
		if o.Partition >= 0 && o.Offset >= 0 {
			from += fmt.Sprintf(":%d:%d", o.Partition, o.Offset)
		}
		if o.Consumer != "" {
			from += ", read by " + o.Consumer
		}
		line("origin", from+" ("+o.Writer+")")
	}
	line("attempts", text.Count(int64(l.Attempts)))
	if len(l.Held) > 0 {
		line("holds", text.Plural(l.Holds, "later record")+" of its key, from "+text.Safe(l.Held[0].String()))
	}

	if r := l.Record; r == nil {
		fmt.Fprintln(w, "\nIts record has been deleted from the store.")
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

func (a *app) letterSteps(d desk, l *dlq.Detail) (steps []status.Step) {
	spill := d.spill.Name
	if l.State != spillway.Dead {
		return nil
	}
	if l.Record != nil {
		steps = append(steps, status.Step{Why: "Once the cause is fixed, deliver it:", Command: a.suggestOnDesk(spill, "redrive", quoteID(l.ID), "--to", likelyTarget(d.spill))})
	}
	return append(steps, status.Step{Why: "To give up on it, and let the later records of its key go on:", Command: a.open.suggester(spill).Command("dlq", "discard", quoteID(l.ID))})
}
