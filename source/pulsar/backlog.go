package pulsar

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// count is a subscription's backlog on one partition. The broker counts entries, each a message or a batch of
// them, so messages is that times the mean size of an entry, which is unknown where neither counter nor peek gave it.
type count struct {
	*partition
	sub                *subscription
	messages, consumed int64
	unknown            bool
	oldest             time.Time
}

// measurement is what is remembered of a cursor between counts, so that polling peeks seldom, and consumed never jumps.
type measurement struct {
	mu       sync.Mutex
	entries  *int64
	consumed float64
	size     float64
	sample   []pulsarconn.Summary
	sampled  time.Time
}

// Backlog counts by partition. Where producers batch, the counts are estimates: [Source.Inspect] says so.
func (s *Source) Backlog(ctx context.Context, group string, topics []string) (map[spillway.Partition]source.Backlog, error) {
	counts, err := s.countAll(ctx, group, topics)
	backlogs := map[spillway.Partition]source.Backlog{}
	for topic, counts := range counts {
		for _, c := range counts {
			b := source.Backlog{Ready: c.messages, Consumers: new(len(c.sub.Consumers)), Produced: &c.MsgInCounter, Consumed: &c.consumed, Oldest: c.oldest}
			b.Estimated = c.sub.MsgBacklog > 0                   // An entry may be a batch, a chunk or a transaction's marker.
			if c.sub.Type == shared || c.sub.Type == keyShared { // The broker keeps neither count for the other types.
				delayed := min(c.sub.delayed(), c.messages)
				b.Delayed, b.InFlight = &delayed, new(max(0, min(c.sub.UnackedMessages, c.messages-delayed)))
				b.Ready -= delayed + *b.InFlight
			}
			backlogs[spillway.Partition{Topic: topic, Number: int32(max(0, c.number))}] = b
		}
	}
	return backlogs, err
}

// countAll leaves out the topics that lack the subscription, and fails if all do.
func (s *Source) countAll(ctx context.Context, group string, topics []string) (map[string][]count, error) {
	var mu sync.Mutex
	var known []string
	all := map[string][]count{}
	if err := each(ctx, len(topics), func(ctx context.Context, i int) error {
		partitions, err := s.partitions(ctx, topics[i])
		if err != nil {
			return err
		}
		counts, err := s.count(ctx, group, partitions)
		mu.Lock()
		defer mu.Unlock()
		known = append(known, subscriptionsOf(partitions)...)
		if len(counts) > 0 {
			all[topics[i]] = counts
		}
		return err
	}); err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, s.noSubscription(group, known)
	}
	return all, nil
}

func (s *Source) noSubscription(group string, known []string) error {
	hint := "For another namespace, end the address in /tenant/namespace"
	slices.Sort(known)
	if len(known) > 0 {
		hint = "Give -g one of: " + text.Safe(text.List(slices.Compact(known), 10))
	}
	if group == "" {
		return fmt.Errorf("a Pulsar topic has a backlog only for a subscription. %s", hint)
	}
	return fmt.Errorf("found no subscription %s at %s. %s", text.Safe(group), s.Address(), hint)
}

func (s *Source) count(ctx context.Context, group string, partitions []*partition) ([]count, error) {
	partitions = having(group, partitions)
	counts := make([]count, len(partitions))
	return counts, each(ctx, len(counts), func(ctx context.Context, i int) (err error) {
		counts[i], err = s.countOne(ctx, group, partitions[i])
		return s.failed("measure "+string(partitions[i].topic), err)
	})
}

func (s *Source) countOne(ctx context.Context, group string, p *partition) (count, error) {
	c := count{partition: p, sub: p.Subscriptions[group]}
	remembered, _ := s.measurements.LoadOrStore(cursor{p.topic, group}, &measurement{})
	g := remembered.(*measurement)
	g.mu.Lock()
	defer g.mu.Unlock()
	var internal struct {
		EntriesAddedCounter int64
		Cursors             map[string]struct{ MessagesConsumedCounter int64 }
	}
	if err := s.admin.Get(ctx, p.topic.Path("internalStats"), &internal); err != nil {
		return c, err
	}
	// The counters begin when a broker loads the topic. For entries older than that, a few are looked at.
	entries, counted := c.sub.MsgBacklog, min(c.sub.MsgBacklog, internal.EntriesAddedCounter)
	size := max(1, float64(p.MsgInCounter)/float64(max(1, internal.EntriesAddedCounter)))
	if entries == 0 {
		g.sample, g.sampled = nil, time.Time{}
	} else if time.Since(g.sampled) > 3*time.Second {
		g.sample, _ = s.peek(ctx, group, p, entries-counted, 5) // Without it the age is unknown, and so is said to be the size.
		g.sampled = time.Now()
	}
	if len(g.sample) > 0 {
		c.oldest = g.sample[0].Published
	}
	c.unknown = entries > 0 && counted == 0 && len(g.sample) == 0
	if counted < entries && len(g.sample) > 0 {
		var sum int64
		for _, entry := range g.sample {
			sum += entry.Messages
		}
		size = (size*float64(counted) + float64(sum*(entries-counted))/float64(len(g.sample))) / float64(entries)
	}
	for name, position := range internal.Cursors {
		if plain, _ := url.QueryUnescape(name); plain == group {
			if g.entries != nil {
				g.consumed += size * float64(max(0, position.MessagesConsumedCounter-*g.entries))
			}
			g.entries = &position.MessagesConsumedCounter
		}
	}
	g.size = size
	c.messages, c.consumed = int64(math.Round(size*float64(entries))), int64(g.consumed)
	return c, ctx.Err()
}

// messageBytes guesses the size of a waiting message. Before a count it is that of an entry, which is no smaller.
func (s *Source) messageBytes(group string, p *partition) int64 {
	sub, messages := p.Subscriptions[group], 1.0
	if remembered, ok := s.measurements.Load(cursor{p.topic, group}); ok {
		g := remembered.(*measurement)
		g.mu.Lock()
		defer g.mu.Unlock()
		messages = max(1, g.size)
	}
	return max(1, int64(float64(sub.BacklogSize)/float64(max(1, sub.MsgBacklog))/messages))
}

// peek describes the oldest entry of the backlog, and up to most of them spread over the first so many. It consumes nothing.
func (s *Source) peek(ctx context.Context, group string, p *partition, among, most int64) (sample []pulsarconn.Summary, _ error) {
	n := max(1, min(among, most))
	for i := range n {
		entry, err := s.admin.Peek(ctx, p.topic, group, 1+i*among/n)
		if errors.Is(err, pulsarconn.ErrNotFound) { // The backlog is shorter by now.
			break
		} else if err != nil {
			return sample, err
		}
		sample = append(sample, entry)
	}
	return sample, nil
}

// Retention returns the limits past which a backlog loses messages: the TTL, and a quota that evicts.
// Pulsar's own retention is for messages that are acknowledged already.
func (s *Source) Retention(ctx context.Context, topics []string) (map[string]source.Retention, error) {
	limits := map[string]source.Retention{}
	for _, name := range topics {
		topic, err := s.settings.Topic(name)
		if err != nil {
			return limits, err
		}
		drops, err := s.admin.Limits(ctx, topic)
		if err != nil { // The report says that the topic's limits are unknown.
			continue
		}
		limit := source.Retention{Time: -1, Bytes: -1}
		if drops.Seconds > 0 {
			limit.Time = time.Duration(drops.Seconds) * time.Second
		}
		if drops.Bytes > 0 {
			limit.Bytes, limit.Stored = drops.Bytes, map[int32]int64{}
			partitions, _ := s.partitions(ctx, name) // The report says that the sizes are missing.
			for _, p := range partitions {
				limit.Stored[int32(max(0, p.number))] = p.BacklogSize
			}
		}
		limits[name] = limit
	}
	return limits, ctx.Err()
}
