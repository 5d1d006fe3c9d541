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
	if e := l.outOfMemory; e.count > 0 {
		add("out_of_memory", lag.WeightStopped, "Raise -Xmx or lower max.poll.records, then restart: the error may have ended a consumer's thread.",
			"The log has %s.", l.describe(e, "out-of-memory error"))
	}
	const shorten = "Lower max.poll.records, or raise max.poll.interval.ms, so that a batch ends in time."
	if e := l.pollTimeouts; e.count > 0 {
		add("poll_timeouts", lag.WeightCause+12, shorten,
			"The log has %s. Each time a batch outlasted max.poll.interval.ms, so the consumer left its group and the batch was delivered again.", l.describe(e, "poll time-out"))
	} else if e := l.failedCommits; e.count > 0 {
		add("poll_timeouts", lag.WeightCause, shorten,
			"The log has %s: the consumer had lost its place in the group, most often because a batch outlasted max.poll.interval.ms.", l.describe(e, "refused commit"))
	}
	if e := l.rebalances; e.isStorm() {
		add("rebalancing", lag.WeightCause, "Find what makes members leave: restarts, poll time-outs or a short session.timeout.ms. A group.instance.id lets one restart without a rebalance.",
			"The log has %s.", l.describe(e, "rebalance"))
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
			cause, weight, next = "slow_processing", lag.WeightCause, "Find where the time goes, with --threads or --pid."
		}
		add(cause, weight, next, "costTime of %s: median %s, p90 %s, p99 %s, most %s. At the mean of %s, %s.",
			plural(len(l.costs), "record"), at(50), at(90), at(99), at(100), text.Duration(l.Cost()), throughput(l.Cost()))
	}
	add("log_summary", lag.WeightNote, "The client logs rebalances at level INFO. To see the time for each record, log costTime=MILLISECONDS.",
		"In %s: %s, %s, %s, %s and %s.", plural(l.lines, "line"), plural(exceptions, "exception"), plural(l.pollTimeouts.count, "poll time-out"),
		plural(l.rebalances.count, "rebalance"), plural(l.outOfMemory.count, "out-of-memory error"), plural(len(l.costs), "costTime value"))
	return findings
}

func (l *Log) describe(e events, noun string) string {
	s := fmt.Sprintf("%s, the last on line %s of %s", plural(e.count, noun), text.Count(int64(e.lastLine)), text.Count(int64(l.lines)))
	if len(e.times) == e.count {
		s += " (" + e.times[e.count-1].Format(time.DateTime) + ")"
	}
	return s
}

func (e events) isStorm() bool {
	if len(e.times) == 0 {
		return e.count >= storm
	}
	for i := storm - 1; i < len(e.times); i++ {
		if e.times[i].Sub(e.times[i-storm+1]).Abs() <= stormWindow {
			return true
		}
	}
	return false
}

func commonest(counts map[string]int) string {
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	for i, name := range names {
		names[i] = fmt.Sprintf("%s (%s)", name, text.Count(int64(counts[name])))
	}
	return text.List(names, 4)
}
