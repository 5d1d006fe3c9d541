package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/status"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

// writeRepair comes before the verdict, which is on the spill as the repair has left it.
func writeRepair(w io.Writer, r drain.VerifyResult) {
	switch done := r.Repair; {
	case done == nil:
		return
	case done.Restored > 0:
		say(w, "Repaired: %s read from the broker, and stored again.", text.Plural(done.Restored, "record"))
	case r.Unreadable.Records == 0:
		say(w, "Nothing to repair: every staged record can be read.")
	}
	if n := r.Unreadable.Records; n > 0 {
		say(w, "Not repaired: %s.", text.Plural(n, "record"))
	}
	if n := r.Repair.DeadLetters; n > 0 {
		say(w, "Set aside: %s of the class %s. Their keys are not known, so later records of the same keys will be delivered without them.", text.Plural(n, "dead letter"), store.Unreadable)
	}
	if n := r.Repair.Freed; n > 0 {
		say(w, "No longer held: %s whose dead letter cannot be read.", text.Plural(n, "record"))
	}
	fmt.Fprintln(w)
}

// describeUnreadable says how much is at stake, and whether the broker can help.
func describeUnreadable(u drain.Unreadable) string {
	parts := []string{text.Plural(u.Records, "record"), text.Count(u.Undelivered) + " undelivered"}
	for _, count := range []struct {
		n    int64
		what string
	}{
		{u.AtBroker, "still at the broker"},
		{u.NotAtBroker["expired"], "expired at the broker"},
		{u.NotAtBroker["compacted"], "compacted away at the broker"},
		{u.NotAtBroker["replaced"], "gone from the broker with a deleted or truncated log"},
		{u.NotAtBroker["unproven"], "at the broker in a form that cannot be shown to be the staged one"},
		{u.NotAtBroker["no_log"], "with no log to read them from"},
		{u.NotAtBroker["not_asked"], "not looked for at the broker"},
		{u.SetAside, "set aside"},
	} {
		if count.n > 0 {
			parts = append(parts, text.Count(count.n)+" "+count.what)
		}
	}
	return strings.Join(parts, ", ")
}

// repairSteps says what to do about records that cannot be read. brokerLeftOut means that a log may have them, and was not asked.
func repairSteps(suggest status.Suggester, r drain.VerifyResult, brokerLeftOut bool) (steps []status.Step) {
	u, setAside := r.Unreadable, []string{"verify", "--repair", "--set-aside"}
	repairable := u.AtBroker
	if r.Repair == nil {
		repairable += u.NotAtBroker["not_asked"]
	}
	switch {
	case u.Records == 0:
		return nil
	case brokerLeftOut:
		steps = append(steps, suggest.Step("The broker was not asked. To read from it again what it still has:", "verify", "--repair"))
		setAside = append(setAside, "--store-only")
	case repairable > 0:
		return []status.Step{suggest.Step(fmt.Sprintf("Read %s from the broker again, before retention takes them:", text.Plural(repairable, "record")), "verify", "--repair")}
	}
	if u.SetAside < u.Records {
		return append(steps, suggest.Step("What the broker cannot give can come only from a backup of the store or of its packs, so restore that if there is one. "+
			"Otherwise, to go on without those records, as dead letters and with later records of their keys let through:", setAside...))
	}
	if r.States[spillway.Pending] > 0 {
		words := []string{"replay", "--to", "URL"}
		if dead := r.States[spillway.Dead]; dead > replay.DefaultMaxDead/2 { // They count towards the budget.
			words = append(words, "--max-dead", strconv.FormatInt(dead+replay.DefaultMaxDead, 10))
		}
		steps = append(steps, suggest.Step("Deliver the rest:", words...))
	}
	if u.Undelivered > 0 && r.States[spillway.Dead] > 0 {
		steps = append(steps, suggest.Step("If a backup brings the records back, redrive their dead letters. Otherwise give them up. Any that was dead before has kept its class, and dlq list shows it:",
			"dlq", "discard", "--where", text.ShellQuote(`class == "`+string(store.Unreadable)+`"`), "--reason", "REASON"))
	}
	return steps
}
