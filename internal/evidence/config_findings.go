package evidence

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

const (
	suspect = lag.WeightNote + 5
	// tightBudget is what the Java client's defaults leave for a record.
	tightBudget = 600 * time.Millisecond
	giveLogged  = "give the ConsumerConfig values that the Java client logs when it starts"
)

// findings flags the settings that cause lag. cost is a record's measured time, or 0, and writer the client of the log.
func (c *config) findings(cost time.Duration, writer *client) (findings []lag.Finding) {
	d := cmp.Or(writer.config, c.dialect)
	if d == nil && writer != unknownClient {
		return []lag.Finding{{
			Cause: "consumer_config", Weight: suspect,
			Evidence: "Not checked: the log was written by " + writer.name + ", and only the settings of the Java client and of librdkafka are known.",
			Next:     "If the settings are another consumer's, check them without --log.",
		}}
	}
	// Consumers with the same finding share it.
	owners := map[lag.Finding][]string{}
	for _, consumer := range c.consumers {
		j := judgement{consumerConfig: consumer, dialect: cmp.Or(d, javaDialect), guessed: d == nil && !consumer.streams}
		if consumer.streams {
			j.dialect = streamsDialect
		} else if consumer.logged {
			j.dialect = javaDialect
		}
		for _, f := range j.judge(cost) {
			if owners[f] == nil {
				findings = append(findings, f)
			}
			owners[f] = append(owners[f], consumer.label())
		}
	}
	if lo.CountBy(c.consumers, func(c *consumerConfig) bool { return !c.supposed }) > 1 {
		for i, f := range findings {
			findings[i].Evidence = "For " + text.List(lo.Uniq(owners[f]), 5) + ": " + f.Evidence
		}
	}
	return findings
}

func (c *consumerConfig) label() string {
	name := "the consumer"
	if group := cmp.Or(c.values[applicationID], c.values[groupID]).text; group != "null" && plainName().MatchString(group) {
		name = "group " + group
	} else if c.inherited {
		name = "any consumer without settings of its own"
	}
	if len(c.about) == 0 {
		return name
	}
	return name + " (" + strings.Join(c.about, ", ") + ")"
}

// judgement gathers the findings of one consumer.
type judgement struct {
	*consumerConfig
	*dialect
	// guessed means that nothing shows which client it is.
	guessed  bool
	findings []lag.Finding
}

func (j *judgement) add(weight int, next, format string, args ...any) {
	j.findings = append(j.findings, lag.Finding{Cause: "consumer_config", Weight: weight, Next: next, Evidence: fmt.Sprintf(format, args...)})
}

func (j *judgement) judge(cost time.Duration) []lag.Finding {
	poll := j.poll(cost)
	j.fetch()
	if !strings.EqualFold(j.values[groupProtocol].text, "consumer") { // In the newer protocol the broker sets the session and the assignor.
		j.session()
	}
	if j.supposed {
		for i := range j.findings {
			j.findings[i].Evidence = "If the application's own code passes on the keys that Spring ignores: " + j.findings[i].Evidence
		}
		return j.findings
	}
	j.gaps()
	set := lo.Filter(numberNames, func(name string, _ int) bool { return lo.HasKey(j.values, name) })
	fallbacks := lo.Filter(set, func(name string, _ int) bool { return j.values[name].fallback })
	next := "Another profile, the environment or the code may set other values."
	switch {
	case j.logged && len(set) == len(numberNames):
		next = "Look elsewhere."
	case j.logged:
		next = "The client logs every setting, so this block is cut. Give all of it."
	case j.dialect != librdkafkaDialect:
		next += " To be sure, " + giveLogged + "."
	}
	switch all := j.origins(numberNames...); {
	case len(j.findings) > 0:
		if !slices.ContainsFunc(j.findings, func(f lag.Finding) bool { return strings.HasPrefix(f.Evidence, poll) }) {
			j.add(lag.WeightNote, next, "%s %s", poll, j.origins(pollRecords, pollInterval))
		}
	case j.logged && (!slices.Contains(set, pollRecords) || !slices.Contains(set, pollInterval)):
		j.add(lag.WeightNote, next, "The block lacks a poll setting, so its default was assumed. %s %s", poll, all)
	case len(set) == 0:
		j.add(lag.WeightNote, next, "The file has no poll, fetch or session setting, so only defaults were checked. %s %s", poll, all)
	case len(fallbacks) > 0:
		j.add(lag.WeightNote, next, "What the environment gives for %s is not known. %s %s", text.List(fallbacks, 0), poll, all)
	default:
		j.add(lag.WeightNote, next, "The poll, fetch and session settings look sound. %s %s", poll, all)
	}
	return j.findings
}

// number returns a setting or its default. ok is false if it cannot be read, or the client has no such setting.
func (j *judgement) number(name string) (n int64, ok bool) {
	n, ok = j.defaults[name]
	if v, isSet := j.values[name]; isSet && ok {
		n, ok = settingNumber(name, v.text)
		return n, ok && (!v.verbatim || !strings.ContainsFunc(v.text, unicode.IsLetter))
	}
	return n, ok
}

func (j *judgement) numbers(a, b string) (x, y int64, ok bool) {
	x, okX := j.number(a)
	y, okY := j.number(b)
	return x, y, okX && okY
}

var (
	isoDuration = regexp.MustCompile(`(?i)^P(\d+D)?T?([\d.HMS]*)$`)
	// dataSize is Spring's, whose KB has 1,024 bytes.
	dataSize = regexp.MustCompile(`(?i)([KMG])B$`)
)

func settingNumber(name, value string) (int64, bool) {
	n, err := strconv.ParseInt(strings.ReplaceAll(value, "_", ""), 10, 64)
	if err != nil && strings.HasSuffix(name, ".ms") {
		var d time.Duration
		d, err = text.ParseDuration(strings.ToLower(isoDuration.ReplaceAllString(value, "$1$2")))
		n = d.Milliseconds()
	} else if err != nil && strings.HasSuffix(name, ".bytes") {
		n, err = text.ParseSize(dataSize.ReplaceAllString(value, "${1}iB"))
	}
	return n, err == nil && n >= 0 && n < 1<<31 && (n > 0 || name != pollRecords)
}

// origins says which of the settings are the file's, and which are defaults.
func (j *judgement) origins(names ...string) string {
	titles := []string{"From the file", "From the default of a placeholder, which the environment may replace", "Not in the file, so the default of " + j.owner}
	var lists [3][]string
	for _, name := range names {
		n, ok := j.number(name)
		v, isSet := j.values[name]
		if i := lo.If(!isSet, 2).ElseIf(v.fallback, 1).Else(0); ok {
			lists[i] = append(lists[i], fmt.Sprintf("%s=%d", j.nameOf(name), n))
		}
	}
	var sentences []string
	for i, list := range lists {
		if len(list) > 0 {
			sentences = append(sentences, titles[i]+": "+text.List(list, 0)+".")
		}
	}
	if j.guessed && slices.Contains(names, pollRecords) {
		sentences = append(sentences, "No key shows which client it is. If it is librdkafka, there is no max.poll.records, and one record has the whole interval.")
	}
	if j.values[pollInterval].recent && slices.Contains(names, pollInterval) {
		sentences = append(sentences, "Spring Boot before 3.5 ignores max-poll-interval.")
	}
	return strings.Join(sentences, " ")
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// poll returns a sentence with the time for each record, or "" if that is not known.
func (j *judgement) poll(cost time.Duration) (sentence string) {
	records, interval, ok := j.numbers(pollRecords, pollInterval)
	next := "Lower max.poll.records, or raise max.poll.interval.ms."
	if !lo.HasKey(j.defaults, pollRecords) {
		interval, ok = j.number(pollInterval)
		records, next = 1, librdkafka.shorten
		sentence = fmt.Sprintf("max.poll.interval.ms=%d leaves %s for each record, or for each batch that the application gathers.", interval, text.Duration(millis(interval)))
	}
	if !ok {
		return ""
	}
	budget, origins := millis(interval)/time.Duration(records), j.origins(pollRecords, pollInterval)
	if sentence == "" {
		sentence = fmt.Sprintf("max.poll.records=%d and max.poll.interval.ms=%d leave %s for each record.", records, interval, text.Duration(budget))
	}
	switch {
	case cost > 0 && cost >= budget:
		if fits := millis(interval) / cost; records > 1 && fits > 0 {
			next = fmt.Sprintf("Set max.poll.records to %d or less, or raise max.poll.interval.ms.", max(1, fits/2))
		} else {
			next = fmt.Sprintf("Raise max.poll.interval.ms to %d or more.", 2*records*cost.Milliseconds())
		}
		j.add(lag.WeightCause+13, next, "%s One takes %s, so a full batch outlasts the interval: the consumer leaves its group, and the batch is delivered again. %s",
			sentence, text.Duration(cost), origins)
	case cost > budget/2, cost == 0 && budget < tightBudget:
		j.add(suspect+2, next, "%s A backlog fills every batch, and if records take longer the consumer leaves its group, and the batch is delivered again. %s", sentence, origins)
	}
	return sentence
}

func (j *judgement) fetch() {
	if least, wait, ok := j.numbers(fetchMinBytes, fetchMaxWait); ok && (least >= 100_000 || least > 1 && wait > 500) {
		j.add(suspect, "Lower fetch.min.bytes or "+j.nameOf(fetchMaxWait)+", if the lag is small and steady.",
			"fetch.min.bytes=%d makes the broker hold each fetch for up to %s (%s) while less than that waits. %s",
			least, text.Duration(millis(wait)), j.nameOf(fetchMaxWait), j.origins(fetchMinBytes, fetchMaxWait))
	}
}

func (j *judgement) session() {
	origins := j.origins(sessionTimeout, heartbeat)
	switch session, beat, ok := j.numbers(sessionTimeout, heartbeat); {
	case !ok:
	case session < 10_000 || beat*3 > session:
		j.add(suspect, "Use the defaults: session.timeout.ms=45000 and heartbeat.interval.ms=3000.",
			"With session.timeout.ms=%d and heartbeat.interval.ms=%d, a pause for GC or a few late heartbeats start a rebalance. %s", session, beat, origins)
	case session > 120_000:
		j.add(suspect, "Lower session.timeout.ms, unless static members need that long to restart.",
			"With session.timeout.ms=%d, the partitions of a consumer that has died wait %s for another. %s", session, text.Duration(millis(session)), origins)
	}
	if s := strings.ToLower(j.values[assignors].text); eagerAssignor.MatchString(s) && !strings.Contains(s, "cooperative") && j.cooperative != "" {
		j.add(suspect-1, j.cooperative, "partition.assignment.strategy names no cooperative assignor, so each rebalance stops the whole group.")
	}
}

var eagerAssignor = regexp.MustCompile(`range|roundrobin|stickyassignor`)

// gaps says what was not understood, or has no effect.
func (j *judgement) gaps() {
	if len(j.ignored) > 0 {
		j.add(suspect+1, "Write the client's own name, with its dots, under spring.kafka.consumer.properties, as in spring.kafka.consumer.properties.max.poll.interval.ms.",
			"Spring does not pass %s to the client. Unless the application's own code does, that has no effect.", text.List(j.ignored, 5))
	}
	if len(j.unknown) > 0 {
		j.add(suspect-2, "Check the spelling. If the application reads such a key itself, "+giveLogged+".",
			"Not understood, and so not checked: %s. Only the settings of the Java client and of librdkafka are known.", text.List(j.unknown, 5))
	}
	var unread, unfilled []string
	for _, name := range slices.Concat(numberNames, []string{assignors, groupProtocol}) {
		v, isSet := j.values[name]
		_, isNumber := j.number(name)
		switch {
		case !isSet:
		case strings.ContainsAny(v.text, "${"):
			unfilled = append(unfilled, j.nameOf(name))
		case name == pollRecords && !lo.HasKey(j.defaults, name):
			j.add(suspect-2, "Limit the batch in the application's own settings.", "max.poll.records is set, but the log was written by %s, which has no such setting.", j.owner)
		case !isNumber && slices.Contains(numberNames, name):
			unread = append(unread, j.nameOf(name))
		}
	}
	const giveValues = "Give a copy with the values that the application runs with."
	if len(unfilled) > 0 {
		j.add(suspect-2, giveValues, "Not checked, since the value is a placeholder that the file does not fill in: %s.", text.List(unfilled, 0))
	}
	if len(unread) > 0 {
		j.add(suspect-2, giveValues, "Not checked, since the value is no number that the client takes: %s.", text.List(unread, 0))
	}
	if len(j.replaced) > 0 {
		j.add(suspect-2, "If those are the settings of several consumers, give one at a time.", "Set more than once, and only one of the values was checked: %s.", text.List(j.replaced, 0))
	}
}
