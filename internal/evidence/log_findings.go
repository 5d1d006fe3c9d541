package evidence

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

const (
	// So many rebalances within stormWindow are more than a start or a deployment makes.
	storm, stormWindow = 5, 10 * time.Minute
	manyExceptions     = 10
)

// Findings says what the log shows. A log may span weeks, so each finding says where its last event is.
func (l *Log) Findings() (findings []lag.Finding) {
	add := func(cause string, weight int, next, format string, args ...any) {
		findings = append(findings, lag.Finding{Cause: cause, Weight: weight, Next: next, Evidence: fmt.Sprintf(format, args...)})
	}
	if e, c := l.eventsOf(outOfMemory); e.count > 0 {
		add("out_of_memory", lag.WeightStopped, c.memory+", then restart: the error may have ended a consumer's thread.",
			"The log has %s.", l.describe(outOfMemory))
	}
	if f, ok := l.timeouts(); ok {
		findings = append(findings, f)
	}
	if e, _ := l.eventsOf(slowHandler); e.count > 0 { // Only Sarama logs this.
		add("slow_processing", lag.WeightCause-2, "Find what the handler waits for. Raising Consumer.MaxProcessingTime ends these lines, but makes it no faster.",
			"The log has %s. Each time the handler took no record for longer than Consumer.MaxProcessingTime, so Sarama stopped fetching that partition for a while.", l.describe(slowHandler))
	}
	e, c := l.eventsOf(rebalance)
	if most := e.busiest(stormWindow); len(most) >= storm {
		first, last := most[0], most[len(most)-1]
		add("rebalancing", lag.WeightCause, c.steady(), "The log has %s. One group had %s within %s.%s", l.describe(rebalance), text.Count(int64(len(most))),
			text.Duration(max(time.Second, last.at.Sub(first.at).Abs().Round(time.Second))),
			lo.Ternary(last.dateless, " The lines have no date, and are taken to be from one day.", ""))
	}
	exceptions := lo.Sum(lo.Values(l.exceptions))
	if exceptions+len(l.causes) > 0 {
		weight, causes := lag.WeightNote+2, ""
		if exceptions >= manyExceptions {
			weight = lag.WeightSymptom + 5
		}
		if len(l.causes) > 0 {
			causes = " Their causes: " + commonest(l.causes) + "."
		}
		add("exceptions", weight, "Search the log for the commonest. A record that fails again and again holds up its partition.",
			"The log names %s: %s.%s", plural(exceptions, "exception"), cmp.Or(commonest(l.exceptions), "only causes are left"), causes)
	}
	if len(l.costs) > 0 {
		slices.Sort(l.costs)
		at := func(percent int) string {
			return text.Duration(time.Duration(float64(l.costs[(len(l.costs)*percent+99)/100-1]) * 1e6))
		}
		cause, weight, next := "processing_time", lag.WeightNote+3, "Give that rate, times a consumer's threads, to spillway plan --consumer-rate."
		if l.Cost() >= slow {
			cause, weight, next = "slow_processing", lag.WeightCause, "Find where the time goes: in a JVM, with --threads or --pid."
		}
		add(cause, weight, next, "costTime of %s: median %s, p90 %s, p99 %s, most %s. At the mean of %s, %s.",
			plural(len(l.costs), "record"), at(50), at(90), at(99), at(100), text.Duration(l.Cost()), throughput(l.Cost()))
	}
	return append(findings, l.summary(exceptions))
}

var nouns = [kinds]string{
	pollTimeout: "poll time-out", refusedCommit: "refused commit", dropped: "lost group membership",
	rebalance: "rebalance", slowHandler: "abandoned subscription", outOfMemory: "out-of-memory error",
}

func counted(n int, k kind) string { return plural(n, nouns[k]) }

// eventsOf returns the events of a kind, and the client that logged the last of them.
func (l *Log) eventsOf(k kind) (*events, *client) {
	e := &l.events[k]
	if e.count > 0 && e.last().writer != nil {
		return e, e.last().writer
	}
	return e, l.client()
}

// timeouts gives the surest sign that the consumer lost its place in the group. The weaker ones follow from it.
func (l *Log) timeouts() (f lag.Finding, ok bool) {
	found := func(cause string, weight int, k kind, meaning, next string) (lag.Finding, bool) {
		return lag.Finding{Cause: cause, Weight: weight, Evidence: "The log has " + l.describe(k) + meaning, Next: cmp.Or(next, unknownClient.shorten)}, true
	}
	if e, c := l.eventsOf(pollTimeout); e.count > 0 {
		return found("poll_timeouts", lag.WeightCause+12, pollTimeout,
			". Each time the application did not poll within max.poll.interval.ms, so the consumer left its group, and what it had not committed was delivered again.", c.shorten)
	}
	lost, c := l.eventsOf(dropped)
	if lost.count > 0 && c.droppedWhenSlow != "" {
		return found("poll_timeouts", lag.WeightCause+6, dropped,
			". Each time the broker had dropped the consumer, and what it had not committed was delivered again. "+c.droppedWhenSlow+". A stalled process or network looks the same.", c.shorten)
	}
	// librdkafka says when its session has ended, which explains the commits that are then refused.
	if e, writer := l.eventsOf(refusedCommit); e.count > 0 && (lost.count == 0 || c != librdkafka) {
		return found("poll_timeouts", lag.WeightCause, refusedCommit,
			": the consumer had lost its place in the group, most often because a batch outlasted max.poll.interval.ms.", writer.shorten)
	}
	if lost.count > 0 {
		next := "Look for pauses of the process, CPU throttling, and trouble with the network or the group's coordinator. To ride those out, raise " + cmp.Or(c.session, unknownClient.session) + "."
		if c == javaClient {
			next += " An old client logs no more than this for a batch that outlasts max.poll.interval.ms."
		}
		return found("session_timeouts", lag.WeightCause, dropped,
			". Each time the broker had no heartbeat or rejoin from the consumer in time, and what it had not committed was delivered again.", next)
	}
	return f, false
}

// steady is the advice for too many rebalances.
func (c *client) steady() string {
	next := "Find what makes members leave: restarts, slow handlers or lost heartbeats."
	if c.session != "" {
		next += " For the last, raise " + c.session + "."
	}
	if c.static != "" {
		next += " With " + c.static + ", a member can restart without a rebalance."
	}
	return next
}

// summary gives the counts. It gives no zero for what the log could hold in words that are not known, or at a level that is off.
func (l *Log) summary(exceptions int) lag.Finding {
	c := l.client()
	var counts []string
	if exceptions > 0 {
		counts = append(counts, plural(exceptions, "exception"))
	}
	for k, e := range l.events {
		if e.count > 0 {
			counts = append(counts, counted(e.count, kind(k)))
		}
	}
	if len(l.costs) > 0 {
		counts = append(counts, plural(len(l.costs), "costTime value"))
	}
	if l.errorLines > 0 {
		counts = append(counts, plural(l.errorLines, l.unit)+" at level ERROR")
	}
	f := lag.Finding{Cause: "log_summary", Weight: lag.WeightNote, Next: "To see the time for each record, log costTime=MILLISECONDS."}
	f.Evidence = fmt.Sprintf("In %s: %s.", plural(l.lines, l.unit), cmp.Or(text.List(counts, 0), "nothing that Spillway knows as a cause of lag"))
	switch rebalances := &l.events[rebalance]; {
	case c == unknownClient:
		names := lo.Compact(lo.Map(logClients, func(c *client, _ int) string { return c.name }))
		f.Evidence += " The client that wrote it is not known, so its time-outs and rebalances may have been missed."
		f.Next = "Check that the log holds the client's own lines. Spillway knows those of " + text.List(names, 0) + ". " + f.Next
	case rebalances.count == 0:
		f.Evidence += " The client is " + c.name + ". No rebalance is logged, which does not show that there was none."
		f.Next = c.logsRebalances + " " + f.Next
	default:
		f.Evidence += " The client is " + c.name + "."
	}
	switch e := &l.events[rebalance]; {
	case e.untimed > 0:
		f.Evidence += " The time of " + counted(e.untimed, rebalance) + " could not be read, so their rate is not known."
		f.Next = "Give a log with times, as from kubectl logs --timestamps. " + f.Next
	case e.count >= storm && len(e.busiest(stormWindow)) < storm:
		f.Evidence += fmt.Sprintf(" No group had %d rebalances within %s.", storm, text.Duration(stormWindow))
	}
	return f
}

func (l *Log) describe(k kind) string {
	e := &l.events[k]
	s := fmt.Sprintf("%s, the last %s %s of %s", counted(e.count, k), lo.Ternary(l.unit == "line", "on line", "in entry"),
		text.Count(int64(e.last().line)), text.Count(int64(l.lines)))
	if e.last().known() {
		return s + " (" + e.last().shown + ")"
	}
	return s + " (its time could not be read)"
}

func commonest(counts map[string]int) string {
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	for i, name := range names {
		names[i] = fmt.Sprintf("%s (%s)", name, text.Count(int64(counts[name])))
	}
	return text.List(names, 4)
}
