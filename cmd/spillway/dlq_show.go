package main

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/jsonl"
	"github.com/spillway/spillway/internal/text"
)

// shownBytes and shownHeaders keep a large record from flooding the terminal.
const (
	shownBytes   = 4096
	shownHeaders = 50
)

func newDLQShow(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Show a dead letter: its record, its failures and what it holds",
		Long: `Show a dead letter, also one that has since been redriven or discarded. Bytes that are not
printable are escaped, and a value is cut after 4 KiB. --json gives the whole record, exactly.`,
		Example: `  spillway dlq show orders:3:1042
  spillway dlq show orders:3:1042 --json | jq -r .record.value`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseIDs(args)
			if err != nil {
				return err
			}
			if len(ids) != 1 {
				return usage("give the ID of one dead letter, such as orders:3:1042. See them with: spillway dlq list")
			}
			d, err := a.openDesk(cmd.Context())
			if err != nil {
				return err
			}
			l, err := d.Get(cmd.Context(), ids[0])
			if err != nil {
				return err
			}
			out := struct {
				*dlq.Detail
				Record json.RawMessage `json:"record"`
			}{Detail: l}
			if l.Record != nil && a.json {
				out.Record = jsonl.AppendRecord(nil, l.Record)
			}
			return a.print(out, func(w io.Writer) {
				writeLetter(w, l)
				writeSteps(w, a.letterSteps(d.spill.Name, l))
			})
		},
	}
}

func writeLetter(w io.Writer, l *dlq.Detail) {
	line := func(name, value string) { fmt.Fprintf(w, "  %-10s %s\n", name, value) }
	fmt.Fprintf(w, "Dead letter %s\n", text.Safe(l.ID.String()))
	line("state", string(l.State))
	if l.Reason != "" {
		line("reason", text.Safe(l.Reason))
	}
	line("class", string(l.Class))
	line("error", text.Safe(l.Error))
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
			line("header", printable([]byte(h.Key))+": "+printable(h.Value))
		}
		if more := len(r.Headers) - shownHeaders; more > 0 {
			line("header", fmt.Sprintf("(%s more; --json gives all)", text.Count(int64(more))))
		}
		line("value", printable(r.Value))
	}

	fmt.Fprintln(w, "\nLatest failures")
	for _, f := range l.History {
		fmt.Fprintf(w, "  %s  %-11s %s\n", f.At.Format(time.RFC3339), f.Class, text.Clip(text.Safe(f.Error), 200))
	}
}

// printable returns a record's bytes as one line for a terminal.
func printable(b []byte) string {
	switch {
	case b == nil:
		return "(null)"
	case len(b) == 0:
		return "(empty)"
	case len(b) > shownBytes:
		return fmt.Sprintf("%s… (%s in all; --json gives it whole)", text.Safe(string(b[:shownBytes])), text.Bytes(int64(len(b))))
	}
	return text.Safe(string(b))
}

func (a *app) letterSteps(spill string, l *dlq.Detail) (steps []step) {
	if l.State != spillway.Dead {
		return nil
	}
	if l.Record != nil {
		steps = append(steps, step{"Once the cause is fixed, deliver it:", a.suggest(spill, "dlq", "redrive", quoteID(l.ID), "--to", "URL")})
	}
	return append(steps, step{"To give up on it, and let the later records of its key go on:", a.suggest(spill, "dlq", "discard", quoteID(l.ID))})
}
