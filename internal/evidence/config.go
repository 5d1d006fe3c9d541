package evidence

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// defaults are those of Kafka's Java client, from 3.0 on.
var defaults = map[string]int64{
	"max.poll.records": 500, "max.poll.interval.ms": 300_000, "fetch.min.bytes": 1, "fetch.max.wait.ms": 500,
	"session.timeout.ms": 45_000, "heartbeat.interval.ms": 3000,
}

// springNames are Spring Boot's, where they differ by more than dashes.
var springNames = map[string]string{"fetch.min.size": "fetch.min.bytes", "fetch.max.wait": "fetch.max.wait.ms", "heartbeat.interval": "heartbeat.interval.ms"}

var otherNames = strings.Fields(`bootstrap.servers group.id group.protocol partition.assignment.strategy enable.auto.commit auto.offset.reset key.deserializer value.deserializer`)

// Config is a consumer's settings that bear on lag.
type Config struct {
	// numbers lacks those that could not be read.
	numbers map[string]int64
	words   map[string]string
}

// ParseConfig picks a Kafka consumer's settings, also under a framework's prefix or in Spring's spelling.
func ParseConfig(settings map[string]string) (*Config, error) {
	c := &Config{numbers: maps.Clone(defaults), words: map[string]string{}}
	names := slices.Concat(slices.Collect(maps.Keys(defaults)), slices.Collect(maps.Keys(springNames)), otherNames)
	for key, value := range settings {
		key = "." + strings.NewReplacer("-", ".", "_", ".", "[", ".", "]", "", `"`, "").Replace(strings.ToLower(key))
		i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(key, "."+name) })
		if i < 0 || strings.Contains(key, ".producer.") || strings.Contains(key, ".zookeeper.") || strings.Contains(key, ".group.m") {
			continue
		}
		name := cmp.Or(springNames[names[i]], names[i])
		value, _, _ = strings.Cut(value, " #")
		value = strings.Trim(value, " \t\u00a0\"',")
		_, isNumber := defaults[name]
		if earlier, ok := c.words[name]; ok && earlier != value {
			if isNumber {
				return nil, fmt.Errorf("it sets %s twice, under different names; give one consumer's settings", name)
			}
			value = max(value, earlier) // The same whatever the order.
		}
		c.words[name] = value
		if n, ok := settingNumber(name, value); ok && isNumber {
			c.numbers[name] = n
		} else {
			delete(c.numbers, name)
		}
	}
	if len(c.words) == 0 {
		return nil, errors.New("it holds no setting of a Kafka consumer; give a properties file with lines such as max.poll.records=500")
	}
	return c, nil
}

func settingNumber(name, value string) (int64, bool) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil && strings.HasSuffix(name, ".ms") {
		var d time.Duration
		d, err = text.ParseDuration(value)
		n = d.Milliseconds()
	} else if err != nil && strings.HasSuffix(name, ".bytes") {
		n, err = text.ParseSize(value)
	}
	return n, err == nil && n >= 0 && n < 1<<31 && (n > 0 || name != "max.poll.records")
}

// Findings flags the settings that cause lag. cost is a record's measured time, or 0.
func (c *Config) Findings(cost time.Duration) (findings []lag.Finding) {
	add := func(weight int, next, format string, args ...any) {
		findings = append(findings, lag.Finding{Cause: "consumer_config", Weight: weight, Next: next, Evidence: fmt.Sprintf(format, args...)})
	}
	const suspect = lag.WeightNote + 5
	ms := func(n int64) string { return text.Duration(time.Duration(n) * time.Millisecond) }
	pair := func(a, b string) (x, y int64, ok bool) {
		x, okX := c.numbers[a]
		y, okY := c.numbers[b]
		return x, y, okX && okY
	}
	poll := ""
	if records, interval, ok := pair("max.poll.records", "max.poll.interval.ms"); ok {
		budget := time.Duration(interval) * time.Millisecond / time.Duration(records)
		poll = fmt.Sprintf("max.poll.records=%d and max.poll.interval.ms=%d leave %s for each record.", records, interval, text.Duration(budget))
		switch {
		case cost > 0 && cost >= budget:
			add(lag.WeightCause+13, fmt.Sprintf("Set max.poll.records to %d or less, or raise max.poll.interval.ms.", max(1, time.Duration(interval)*time.Millisecond/cost/2)),
				"%s One takes %s, so a full batch outlasts the interval: the consumer leaves its group, and the batch is delivered again.", poll, text.Duration(cost))
		case cost > budget/2, cost == 0 && budget < 600*time.Millisecond:
			add(suspect+1, "Lower max.poll.records, or raise max.poll.interval.ms.",
				"%s A backlog fills every batch, and if records take longer the consumer leaves its group, and the batch is delivered again.", poll)
		}
	}
	if least, wait, ok := pair("fetch.min.bytes", "fetch.max.wait.ms"); ok && (least >= 100_000 || least > 1 && wait > 500) {
		add(suspect, "Lower fetch.min.bytes or fetch.max.wait.ms, if the lag is small and steady.",
			"fetch.min.bytes=%d makes the broker hold each fetch for up to %s (fetch.max.wait.ms) while less than that waits.", least, ms(wait))
	}
	// In the newer protocol the broker sets the session and the assignor.
	if !strings.EqualFold(c.words["group.protocol"], "consumer") {
		switch session, beat, ok := pair("session.timeout.ms", "heartbeat.interval.ms"); {
		case !ok:
		case session < 10_000 || beat*3 > session:
			add(suspect, "Use the defaults: session.timeout.ms=45000 and heartbeat.interval.ms=3000.",
				"With session.timeout.ms=%d and heartbeat.interval.ms=%d, a pause for GC or a few late heartbeats start a rebalance.", session, beat)
		case session > 120_000:
			add(suspect, "Lower session.timeout.ms, unless static members need that long to restart.",
				"With session.timeout.ms=%d, the partitions of a consumer that has died wait %s for another.", session, ms(session))
		}
		if s := c.words["partition.assignment.strategy"]; strings.Contains(s, "Assignor") && !strings.Contains(s, "Cooperative") {
			add(suspect-1, "Move to CooperativeStickyAssignor, in two rolling restarts.",
				"partition.assignment.strategy names no cooperative assignor, so each rebalance stops the whole group.")
		}
	}
	var unread []string
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		if _, ok := c.numbers[name]; !ok {
			unread = append(unread, name)
		}
	}
	if len(unread) > 0 {
		add(lag.WeightNote, "Give a copy with the values that the application runs with.", "Not checked, since the value is no number that the client takes: %s.", text.List(unread, 0))
	}
	if len(findings) == 0 {
		add(lag.WeightNote, "Look elsewhere.", "The poll, fetch and session settings look sound. %s", poll)
	}
	return findings
}
