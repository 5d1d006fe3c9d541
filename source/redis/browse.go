package redis

import (
	"context"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/redis/redisconn"
	"github.com/spillway/spillway/source"
)

// A page holds about browseBytes, judged by the last one, and browseEntries at most.
const browseEntries, browseBytes = 1000, 4 << 20

// Browse reads the group's pending entries, and then those that it has yet to be given. It uses
// XPENDING and XRANGE, which neither deliver an entry nor touch its count of deliveries.
func (s *Source) Browse(ctx context.Context, group, topic string, emit func(source.Browsed) error) error {
	n, p, err := s.locate(ctx, group, topic)
	if err != nil {
		return err
	}
	if !p.found {
		return adapter.NoGroup("stream", "group", group, s.Address(), p.groups, "Check -t too")
	}
	count := 8
	send := func(b source.Browsed) error {
		size := 1
		for i := range b.Records {
			size += b.Records[i].Size()
		}
		count = max(1, min(browseEntries, 4*count, len(b.Records)*browseBytes/size))
		if len(b.Records) == 0 {
			count = 8
		}
		return emit(b)
	}
	for from := "-"; p.pending > 0; {
		b, last, err := n.browsePending(ctx, group, topic, from, p.delivered, count)
		if err != nil {
			return err
		} else if last == "" {
			break
		}
		if err := send(b); err != nil {
			return err
		} else if last == p.delivered {
			break
		}
		from = "(" + last
	}
	gone := source.Browsed{Lost: p.trimmed()}
	if gap := p.uncounted(topic); gap != "" {
		gone.Gaps = []string{gap}
	}
	if err := emit(gone); err != nil {
		return err
	}
	for after := p.delivered; p.hasNew() && after != p.last; {
		reply, err := n.client.Do(ctx, "XRANGE", topic, "("+after, p.last, "COUNT", count)
		if err != nil || len(redisconn.List(reply)) == 0 {
			return n.failed("read the entries of "+topic, err)
		}
		var b source.Browsed
		for _, entry := range redisconn.List(reply) {
			b.Records, after = append(b.Records, redisconn.Record(entry)), redisconn.ID(entry)
		}
		if err := send(b); err != nil {
			return err
		}
	}
	return nil
}

// browsePending returns a page of pending entries and the ID of its last, which is empty if there is none.
func (n node) browsePending(ctx context.Context, group, topic, from, to string, count int) (b source.Browsed, last string, err error) {
	reply, err := n.client.Do(ctx, "XPENDING", topic, group, from, to, count)
	pending := redisconn.List(reply)
	if err != nil || len(pending) == 0 {
		return b, "", n.failed("list the pending entries of "+topic, err)
	}
	entries, err := n.readPending(ctx, topic, pending)
	b.Holders = map[string]string{}
	for i, entry := range entries {
		if last = redisconn.ID(pending[i]); entry == nil {
			b.Lost++
			continue
		}
		b.Records, b.Holders[last] = append(b.Records, redisconn.Record(entry)), redisconn.Text(redisconn.At(pending[i], 1))
	}
	return b, last, err
}

// readPending returns the entry for each line of XPENDING, or nil for one that has been trimmed or deleted.
func (n node) readPending(ctx context.Context, topic string, pending []any) ([]any, error) {
	var reads []redisconn.Command
	for _, e := range pending {
		reads = append(reads, redisconn.Command{"XRANGE", topic, redisconn.ID(e), redisconn.ID(e)})
	}
	replies, err := n.client.Pipeline(ctx, reads...)
	if err != nil {
		return nil, n.failed("read the pending entries of "+topic, err)
	}
	for i := range replies {
		replies[i] = redisconn.At(replies[i], 0)
	}
	return replies, nil
}
