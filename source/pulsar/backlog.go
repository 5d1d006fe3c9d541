package pulsar

import (
	"context"
	"errors"
	"math"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/concurrent"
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
	known := make([][]string, len(topics))
	counted, err := concurrent.Map(ctx, concurrency, topics, func(ctx context.Context, i int, topic string) ([]count, error) {
		partitions, err := s.partitions(ctx, topic)
		if err != nil {
			return nil, err
		}
		known[i] = subscriptionsOf(partitions)
		return s.count(ctx, group, partitions)
	})
	if err != nil {
		return nil, err
	}
	all := map[string][]count{}
	for i, counts := range counted {
		if len(counts) > 0 {
			all[topics[i]] = counts
		}
	}
	if len(all) == 0 {
		return nil, s.noSubscription(group, slices.Concat(known...))
	}
	return all, nil
}

func (s *Source) noSubscription(group string, known []string) error {
	return adapter.NoGroup("Pulsar topic", "subscription", group, s.Address(), known, "For another namespace, end the address in /tenant/namespace")
}

func (s *Source) count(ctx context.Context, group string, partitions []*partition) ([]count, error) {
	return concurrent.Map(ctx, concurrency, having(group, partitions), func(ctx context.Context, _ int, p *partition) (count, error) {
		c, err := s.countOne(ctx, group, p)
		return c, s.failed("measure "+string(p.topic), err)
	})
}

func (s *Source) countOne(ctx context.Context, group string, p *partition) (count, error) {
	c := count{partition: p, sub: p.Subscriptions[group]}
	m := s.measurements.Get(cursor{p.topic, group})
	m.mu.Lock()
	defer m.mu.Unlock()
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
		m.sample, m.sampled = nil, time.Time{}
	} else if time.Since(m.sampled) > 3*time.Second {
		m.sample, _ = s.peek(ctx, group, p, entries-counted, 5) // Without it the age is unknown, and so is said to be the size.
		m.sampled = time.Now()
	}
	if len(m.sample) > 0 {
		c.oldest = m.sample[0].Published
	}
	c.unknown = entries > 0 && counted == 0 && len(m.sample) == 0
	if counted < entries && len(m.sample) > 0 {
		sum := lo.SumBy(m.sample, func(entry pulsarconn.Summary) int64 { return entry.Messages })
		size = (size*float64(counted) + float64(sum*(entries-counted))/float64(len(m.sample))) / float64(entries)
	}
	for name, position := range internal.Cursors {
		if plain, _ := url.QueryUnescape(name); plain == group {
			if m.entries != nil {
				m.consumed += size * float64(max(0, position.MessagesConsumedCounter-*m.entries))
			}
			m.entries = &position.MessagesConsumedCounter
		}
	}
	m.size = size
	c.messages, c.consumed = int64(math.Round(size*float64(entries))), int64(m.consumed)
	return c, ctx.Err()
}

// messageBytes guesses the size of a waiting message. Before a count it is that of an entry, which is no smaller.
func (s *Source) messageBytes(group string, p *partition) int64 {
	m := s.measurements.Get(cursor{p.topic, group})
	m.mu.Lock()
	defer m.mu.Unlock()
	sub, messages := p.Subscriptions[group], max(1, m.size)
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
