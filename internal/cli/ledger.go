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

// meaning says what each state is, to someone who sees a ledger for the first time.
var meaning = map[spillway.State]string{
	spillway.Unclaimed:  "copied, but still the application's to consume",
	spillway.Released:   "left to the application",
	spillway.Pending:    "waiting for a replay",
	spillway.Held:       "behind a dead letter of their key",
	spillway.Degraded:   "taken by the fallback, not by the target",
	spillway.Filtered:   "dropped by the filter",
	spillway.Duplicate:  "their unique key was already delivered",
	spillway.Superseded: "replaced by a later record of their key",
	spillway.Dead:       "waiting to be redriven or discarded",
	spillway.Discarded:  "dead letters that were given up",
}

// writeLedger shows the states that have records, and what was lost.
func writeLedger(w io.Writer, l staging.Ledger) {
	width := len(text.Count(l.Staged))
	fmt.Fprintf(w, "  %-11s %*s\n", "staged", width, text.Count(l.Staged))
	for _, state := range spillway.States() {
		if n := l.States[state]; n > 0 {
			fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %-11s %*s  %s", state, width, text.Count(n), meaning[state]), " "))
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

// pendingStep says how to deliver what is pending.
func (a *app) pendingStep(l staging.Ledger) status.Step {
	return status.Step{Why: "To deliver the " + text.Plural(l.States[spillway.Pending], "pending record") + ":", Command: a.open.suggester(l.Spill).Command("replay", "--to", "URL")}
}

// deadSteps say what to do about dead letters, if there are any.
func (a *app) deadSteps(l staging.Ledger) []status.Step {
	dead, held := l.States[spillway.Dead], l.States[spillway.Held]
	if dead+held == 0 {
		return nil
	}
	why := "See why there " + verb(dead, "is", "are") + " " + text.Plural(dead, "dead letter")
	if held > 0 {
		why += ", holding " + text.Plural(held, "later record")
	}
	return []status.Step{
		{Why: why + ":", Command: a.open.suggester(l.Spill).Command("dlq", "summary")},
		{Why: "Once the cause is fixed, deliver them in order:", Command: a.open.suggester(l.Spill).Command("dlq", "redrive", "--all", "--to", "URL")},
	}
}

func verb(n int64, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// orderWarning is the limit of order by key.
const orderWarning = "If the application starts before the replay ends, it sees new records before these older ones."
