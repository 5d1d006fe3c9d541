package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// writeLedger shows the states that have records, and what was lost.
func writeLedger(w io.Writer, l staging.Ledger) {
	width := len(text.Count(l.Staged))
	fmt.Fprintf(w, "  %-11s %*s\n", "staged", width, text.Count(l.Staged))
	for _, state := range spillway.States() {
		if n := l.States[state]; n > 0 {
			fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %-11s %*s  %s", state, width, text.Count(n), status.Meanings[state]), " "))
		}
	}
	if len(l.Lost) == 0 {
		return
	}
	var ranges []string
	var offsets int64
	for _, lost := range l.Lost {
		offsets += lost.Len()
		ranges = append(ranges, fmt.Sprintf("%s offsets %d to %d", text.Safe(lost.String()), lost.From, lost.To-1))
	}
	fmt.Fprintln(w)
	say(w, "LOST: %s expired at the broker before they could be staged: %s. Only their producer can send those records again.",
		text.Plural(offsets, "offset"), text.List(ranges, 8))
}

func writeSteps(w io.Writer, steps []status.Step) {
	for _, s := range steps {
		fmt.Fprintln(w)
		say(w, "%s", s.Why)
		if s.Command != "" {
			fmt.Fprintln(w, "  "+s.Command)
		}
	}
}

// say writes a paragraph, folded at 100 columns or the width of a narrower terminal.
func say(w io.Writer, format string, args ...any) {
	columns := 100
	if f, ok := w.(*os.File); ok {
		if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 {
			columns = min(columns, width-1)
		}
	}
	fmt.Fprintln(w, text.Wrap(fmt.Sprintf(format, args...), columns))
}
