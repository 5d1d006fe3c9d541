package drain

import (
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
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

// brokerCount is one count of a queue.
type brokerCount struct {
	// held is the number that is compared: all messages that the queue has.
	held, ready, inFlight, delayed int64
	consumers                      int
	// failed says why there is no count.
	failed string
	// partial means that the broker counted only a part, and estimated that its numbers may be too high or too low.
	partial, estimated bool
	// produced is the broker's running total, and dead the count of the queue's dead-letter queue. Either may be unknown.
	produced, dead *int64
	// oldest is when the oldest message was sent, or zero.
	oldest time.Time
}

// sumBacklogs adds up the counts of a topic's partitions.
func sumBacklogs(topic string, backlogs map[spillway.Partition]source.Backlog) (c brokerCount, found bool) {
	produced, producedKnown := int64(0), true
	for p, b := range backlogs {
		if p.Topic != topic {
			continue
		}
		found = true
		c.ready, c.inFlight, c.delayed = c.ready+b.Ready, c.inFlight+lo.FromPtr(b.InFlight), c.delayed+lo.FromPtr(b.Delayed)
		c.partial, c.estimated = c.partial || b.AtLeast, c.estimated || b.Estimated
		c.consumers = max(c.consumers, lo.FromPtr(b.Consumers))
		produced, producedKnown = produced+lo.FromPtr(b.Produced), producedKnown && b.Produced != nil
		if !b.Oldest.IsZero() && (c.oldest.IsZero() || b.Oldest.Before(c.oldest)) {
			c.oldest = b.Oldest
		}
	}
	c.held = c.ready + c.inFlight + c.delayed
	if found && producedKnown {
		c.produced = &produced
	}
	if c.partial {
		c.failed = "that takes reading it all"
	}
	return c, found
}

// countCheck is what a run knows of one queue, to check what it took against the broker's counts.
type countCheck struct {
	topic string
	// before is the count from when the run first took from the queue. begun means that it has been made.
	before brokerCount
	begun  bool
	// precounted is a group's backlog as the checks found it, for as long as no consumer can have changed it.
	precounted *brokerCount
	// consumersCounted is when consumers were last looked for.
	consumersCounted time.Time
	// taken were acknowledged. unacknowledged were only received, and lost are in the
	// ledger as such: the counts may or may not include either.
	taken, unacknowledged, lost int64
	// shared means that others consumed the queue meanwhile, and expiring that its messages could expire.
	shared, expiring bool
	// ttlUnknown means that the queue's own time to live could not be read.
	ttlUnknown  bool
	deadLetters string
	// wasEmpty means that a run which follows has compared the counts, when it first found the queue empty.
	// missing is what that showed: new messages would hide it from the count at the end.
	wasEmpty bool
	missing  *Count
}

// compare judges a count made after the run.
func (b *countCheck) compare(after brokerCount) Count {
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
	estimated, about := b.before.estimated || after.estimated, ""
	if estimated {
		about = "about "
	}
	seen := fmt.Sprintf("The broker counted %s%s in %s before the drain and %s%s after it, and the drain took %s",
		about, text.Plural(b.before.held, "message"), name, about, text.Count(after.held), text.Count(b.taken))
	gone := b.before.held - b.taken - after.held
	produced, dead := growth(b.before.produced, after.produced), growth(b.before.dead, after.dead)
	unsure := b.unacknowledged + b.lost
	if gone >= 0 && gone <= unsure || gone < 0 && gone+produced >= 0 && gone+produced <= unsure {
		c.Verdict = CountsAgree
		return c
	}
	shared, moved := b.shared || after.consumers > 0, ""
	if dead > 0 {
		moved = fmt.Sprintf(" Its dead-letter queue %s grew by about %s meanwhile: look there, and drain that too.", text.Safe(b.deadLetters), text.Count(dead))
	}
	unstaged := fmt.Sprintf("%s: %s%s left it without being staged.", seen, about, text.Count(gone-unsure))
	switch {
	case gone > 0 && shared:
		return verdict(CountsFewer, "%s Others were consuming it, and may have taken them.%s", unstaged, moved)
	case gone > 0 && dead > 0:
		return verdict(CountsMissing, "%s%s", unstaged, moved)
	case estimated:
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
