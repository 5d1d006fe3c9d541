package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"

	goredis "github.com/redis/go-redis/v9"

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
	// trimmedMeanwhile means that it was read without a transaction, and that a trim which may have reached unread entries came in between.
	trimmedMeanwhile bool
}

// info is an answer of XINFO. The client's own types turn an unknown count into a number.
type info map[string]any

func infoOf(answer any) info {
	m := info{}
	list, _ := answer.([]any)
	for i := 0; i+1 < len(list); i += 2 {
		m[fmt.Sprint(list[i])] = list[i+1]
	}
	return m
}

func (m info) text(name string) string { s, _ := m[name].(string); return s }
func (m info) count(name string) int64 { n, _ := m[name].(int64); return n }

func (m info) known(name string) *int64 {
	if n, ok := m[name].(int64); ok {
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
	p, err := n.position(ctx, group, topic, nil)
	return n, p, err
}

// execute returns the error that says most: an aborted transaction does not tell which command was refused.
func execute(ctx context.Context, pipe goredis.Pipeliner) error {
	commands, err := pipe.Exec(ctx)
	for _, c := range commands {
		for _, code := range []string{"NOPERM", "MOVED", "ASK", "READONLY", "OOM", "CLUSTERDOWN", "TRYAGAIN", "LOADING", "BUSY", "MASTERDOWN", "NOREPLICAS", "MISCONF"} {
			if goredis.HasErrorPrefix(c.Err(), code) {
				return c.Err()
			}
		}
	}
	return err
}

// position reads one. Whatever then adds happens in the same transaction, right after. A server at its
// maxmemory refuses every command in a transaction, so there a second look shows what came in between.
func (n node) position(ctx context.Context, group, topic string, then func(goredis.Pipeliner)) (p position, err error) {
	var stream, groups, again *goredis.Cmd
	ask := func(pipe goredis.Pipeliner) goredis.Pipeliner {
		stream, groups = pipe.Do(ctx, "XINFO", "STREAM", topic), pipe.Do(ctx, "XINFO", "GROUPS", topic)
		if then != nil {
			then(pipe)
		}
		return pipe
	}
	err = execute(ctx, ask(n.client.TxPipeline()))
	if goredis.HasErrorPrefix(err, "OOM") {
		pipe := ask(n.client.Pipeline())
		again = pipe.Do(ctx, "XINFO", "STREAM", topic)
		err = execute(ctx, pipe)
	}
	if noStream(err) {
		return p, &source.UnknownTopicError{Topic: topic}
	} else if err != nil && !errors.Is(err, goredis.Nil) {
		return p, n.failed("read stream "+topic, err)
	}
	m := infoOf(stream.Val())
	if m.known("entries-added") == nil {
		return p, fmt.Errorf("%s does not count a stream's entries, so trimmed ones would go unnoticed: Spillway needs Redis 7.0 or later", n.Address())
	}
	p = position{
		length: m.count("length"), added: m.count("entries-added"), deleted: m.text("max-deleted-entry-id"),
		first: redisconn.Record(m["first-entry"]).NativeID, last: redisconn.Record(m["last-entry"]).NativeID,
	}
	list, _ := groups.Val().([]any)
	for _, answer := range list {
		g := infoOf(answer)
		p.groups = append(p.groups, g.text("name"))
		if g.text("name") == group {
			p.found, p.delivered, p.pending = true, g.text("last-delivered-id"), g.count("pending")
			p.read, p.lag = g.known("entries-read"), g.known("lag")
		}
	}
	if again != nil {
		later := infoOf(again.Val())
		first := redisconn.Record(later["first-entry"]).NativeID
		p.trimmedMeanwhile = p.hasNew() && first != p.first && (first == "" || redisconn.Before(p.delivered, first))
	}
	return p, nil
}

func noStream(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "no such key") || goredis.HasErrorPrefix(err, "WRONGTYPE"))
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
		page, err := n.client.XRangeN(ctx, topic, "("+after, p.last, 1000).Result()
		if err != nil || len(page) == 0 {
			return count, n.failed("count the entries of "+topic, err)
		}
		count, after = count+int64(len(page)), page[len(page)-1].ID
	}
	return count, nil
}
