package drain

import (
	"fmt"

	"github.com/spillway/spillway/internal/text"
)

// Count compares what a run took from one queue with what the broker counted before and after.
type Count struct {
	Topic string `json:"topic"`
	// Before and After are nil where the broker did not count, or counted only a part.
	Before *int64 `json:"before"`
	After  *int64 `json:"after"`
	// Taken counts the messages whose acknowledgement the broker accepted, with those that were staged already.
	Taken int64 `json:"taken"`
	// Verdict is one of the Counts constants.
	Verdict string `json:"verdict"`
	// Detail says, in sentences that are safe for a terminal, what is known and what to do. It is empty if the counts agree.
	Detail string `json:"detail,omitempty"`
}

// The verdicts of a [Count].
const (
	// CountsAgree means that the broker's count fell by what was taken.
	CountsAgree = "agree"
	// CountsMissing means that messages left the queue without being staged, and that
	// nothing normal is known to explain it. Its Detail is also among [Result.Gaps].
	CountsMissing = "missing"
	// CountsFewer means that messages left without being staged, while others consumed the queue or its messages could expire.
	CountsFewer = "fewer"
	// CountsMore means that the queue holds more than the run would have left: new messages, or some that it took.
	CountsMore = "more"
	// CountsApproximate means that the counts differ, and are too rough to show anything by that.
	CountsApproximate = "approximate"
	// CountsUnknown means that a count could not be made.
	CountsUnknown = "unknown"
)

// reading is one count of a queue.
type reading struct {
	held int64
	// failed says why there is no count.
	failed string
	rough  bool
	// consumers and inFlight mean that someone subscribes to the queue, or holds messages of it.
	consumers, inFlight bool
	// produced is the broker's running total, and dead the count of the queue's dead-letter queue. Either may be unknown.
	produced, dead *int64
}

// balance is all that is known of one queue in a run.
type balance struct {
	topic  string
	before reading
	// taken were acknowledged. doubtful were received and not acknowledged, and lost are in the
	// ledger as such: the counts may or may not include either.
	taken, doubtful, lost int64
	// shared means that others consumed the queue meanwhile, and expiring that its messages could expire.
	shared, expiring bool
	// ttlUnknown means that the queue's own time to live could not be read.
	ttlUnknown  bool
	deadLetters string
}

// compare judges a count made after the run.
func (b *balance) compare(after reading) Count {
	c, name := Count{Topic: b.topic, Taken: b.taken}, text.Safe(b.topic)
	if b.before.failed == "" {
		c.Before = new(b.before.held)
	}
	if after.failed == "" {
		c.After = new(after.held)
	}
	verdict := func(verdict, format string, args ...any) Count {
		c.Verdict, c.Detail = verdict, fmt.Sprintf(format, args...)
		return c
	}
	switch {
	case c.After == nil:
		return verdict(CountsUnknown, "What is left in %s was not counted (%s), so what the drain took was not checked against it. To see what is left, run lag.", name, after.failed)
	case c.Before == nil:
		return verdict(CountsUnknown, "The backlog of %s was not counted before the drain (%s), so what the drain took was not checked against it. It is now %s.", name, b.before.failed, text.Count(after.held))
	}
	rough, about := b.before.rough || after.rough, ""
	if rough {
		about = "about "
	}
	seen := fmt.Sprintf("The broker counted %s%s in %s before the drain and %s%s after it, and the drain took %s",
		about, text.Plural(b.before.held, "message"), name, about, text.Count(after.held), text.Count(b.taken))
	gone := b.before.held - b.taken - after.held
	produced, dead := growth(b.before.produced, after.produced), growth(b.before.dead, after.dead)
	unsure := b.doubtful + b.lost
	if gone >= 0 && gone <= unsure || gone < 0 && gone+produced >= 0 && gone+produced <= unsure {
		c.Verdict = CountsAgree
		return c
	}
	shared, moved := b.shared || after.consumers, ""
	if dead > 0 {
		moved = fmt.Sprintf(" Its dead-letter queue %s grew by about %s meanwhile: look there, and drain that too.", text.Safe(b.deadLetters), text.Count(dead))
	}
	unstaged := fmt.Sprintf("%s: %s%s left it without being staged.", seen, about, text.Count(gone-unsure))
	switch {
	case gone > 0 && shared:
		return verdict(CountsFewer, "%s Others were consuming it, and may have taken them.%s", unstaged, moved)
	case gone > 0 && dead > 0:
		return verdict(CountsMissing, "%s%s", unstaged, moved)
	case rough:
		return verdict(CountsApproximate, "%s. These counts are approximate, so the difference of %s proves neither a loss nor a repeat. To see what is left, run lag in a minute.%s",
			seen, text.Count(max(gone, -gone)), moved)
	case gone > 0 && b.expiring:
		return verdict(CountsFewer, "%s Its messages have a time to live, so they may have expired.", unstaged)
	case gone > 0 && b.ttlUnknown:
		return verdict(CountsMissing, "%s No consumer was seen. If the queue has a time to live, which could not be read, they may have expired. %s", unstaged, whereToLook)
	case gone > 0:
		return verdict(CountsMissing, "%s No consumer was seen, and no time to live explains it. %s", unstaged, whereToLook)
	case produced > 0 && gone+produced >= 0:
		return verdict(CountsMore, "%s. Producers sent more meanwhile.", seen)
	}
	return verdict(CountsMore, "%s: together, %s more than before. Either those arrived meanwhile, from producers or back from a consumer, "+
		"or the broker dropped acknowledgements and still holds messages that are staged. If nothing sends to it, drain again before you start the application, and expect repeats.", seen, text.Count(-gone))
}

const whereToLook = "They may have been purged, dropped at a delivery limit, or taken by a reader that the broker does not count: look in its dead-letter queue, if it has one, and in the broker's log."

// growth is 0 where a count is unknown.
func growth(before, after *int64) int64 {
	if before == nil || after == nil {
		return 0
	}
	return max(0, *after-*before)
}
