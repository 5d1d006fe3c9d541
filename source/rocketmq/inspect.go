package rocketmq

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var (
	_ source.Inspector = (*Source)(nil)
	_ source.Retainer  = (*Source)(nil)
)

// busyShare is the share of its threads' time above which a group has none to spare.
const busyShare = 0.8

type inspection struct{ source.Inspection }

func (in *inspection) fact(name, format string, args ...any) {
	in.Facts = append(in.Facts, source.Fact{Name: text.Safe(name), Value: text.Safe(fmt.Sprintf(format, args...))})
}

func (in *inspection) find(cause, evidence, next, command string) {
	in.Findings = append(in.Findings, source.Finding{Cause: cause, Evidence: text.Safe(evidence), Next: text.Safe(next), Command: command})
}

// mqadmin returns a line for a shell.
func (s *Source) mqadmin(command string, args ...string) string {
	return text.ShellCommand(slices.Concat([]string{"mqadmin", command, "-n", strings.Join(s.client.NameServers, ";")}, args)...)
}

// Inspect says where the backlog waits, how busy the consumers' threads are, and what the retry and dead-letter topics hold.
func (s *Source) Inspect(ctx context.Context, group string, topics []string) (source.Inspection, error) {
	var in inspection
	queues, err := s.queues(ctx, topics...)
	if err != nil {
		return in.Inspection, err
	}
	listed, err := s.client.Brokers(ctx)
	if err != nil {
		return in.Inspection, err
	}
	if absent := absentFrom(listed); len(absent) > 0 {
		in.fact("brokers that may be down, and are not counted", "%s", text.List(absent, 20))
	}
	named := map[string]bool{}
	for _, q := range queues {
		if !named[q.broker] {
			named[q.broker] = true
			in.fact("queue 0 of "+q.broker, "partition %d", firstPartition(q.broker))
		}
	}
	consumers, err := s.consumers(ctx, group)
	if err != nil {
		return in.Inspection, err
	}
	offsets, err := s.progress(ctx, group)
	if err != nil {
		return in.Inspection, err
	}
	var unpulled, held int64
	retries := map[string]int64{retryPrefix + group: 0} // POP has a retry topic for each of the group's topics.
	reportsPulled := true
	for p, at := range offsets {
		if strings.HasPrefix(p.Topic, retryPrefix+group) {
			retries[p.Topic] += max(0, at.End-at.Committed)
		}
		if slices.Contains(topics, p.Topic) {
			pulled := max(at.Pulled, at.Committed)
			unpulled, held, reportsPulled = unpulled+max(0, at.End-pulled), held+pulled-at.Committed, reportsPulled && at.Pulled >= at.Committed
		}
	}
	if len(consumers) > 0 { // Otherwise what was pulled will be pulled again.
		if reportsPulled {
			in.fact("waiting to be pulled", "%s", text.Count(unpulled))
			in.fact("pulled, and waiting to be consumed", "%s", text.Count(held))
		}
		in.subscription(consumers[0], topics)
		in.threads(s.reportsOf(ctx, group, consumers), topics, unpulled+held)
	} else {
		u, err := s.unlisted(ctx, group, topics)
		if err != nil {
			return in.Inspection, err
		}
		if u.asking {
			in.fact("consumers on POP or behind a proxy", "shown as one, since no broker counts them: give plan their number with --consumers")
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(retries)) {
		in.fact("waiting in "+topic, "%s", text.Count(retries[topic]))
		if retries[topic] > 0 {
			in.find("retry_backlog", fmt.Sprintf("The retry topic %s holds %s that the application failed on and has yet to take again.", topic, text.Plural(retries[topic], "message")),
				"Look in the application's log for why they fail. To drain them too, add -t "+text.ShellQuote(topic)+".", s.mqadmin("consumerProgress", "-g", group))
		}
	}
	deadQueues, err := s.Partitions(ctx, []string{deadPrefix + group})
	if err != nil && !adapter.IsUnknownTopic(err) {
		return in.Inspection, err
	}
	dead := lo.SumBy(deadQueues, func(p source.Partition) int64 { return p.End - p.Start })
	in.fact("kept in "+deadPrefix+group, "%s", text.Count(dead))
	if dead > 0 {
		in.find("dead_letter_queue", fmt.Sprintf("%s holds %s that the group gave up on. They are no part of the lag, and expire like any other.", deadPrefix+group, text.Plural(dead, "message")),
			"To keep them, and to send them back to the group, give that topic to spillway dlq import.", s.mqadmin("topicStatus", "-t", deadPrefix+group))
	}
	return in.Inspection, nil
}

func (in *inspection) subscription(c consumer, topics []string) {
	if c.broadcasts {
		in.find("broadcasting", "The group consumes by broadcast, so each consumer keeps its own offsets and ignores the broker's.",
			"Do not go by this lag, and do not claim: a claim would not move the consumers.", "")
	}
	for _, topic := range topics {
		if filter := c.filters[topic].SubString; filter != "" && filter != "*" {
			in.fact("filter on "+topic, "%s (the lag and a drain include the messages that it leaves out)", filter)
		}
	}
}

// threads sets consume time against concurrency: a thread is busy for the rate times the time that a message takes.
func (in *inspection) threads(reports []report, topics []string, backlog int64) {
	var threads, working, rate float64
	answered := 0
	for _, r := range reports {
		n, err := strconv.ParseFloat(fmt.Sprint(r.Properties["PROP_THREADPOOL_CORE_SIZE"]), 64)
		if err != nil || n <= 0 {
			continue
		}
		if fmt.Sprint(r.Properties["PROP_CONSUMEORDERLY"]) == "true" { // One thread at a time has a queue.
			n = min(n, float64(len(r.assigned())))
		}
		// The time is that of a call, which may take several messages.
		batch, _ := strconv.ParseFloat(fmt.Sprint(r.Properties["consumeMessageBatchMaxSize"]), 64)
		answered, threads = answered+1, threads+n
		for _, topic := range topics {
			status := r.StatusTable[topic]
			calls := (status.ConsumeOKTPS + status.ConsumeFailedTPS) / max(1, batch)
			rate, working = rate+calls, working+calls*status.ConsumeRT/1000
		}
	}
	if answered < len(reports) {
		in.fact("consumers that did not report their threads", "%d of %d", len(reports)-answered, len(reports))
	}
	if answered > 0 {
		in.fact("consume threads", "%.0f", threads)
	}
	if rate == 0 || threads == 0 {
		return
	}
	millis := 1000 * working / rate
	in.fact("consume time", "%.1f ms", millis)
	if backlog > 0 && working >= busyShare*threads {
		in.find("consume_threads_busy", fmt.Sprintf("A call of the listener takes %.1f ms, which keeps %.1f of %.0f consume threads busy.", millis, min(working, threads), threads),
			"Make the listener faster, or raise consumeThreadMin if what it calls can take more. An orderly consumer needs more queues instead.", "")
	}
}

// Retention returns the shortest fileReservedTime among each topic's brokers. One whose disk is filling deletes sooner.
func (s *Source) Retention(ctx context.Context, topics []string) (map[string]source.Retention, error) {
	queues, err := s.queues(ctx, topics...)
	if err != nil {
		return nil, err
	}
	kept, limits := map[string]time.Duration{}, map[string]source.Retention{}
	for _, q := range queues {
		if _, known := kept[q.addr]; !known {
			if kept[q.addr], err = s.client.Retention(ctx, q.addr); err != nil {
				return nil, err
			}
		}
		if limit, ok := limits[q.Topic]; !ok || kept[q.addr] < limit.Time {
			limits[q.Topic] = source.Retention{Time: kept[q.addr], Bytes: -1}
		}
	}
	return limits, nil
}
