package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/staging"
)

// Step is something for a person to do, or to know.
type Step struct {
	Why     string `json:"why"`
	Command string `json:"command,omitempty"`
	// page is what the console says instead, if it has text. onlyLooks means that a read-only console can take the step too.
	page      PageStep
	onlyLooks bool
}

// Suggester builds commands on one spill, ready to paste into a shell.
type Suggester struct {
	Spill string
	// OnlySpill means that the store holds no other spill, so a command need not name this one.
	OnlySpill bool
	// Flags end every command, so that it reaches the same store and broker. They are already quoted.
	Flags []string
	// Origin holds the words that send the spill's imported dead letters back, if their origin is known.
	Origin []string
}

// Deliver is Step for a command that needs a target.
func (s Suggester) Deliver(why string, words ...string) Step {
	return s.Step(why, slices.Concat(words, lo.CoalesceSliceOrEmpty(s.Origin, []string{"--to", "URL"}))...)
}

// Command returns the command line: words, and then the flags that find the spill.
func (s Suggester) Command(words ...string) string {
	var spill []string
	if !s.OnlySpill {
		spill = []string{"--spill", text.ShellQuote(s.Spill)}
	}
	return strings.Join(slices.Concat([]string{"spillway"}, words, spill, s.Flags), " ")
}

// Step returns a step that suggests the command of these words.
func (s Suggester) Step(why string, words ...string) Step {
	return Step{Why: why, Command: s.Command(words...)}
}

// OrderWarning states the limit of order by key.
const OrderWarning = "If the application starts before the replay ends, it sees new records before these older ones."

// nextSteps says what a spill needs, the most urgent first.
func (s *Status) nextSteps(suggest Suggester) (steps []Step) {
	draining, replaying := len(s.Snapshot.Live(store.Drainer)) > 0, len(s.Snapshot.Live(store.Replayer)) > 0
	if !draining && slices.ContainsFunc(s.Snapshot.Partitions, func(p *store.Partition) bool { return p.Intent != nil }) {
		steps = append(steps, suggest.Step("A commit of the group's offsets was interrupted, and may or may not have been made. Nothing is lost; to settle it:", "drain"))
	}
	if s.LastReplay != nil {
		steps = append(steps, s.LastReplay.step())
	}
	if s.Paused {
		steps = append(steps, suggest.Step("Replay is paused. To go on:", "resume").onPage("Replay is paused. To go on, resume it.", ResumeButton))
	}
	if down := s.tenantSteps(); down != nil {
		steps = append(steps, down...)
	} else if len(s.Stuck) > 0 {
		steps = append(steps, suggest.Step("If the target takes other records, and one of these is at fault, set it aside:", "dlq", "add", text.ShellQuote(s.Stuck[0].ID)))
	}
	if waiting := s.States[spillway.Pending] + s.States[spillway.Forwarded]; waiting > 0 && (s.Group != "" || s.FromQueue) {
		steps = append(steps, Step{Why: "The broker shows no lag for the " + lo.Ternary(waiting > s.States[spillway.Pending], "pending and forwarded", "pending") + " records. " + OrderWarning})
	}
	switch {
	case replaying:
		steps = append(steps, s.stallSteps(suggest)...)
	case s.recovering():
	case s.States[spillway.Forwarded] > 0:
		steps = append(steps, s.forwardingStep(suggest))
	default:
		steps = append(steps, PendingSteps(suggest, s.Ledger)...)
	}
	steps = append(steps, s.retryDeadSteps()...)
	switch {
	case s.recovering(): // It restores expired offsets itself.
		return slices.Concat(steps, []Step{s.recoveryStep()}, MissedSteps(suggest, s.Ledger), DeadSteps(suggest, s.Ledger))
	case s.onlySkipped: // Those keep no application stopped.
		return append(steps, s.skippedSteps(suggest)...)
	case draining:
		return slices.Concat(steps, s.expirySteps(suggest), MissedSteps(suggest, s.Ledger), DeadSteps(suggest, s.Ledger))
	}
	return slices.Concat(steps, s.expirySteps(suggest), RestSteps(suggest, s.Ledger))
}

// RestSteps says what to do about the records that are neither pending nor settled.
func RestSteps(suggest Suggester, l staging.Ledger) (steps []Step) {
	steps = protectedSteps(suggest, l)
	if n := Unclaimed(l); n > 0 {
		how := lo.Ternary(l.Protected == nil, "To claim,", "A running watch releases what the application consumes. To claim instead,")
		steps = append(steps, suggest.Step(text.Plural(n, "record")+text.Verb(n, " is", " are")+" staged but not claimed, and will not be replayed. "+how+" stop the application, then run:",
			"drain", "--wait", "5m"))
	}
	steps = append(steps, DeadSteps(suggest, l)...)
	if n := l.States[spillway.Degraded]; n > 0 {
		steps = append(steps, suggest.Step("The fallback took "+text.Plural(n, "record")+" that the target has not seen. To deliver those, after the later records of their keys:",
			"replay", "--include", "degraded", "--to", "URL"))
	}
	if n := l.States[spillway.Filtered]; n > 0 && n == l.Staged-l.States[spillway.Released]-l.States[spillway.Unclaimed] {
		steps = append(steps, suggest.Step("The filter has passed no record, or --max-age has not. If that was wrong, have them judged again, by another filter or with --max-age none:",
			"replay", "--include", "filtered", "--filter", "EXPR", "--force", "--to", "URL"))
	}
	if len(Unsettled(l)) == 0 {
		settled := "Every staged record is settled."
		if len(l.Lost) > 0 {
			settled += " The offsets that were LOST were never staged, and still need their producer."
		}
		steps = append(steps, Step{Why: settled})
	}
	return steps
}

// Unsettled returns the states in which the ledger has records whose work is still to be done.
func Unsettled(l staging.Ledger) []spillway.State {
	states := []spillway.State{spillway.Unclaimed, spillway.Pending, spillway.Forwarded, spillway.Dead, spillway.Held, spillway.Degraded}
	return slices.DeleteFunc(states, func(state spillway.State) bool { return l.States[state] == 0 })
}

// PendingSteps says how to deliver what is pending, if anything is.
func PendingSteps(suggest Suggester, l staging.Ledger) []Step {
	if l.States[spillway.Pending] == 0 {
		return nil
	}
	return []Step{suggest.Deliver("To deliver the "+text.Plural(l.States[spillway.Pending], "pending record")+":", "replay")}
}

// DeadSteps says what to do about dead letters, if there are any.
func DeadSteps(suggest Suggester, l staging.Ledger) []Step {
	dead, held := l.States[spillway.Dead], l.States[spillway.Held]
	if dead+held == 0 {
		return nil
	}
	why := "See why there " + text.Verb(dead, "is", "are") + " " + text.Plural(dead, "dead letter")
	if held > 0 {
		why += ", holding " + text.Plural(held, "later record")
	}
	return []Step{
		suggest.Step(why+":", "dlq", "summary").toSee(why + "."),
		suggest.Deliver("Once the cause is fixed, deliver them"+lo.Ternary(held > 0, " in order:", ":"), "dlq", "redrive", "--all").
			onPage("Once the cause is fixed, press Redrive on that page. A running replay then delivers them; starting one needs a terminal.", DeadLettersPage),
	}
}

// ConflictSteps reports the duplicates whose payloads differ from the record that was delivered.
func ConflictSteps(ctx context.Context, sp *store.Spill) (int64, []Step, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	total, first, err := sp.Conflicts(ctx, 1)
	if err != nil || len(first) == 0 {
		return 0, nil, err
	}
	return total, []Step{{Why: fmt.Sprintf("Check --unique-key: %s had another value than the record that was delivered in its place, such as %s against %s. If those are later events of one order, they have not been delivered.",
		text.Plural(total, "duplicate"), text.Safe(first[0].Duplicate.String()), text.Safe(first[0].Taker.String()))}}, nil
}
