package redis

import (
	"context"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// drainConsumer is the consumer that every drain reads as, so that the next finds what a killed one held.
const drainConsumer = "spillway"

// consumers returns the application's consumers, and those of them that are live.
func (n node) consumers(ctx context.Context, group, topic string) (all []goredis.XInfoConsumer, live []source.Member, err error) {
	listed, err := n.client.XInfoConsumers(ctx, topic, group).Result()
	if noStream(err) {
		return nil, nil, &source.UnknownTopicError{Topic: topic}
	}
	for _, c := range listed {
		if c.Name == drainConsumer {
			continue
		}
		all = append(all, c)
		if c.Idle < n.idle {
			live = append(live, source.Member{ID: c.Name, ClientID: c.Name})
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
		p, err := n.position(ctx, group, topic, nil)
		if err != nil || p.pending == 0 && !p.hasNew() {
			return source.Taken{}, err
		}
		return n.blockedBy(topic, live), nil
	}
	pending, err := n.client.XPendingExt(ctx, &goredis.XPendingExtArgs{Stream: topic, Group: group, Start: "-", End: "+", Count: int64(limit)}).Result()
	if err != nil {
		return source.Taken{}, n.failed("list the pending entries of "+topic, err)
	}
	if len(pending) > 0 {
		return n.takePending(ctx, group, topic, pending)
	}
	return n.takeNew(ctx, group, topic, limit)
}

func (s *Source) blockedBy(topic string, live []source.Member) source.Taken {
	return source.Taken{Members: live, Timeout: s.idle, Notes: []string{fmt.Sprintf(
		"Leaving the entries of %s while its group has a live consumer: one that has read within %s.", text.Safe(topic), text.Duration(s.idle))}}
}

func (n node) takePending(ctx context.Context, group, topic string, pending []goredis.XPendingExt) (t source.Taken, err error) {
	// XCLAIM forgets a deleted entry, which must stay pending until its loss is in the ledger. So read first.
	pipe, reads := n.client.Pipeline(), make([]*goredis.Cmd, len(pending))
	for i, e := range pending {
		reads[i] = pipe.Do(ctx, "XRANGE", topic, e.ID, e.ID)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return t, n.failed("read the pending entries of "+topic, err)
	}
	var ids, theirs, gone []string
	for i, e := range pending {
		ids = append(ids, e.ID)
		entries, _ := reads[i].Val().([]any)
		if len(entries) == 0 {
			gone = append(gone, e.ID)
			continue
		}
		t.Records = append(t.Records, redisconn.Record(entries[0]))
		if e.Consumer != drainConsumer {
			theirs = append(theirs, e.ID)
		}
	}
	if len(theirs) > 0 {
		// Redis checks the idle time itself, in case a consumer has come back just now.
		got, err := n.client.XClaimJustID(ctx, &goredis.XClaimArgs{Stream: topic, Group: group, Consumer: drainConsumer, MinIdle: n.idle, Messages: theirs}).Result()
		if err != nil {
			return source.Taken{}, n.failed("claim the pending entries of "+topic, err)
		}
		if len(got) < len(theirs) { // If none has, the rest were trimmed since they were read, and this copy is the last.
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
	var read *goredis.Cmd
	p, err := n.position(ctx, group, topic, func(tx goredis.Pipeliner) {
		read = tx.Do(ctx, "XREADGROUP", "GROUP", group, drainConsumer, "COUNT", limit, "STREAMS", topic, ">")
	})
	if err != nil {
		return t, err
	}
	var ids []string
	last := p.delivered
	if streams, _ := read.Val().([]any); len(streams) > 0 {
		entries, _ := infoOf(streams[0])[topic].([]any)
		for _, entry := range entries {
			r := redisconn.Record(entry)
			t.Records, ids, last = append(t.Records, r), append(ids, r.NativeID), r.NativeID
		}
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
		if err := n.client.Do(ctx, "XGROUP", "SETID", topic, group, last, "ENTRIESREAD", p.added-p.length+int64(len(ids))).Err(); err != nil {
			t.Notes = append(t.Notes, fmt.Sprintf("They may be counted again: %v.", n.failed("correct the group's count", err)))
		}
	}
	t.Acknowledge = n.acknowledge(group, topic, ids)
	return t, nil
}

func (s *Source) acknowledge(group, topic string, ids []string) func(context.Context) error {
	return func(ctx context.Context) error {
		if len(ids) == 0 {
			return nil
		}
		n, err := s.node(ctx, topic) // The stream may have moved since it was read.
		if err != nil {
			return err
		}
		return s.failed("acknowledge entries of "+topic, n.client.XAck(ctx, topic, group, ids...).Err())
	}
}
