package redis

import (
	"context"
	"fmt"
	"strings"

	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// position is a stream and one of its groups at one moment.
type position struct {
	length, added        int64
	first, last, deleted string
	groups               []string

	// found is false if the stream lacks the group.
	found     bool
	delivered string
	pending   int64
	// read and lag are nil where Redis has lost count.
	read, lag *int64
	// leastRead takes the place of read where a failover may have left that too low.
	leastRead *int64
	// trimmedMeanwhile means that it was read without a transaction, and that a trim which may have reached unread entries came in between.
	trimmedMeanwhile bool
}

// known returns a count of XINFO, or nil for one that Redis has lost.
func known(reply any) *int64 {
	if n, ok := reply.(int64); ok {
		return &n
	}
	return nil
}

// locate returns a stream's server, and its position there.
func (s *Source) locate(ctx context.Context, group, topic string) (node, position, error) {
	n, err := s.node(ctx, topic)
	if err != nil {
		return n, position{}, err
	}
	p, _, err := n.position(ctx, group, topic)
	return n, p, err
}

// position reads one. If read is given, it runs in the same transaction, right after. A server at its
// maxmemory refuses every command in a transaction, so there a second look shows what came in between.
func (n node) position(ctx context.Context, group, topic string, read ...redisconn.Command) (p position, readReply any, err error) {
	undercounts, err := n.nodes.UndercountsReads(ctx, n.client)
	if err != nil {
		return p, nil, n.failed("read stream "+topic, err)
	}
	commands := append([]redisconn.Command{{"XINFO", "STREAM", topic}, {"XINFO", "GROUPS", topic}}, read...)
	replies, err := n.client.Transaction(ctx, commands...)
	if redisconn.Refused(err, "OOM") {
		replies, err = n.client.Pipeline(ctx, append(commands, commands[0])...)
	}
	if noStream(err) {
		return p, nil, &source.UnknownTopicError{Topic: topic}
	} else if err != nil {
		return p, nil, n.failed("read stream "+topic, err)
	}
	stream := redisconn.Map(replies[0])
	if known(stream["entries-added"]) == nil {
		return p, nil, fmt.Errorf("%s does not count a stream's entries, so trimmed ones would go unnoticed: Spillway needs Redis 7.0 or later", n.Address())
	}
	p = position{
		length: redisconn.Number(stream["length"]), added: redisconn.Number(stream["entries-added"]),
		first: redisconn.ID(stream["first-entry"]), last: redisconn.ID(stream["last-entry"]), deleted: redisconn.Text(stream["max-deleted-entry-id"]),
	}
	for _, reply := range redisconn.List(replies[1]) {
		g := redisconn.Map(reply)
		p.groups = append(p.groups, redisconn.Text(g["name"]))
		if redisconn.Text(g["name"]) == group {
			p.found, p.delivered, p.pending = true, redisconn.Text(g["last-delivered-id"]), redisconn.Number(g["pending"])
			p.read, p.lag = known(g["entries-read"]), known(g["lag"])
		}
	}
	if undercounts {
		p.leastRead, p.read, p.lag = p.read, nil, nil
	}
	if later := redisconn.At(replies, len(commands)); later != nil {
		first := redisconn.ID(redisconn.Map(later)["first-entry"])
		p.trimmedMeanwhile = p.hasNew() && first != p.first && (first == "" || redisconn.Before(p.delivered, first))
	}
	return p, redisconn.At(replies, 2), nil
}

func noStream(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "no such key") || redisconn.Refused(err, "WRONGTYPE"))
}

func (p position) hasNew() bool { return p.length > 0 && redisconn.Before(p.delivered, p.last) }

// beforeAll reports whether the group has read none of the entries that remain.
func (p position) beforeAll() bool { return p.length == 0 || redisconn.Before(p.delivered, p.first) }

// trimmed counts the entries that were removed before the group read them, where Redis can tell.
func (p position) trimmed() int64 {
	if p.read == nil || !p.beforeAll() {
		return 0
	}
	return max(0, p.added-p.length-*p.read)
}

// uncounted says what may be gone that trimmed cannot count, or is empty.
func (p position) uncounted(topic string) string {
	switch {
	case p.read != nil && p.beforeAll():
	case p.leastRead != nil && p.beforeAll():
		if most := p.added - p.length - *p.leastRead; most > 0 {
			return fmt.Sprintf("Stream %s has been trimmed, and the group may not have read up to %s of what was removed: before version 7.4, Redis loses count in a failover.", text.Safe(topic), text.Count(most))
		}
	case redisconn.Before(p.delivered, p.deleted):
		return fmt.Sprintf("Entries of %s that the group had not read were deleted, the last of them %s. Redis does not say how many.", text.Safe(topic), p.deleted)
	case p.length > 0 && p.beforeAll() && p.added > p.length:
		return fmt.Sprintf("Stream %s has been trimmed, and Redis does not say whether the group had read all that was removed.", text.Safe(topic))
	}
	return ""
}

// overstated reports whether ready may give too many, as Redis 7.0 does for a group that has read past trimmed entries.
func (p position) overstated() bool { return p.hasNew() && !p.beforeAll() && p.added > p.length }

// ready counts the entries that the group has yet to read.
func (n node) ready(ctx context.Context, topic string, p position) (count int64, err error) {
	switch {
	case !p.hasNew():
		return 0, nil
	case p.beforeAll():
		return p.length, nil
	case p.lag != nil && *p.lag > 0 && *p.lag < p.length:
		return *p.lag, nil
	}
	for after := p.delivered; after != p.last; {
		reply, err := n.client.Do(ctx, "XRANGE", topic, "("+after, p.last, "COUNT", 1000)
		page := redisconn.List(reply)
		if err != nil || len(page) == 0 {
			return count, n.failed("count the entries of "+topic, err)
		}
		count, after = count+int64(len(page)), redisconn.ID(page[len(page)-1])
	}
	return count, nil
}
