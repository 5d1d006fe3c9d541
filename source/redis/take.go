package redis

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// drainConsumer is the consumer that every drain reads as, so that the next finds what a killed one held.
const drainConsumer = "spillway"

// consumer is one of the application's, with the number of its pending entries.
type consumer struct {
	live    bool
	pending int64
}

// consumers returns the application's consumers, and those of them that are live.
func (n node) consumers(ctx context.Context, group, topic string) (all []consumer, live []source.Member, err error) {
	listed, err := n.client.Do(ctx, "XINFO", "CONSUMERS", topic, group)
	if noStream(err) {
		return nil, nil, &source.UnknownTopicError{Topic: topic}
	}
	for _, reply := range redisconn.List(listed) {
		fields := redisconn.Map(reply)
		name := redisconn.Text(fields["name"])
		if name == drainConsumer {
			continue
		}
		c := consumer{time.Duration(redisconn.Number(fields["idle"]))*time.Millisecond < n.idle, redisconn.Number(fields["pending"])}
		all = append(all, c)
		if c.live {
			live = append(live, source.Member{ID: name, ClientID: name})
		}
	}
	return all, live, n.failed("list the consumers of group "+group+" on "+topic, err)
}

// Take returns the group's oldest pending entries, or else new ones, which keeps
// the stream's order. While the group has a live consumer it takes nothing.
func (s *Source) Take(ctx context.Context, group, topic string, limit int) (source.Taken, error) {
	n, err := s.node(ctx, topic)
	if err != nil {
		return source.Taken{}, err
	}
	_, live, err := n.consumers(ctx, group, topic)
	if err != nil {
		return source.Taken{}, err
	}
	if len(live) > 0 {
		p, _, err := n.position(ctx, group, topic)
		if err != nil || p.pending == 0 && !p.hasNew() {
			return source.Taken{}, err
		}
		return n.blockedBy(topic, live), nil
	}
	reply, err := n.client.Do(ctx, "XPENDING", topic, group, "-", "+", limit)
	if err != nil {
		return source.Taken{}, n.failed("list the pending entries of "+topic, err)
	}
	if pending := redisconn.List(reply); len(pending) > 0 {
		return n.takePending(ctx, group, topic, pending)
	}
	return n.takeNew(ctx, group, topic, limit)
}

func (s *Source) blockedBy(topic string, live []source.Member) source.Taken {
	return source.Taken{Members: live, Timeout: s.idle, Notes: []string{fmt.Sprintf(
		"Leaving the entries of %s while its group has a live consumer: one that has read within %s.", text.Safe(topic), text.Duration(s.idle))}}
}

func (n node) takePending(ctx context.Context, group, topic string, pending []any) (t source.Taken, err error) {
	// XCLAIM forgets a deleted entry, which must stay pending until its loss is in the ledger. So read first.
	entries, err := n.readPending(ctx, topic, pending)
	if err != nil {
		return t, err
	}
	var ids, theirs []any
	var gone []string
	for i, e := range pending {
		entry := entries[i]
		ids = append(ids, redisconn.ID(e))
		if entry == nil {
			gone = append(gone, redisconn.ID(e))
			continue
		}
		t.Records = append(t.Records, redisconn.Record(entry))
		if owner := redisconn.Text(redisconn.At(e, 1)); owner != drainConsumer {
			theirs = append(theirs, ids[i])
		}
	}
	if len(theirs) > 0 {
		// Redis checks the idle time itself, in case a consumer has come back just now.
		got, err := n.client.Do(ctx, slices.Concat([]any{"XCLAIM", topic, group, drainConsumer, n.idle.Milliseconds()}, theirs, []any{"JUSTID"})...)
		if err != nil {
			return source.Taken{}, n.failed("claim the pending entries of "+topic, err)
		}
		if len(redisconn.List(got)) < len(theirs) { // If none has, the rest were trimmed since they were read, and this copy is the last.
			if _, live, err := n.consumers(ctx, group, topic); err != nil || len(live) > 0 {
				return n.blockedBy(topic, live), err
			}
		}
	}
	t.Lost = int64(len(gone))
	if t.Lost > 0 {
		t.Notes = []string{fmt.Sprintf("Pending entries of %s were trimmed or deleted, and are lost: %s.", text.Safe(topic), text.List(gone, 3))}
	}
	t.Acknowledge = n.acknowledge(group, topic, ids)
	return t, nil
}

func (n node) takeNew(ctx context.Context, group, topic string, limit int) (t source.Taken, err error) {
	p, streams, err := n.position(ctx, group, topic, redisconn.Command{"XREADGROUP", "GROUP", group, drainConsumer, "COUNT", limit, "STREAMS", topic, ">"})
	if err != nil {
		return t, err
	}
	var ids []any
	last := p.delivered
	for _, entry := range redisconn.List(redisconn.Map(redisconn.At(streams, 0))[topic]) {
		r := redisconn.Record(entry)
		t.Records, ids, last = append(t.Records, r), append(ids, r.NativeID), r.NativeID
	}
	if p.trimmedMeanwhile {
		t.Gaps = []string{fmt.Sprintf("Stream %s was trimmed past its group just as the drain read it, so unread entries may be gone that the ledger does not count.", text.Safe(topic))}
	}
	if note := p.uncounted(topic); note != "" {
		t.Notes = append(t.Notes, note)
	}
	t.Lost = p.trimmed()
	if t.Lost > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Entries of %s were trimmed or deleted before the group read them, and are lost. The ledger counts them.", text.Safe(topic)))
		// Redis 7.0 would go on counting them as the group's lag, and the next drain as lost again.
		if _, err := n.client.Do(ctx, "XGROUP", "SETID", topic, group, last, "ENTRIESREAD", p.added-p.length+int64(len(ids))); err != nil {
			t.Notes = append(t.Notes, fmt.Sprintf("They may be counted again: %v.", n.failed("correct the group's count", err)))
		}
	}
	t.Acknowledge = n.acknowledge(group, topic, ids)
	return t, nil
}

func (s *Source) acknowledge(group, topic string, ids []any) func(context.Context) error {
	return func(ctx context.Context) error {
		if len(ids) == 0 {
			return nil
		}
		n, err := s.node(ctx, topic) // The stream may have moved since it was read.
		if err != nil {
			return err
		}
		_, err = n.client.Do(ctx, append([]any{"XACK", topic, group}, ids...)...)
		return s.failed("acknowledge entries of "+topic, err)
	}
}
