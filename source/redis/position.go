package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/internal/redisconn"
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

// position reads one. Whatever then adds happens in the same transaction, right after.
func (s *Source) position(ctx context.Context, group, topic string, then func(goredis.Pipeliner)) (p position, err error) {
	tx := s.client.TxPipeline()
	stream, groups := tx.Do(ctx, "XINFO", "STREAM", topic), tx.Do(ctx, "XINFO", "GROUPS", topic)
	if then != nil {
		then(tx)
	}
	commands, err := tx.Exec(ctx)
	for _, c := range commands { // An aborted transaction does not say which command was refused.
		if goredis.HasErrorPrefix(c.Err(), "NOPERM") || goredis.HasErrorPrefix(c.Err(), "MOVED") || goredis.HasErrorPrefix(c.Err(), "READONLY") {
			err = c.Err()
		}
	}
	if noStream(err) {
		return p, &source.UnknownTopicError{Topic: topic}
	} else if err != nil && !errors.Is(err, goredis.Nil) {
		return p, s.failed("read stream "+topic, err)
	}
	m := infoOf(stream.Val())
	if m.known("entries-added") == nil {
		return p, fmt.Errorf("%s does not count a stream's entries, so trimmed ones would go unnoticed: Spillway needs Redis 7.0 or later", s.Address())
	}
	p = position{
		length: m.count("length"), added: m.count("entries-added"), deleted: m.text("max-deleted-entry-id"),
		first: redisconn.Record(m["first-entry"]).NativeID, last: redisconn.Record(m["last-entry"]).NativeID,
	}
	list, _ := groups.Val().([]any)
	for _, answer := range list {
		g := infoOf(answer)
		if p.groups = append(p.groups, g.text("name")); g.text("name") == group {
			p.found, p.delivered, p.pending = true, g.text("last-delivered-id"), g.count("pending")
			p.read, p.lag = g.known("entries-read"), g.known("lag")
		}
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

// ready counts the entries that the group has yet to read.
func (s *Source) ready(ctx context.Context, topic string, p position) (n int64, err error) {
	switch {
	case !p.hasNew():
		return 0, nil
	case p.beforeAll():
		return p.length, nil
	case p.lag != nil && *p.lag > 0 && *p.lag < p.length:
		return *p.lag, nil
	}
	for after := p.delivered; after != p.last; {
		page, err := s.client.XRangeN(ctx, topic, "("+after, p.last, 1000).Result()
		if err != nil || len(page) == 0 {
			return n, s.failed("count the entries of "+topic, err)
		}
		n, after = n+int64(len(page)), page[len(page)-1].ID
	}
	return n, nil
}
