package redis

import (
	"context"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Backlog counts new entries as ready, and pending ones as in flight.
func (s *Source) Backlog(ctx context.Context, group string, topics []string) (map[spillway.Partition]source.Backlog, error) {
	backlogs := map[spillway.Partition]source.Backlog{}
	var known []string
	for _, topic := range topics {
		n, p, err := s.locate(ctx, group, topic)
		if err != nil {
			return nil, err
		}
		known = append(known, p.groups...)
		if !p.found {
			continue
		}
		ready, err := n.ready(ctx, topic, p)
		if err != nil {
			return nil, err
		}
		_, live, err := n.consumers(ctx, group, topic)
		if err != nil {
			return nil, err
		}
		b := source.Backlog{Ready: ready, Estimated: p.overstated(), InFlight: &p.pending, Consumers: new(len(live)), Produced: &p.added}
		b.Consumed = new(p.added - ready - p.pending - p.trimmed())
		if p.read == nil && p.beforeAll() && p.added > p.length {
			b.Consumed = nil // Otherwise trimming would pass for consuming.
		}
		oldest, err := n.oldest(ctx, group, topic, p)
		if err != nil {
			return nil, s.failed("find the oldest entry of "+topic, err)
		}
		if at := redisconn.Time(oldest); at.Year() > 2000 { // Earlier IDs are a producer's own numbers.
			b.Oldest = at
		}
		backlogs[spillway.Partition{Topic: topic}] = b
	}
	if len(backlogs) > 0 {
		return backlogs, nil
	}
	return nil, adapter.NoGroup("stream", "group", group, s.Address(), known, "There are no groups: check the database's number in the address")
}

// oldest returns the ID of the first entry of the backlog, or nothing.
func (n node) oldest(ctx context.Context, group, topic string, p position) (string, error) {
	if p.pending > 0 {
		summary, err := n.client.Do(ctx, "XPENDING", topic, group)
		return redisconn.Text(redisconn.At(summary, 1)), err
	}
	if !p.hasNew() {
		return "", nil
	}
	next, err := n.client.Do(ctx, "XRANGE", topic, "("+p.delivered, "+", "COUNT", 1)
	return redisconn.ID(redisconn.At(next, 0)), err
}

// Inspect tells new entries from pending ones, and finds those that are stranded or gone.
func (s *Source) Inspect(ctx context.Context, group string, topics []string) (in source.Inspection, err error) {
	var fresh, busy, idle int64
	var without []string
	var memories []source.Fact
	measured := map[string]bool{}
	for _, topic := range topics {
		n, p, err := s.locate(ctx, group, topic)
		if err != nil {
			return in, err
		}
		if !p.found {
			without = append(without, topic)
			continue
		}
		ready, err := n.ready(ctx, topic, p)
		if err != nil {
			return in, err
		}
		all, _, err := n.consumers(ctx, group, topic)
		if err != nil {
			return in, err
		}
		if server := n.client.Server; !measured[server] {
			measured[server] = true
			fact, full := n.memory(ctx, topic)
			memories = append(memories, source.Fact{Name: "memory of " + text.Safe(server), Value: fact})
			if full != nil {
				in.Findings = append(in.Findings, *full)
			}
		}
		idlePending := p.pending
		for _, c := range all {
			if c.live {
				idlePending, busy = max(0, idlePending-c.pending), busy+c.pending
			}
		}
		fresh, idle = fresh+ready, idle+idlePending
		if idlePending > 0 {
			in.Findings = append(in.Findings, source.Finding{
				Cause: "idle_pending",
				Evidence: fmt.Sprintf("Stream %s has %s pending with a drain, or with consumers that have been silent for %s.",
					text.Safe(topic), text.Count(idlePending), text.Duration(s.idle)),
				Next:    "Redis does not deliver them again by itself. Have the application call XAUTOCLAIM, or drain the group.",
				Command: "redis-cli " + n.cliFlags() + " XINFO CONSUMERS " + text.Safe(text.ShellQuote(topic)+" "+text.ShellQuote(group)),
			})
		}
		gone := source.Finding{Cause: "entries_removed", Evidence: p.uncounted(topic), Next: "Raise the producers' MAXLEN or MINID, or drain the group before more are removed."}
		if lost := p.trimmed(); lost > 0 {
			gone.Cause, gone.Evidence = "data_lost", fmt.Sprintf("Stream %s lost %s before the group read them.", text.Safe(topic), text.Count(lost))
		}
		if gone.Evidence != "" {
			in.Findings = append(in.Findings, gone)
		}
	}
	in.Facts = []source.Fact{
		{Name: "new entries", Value: text.Count(fresh)},
		{Name: "pending with live consumers", Value: text.Count(busy)},
		{Name: "pending and idle", Value: text.Count(idle)},
	}
	in.Facts = append(in.Facts, memories...)
	if len(without) > 0 {
		in.Facts = append(in.Facts, source.Fact{Name: "streams without the group", Value: text.Safe(text.List(without, 4))})
	}
	return in, nil
}

func (n node) cliFlags() string {
	anonymous := n.nodes.Settings
	anonymous.User, anonymous.Master, anonymous.Server = "", "", n.client.Server
	return "-u " + text.Safe(text.ShellQuote(anonymous.Address()))
}
