package rocketmq

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	perBroker = 1000
	routeTTL  = 5 * time.Second
	// restartWindow is how long a broker that has left a topic's route is taken to be restarting, and not removed.
	restartWindow = 5 * time.Minute
)

// firstPartition returns the number of a broker's queue 0. Spills hold these
// numbers, so they depend on the name alone, and the rule can never change.
func firstPartition(broker string) int32 {
	if suffix, ok := strings.CutPrefix(broker, "broker-"); ok {
		if len(suffix) == 1 && suffix[0] >= 'a' && suffix[0] <= 'z' {
			return int32(suffix[0]-'a') * perBroker
		}
		if n, err := strconv.ParseUint(suffix, 10, 16); err == nil && n < 900 && strconv.FormatUint(n, 10) == suffix {
			return int32(100+n) * perBroker
		}
	}
	return int32(1000+crc32.ChecksumIEEE([]byte(broker))%999_000) * perBroker
}

type queue struct {
	spillway.Partition
	broker, addr string
}

// fields returns the fields that name the queue, and more, given as names and values in turn.
func (q queue) fields(more ...string) fields {
	f := fields{"topic": q.Topic, "queueId": strconv.Itoa(int(q.Number % perBroker))}
	for pair := range slices.Chunk(more, 2) {
		f[pair[0]] = pair[1]
	}
	return f
}

type route struct {
	queues []queue
	at     time.Time
}

func queuesOn(topic string, brokers []rocketconn.Broker) (queues []queue, err error) {
	taken := map[int32]string{}
	for _, b := range brokers {
		first, name := firstPartition(b.Name), text.Safe(b.Name)
		switch {
		case b.Master == "":
			return nil, fmt.Errorf("%w (broker %s has no master)", source.ErrUnavailable, name)
		case b.ReadQueues > perBroker:
			return nil, fmt.Errorf("broker %s has %d queues of one topic, and Spillway can number %d", name, b.ReadQueues, perBroker)
		case taken[first] != "":
			return nil, fmt.Errorf("the names of brokers %s and %s give the same partition numbers, so Spillway cannot read a topic that is on both", taken[first], name)
		}
		taken[first] = name
		for id := range int32(b.ReadQueues) {
			queues = append(queues, queue{spillway.Partition{Topic: topic, Number: first + id}, b.Name, b.Master})
		}
	}
	return queues, nil
}

// queues returns the topics' queues as they stand now, in order.
func (s *Source) queues(ctx context.Context, topics ...string) (all []queue, err error) {
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		brokers, err := s.client.Route(ctx, topic)
		if err != nil && !adapter.IsUnknownTopic(err) {
			return nil, err
		}
		gone := s.missing(topic, brokers)
		if gone != "" {
			return nil, fmt.Errorf("%w (broker %s no longer offers topic %s)", source.ErrUnavailable, text.Safe(gone), text.Safe(topic))
		} else if err != nil {
			return nil, err
		}
		queues, err := queuesOn(topic, brokers)
		if err != nil {
			return nil, err
		}
		s.mu.Lock()
		s.routes[topic] = route{queues, time.Now()}
		s.mu.Unlock()
		all = append(all, queues...)
	}
	slices.SortFunc(all, func(a, b queue) int { return a.Compare(b.Partition) })
	return all, nil
}

// missing names a broker that has lately left the topic's route. A name server
// forgets one that is down, whose backlog would then seem to be gone.
func (s *Source) missing(topic string, brokers []rocketconn.Broker) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, seen := time.Now(), map[string]time.Time{}
	maps.Copy(seen, s.seen[topic])
	for _, b := range brokers {
		seen[b.Name] = now
	}
	s.seen[topic] = seen
	for name, at := range seen {
		if now.Sub(at) < restartWindow && !slices.ContainsFunc(brokers, func(b rocketconn.Broker) bool { return b.Name == name }) {
			return name
		}
	}
	return ""
}

func (s *Source) locate(ctx context.Context, p spillway.Partition) (_ queue, err error) {
	s.mu.Lock()
	known := s.routes[p.Topic]
	s.mu.Unlock()
	is := func(q queue) bool { return q.Partition == p }
	if time.Since(known.at) > routeTTL || !slices.ContainsFunc(known.queues, is) {
		if known.queues, err = s.queues(ctx, p.Topic); err != nil {
			return queue{}, err
		}
	}
	if i := slices.IndexFunc(known.queues, is); i >= 0 {
		return known.queues[i], nil
	}
	return queue{}, fmt.Errorf("no broker has the queue of partition %s: check that all the topic's brokers are up", text.Safe(p.String()))
}

func (s *Source) offset(ctx context.Context, q queue, code int, more ...string) (int64, error) {
	answer, err := s.client.Call(ctx, q.addr, code, q.fields(more...), nil)
	if err != nil {
		return 0, err
	}
	n, err := numberIn(answer, "offset")
	return max(n, 0), err
}

// Partitions returns the topics' queues. docs/brokers/rocketmq.md says how they are numbered.
func (s *Source) Partitions(ctx context.Context, topics []string) (all []source.Partition, err error) {
	err = s.retry(ctx, "read the offsets of "+text.List(topics, 3), func() error {
		queues, err := s.queues(ctx, topics...)
		if err != nil {
			return err
		}
		all = make([]source.Partition, len(queues))
		return concurrent.Each(concurrency, queues, func(i int, q queue) error {
			start, err := s.offset(ctx, q, getMinOffset)
			if err != nil {
				return err
			}
			end, err := s.offset(ctx, q, getMaxOffset)
			all[i] = source.Partition{Partition: q.Partition, Start: min(start, end), End: end, Written: end}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// OffsetsAt goes by the time at which the broker stored each message.
func (s *Source) OffsetsAt(ctx context.Context, topics []string, t time.Time) (map[spillway.Partition]int64, error) {
	parts, err := s.Partitions(ctx, topics)
	if err != nil {
		return nil, err
	}
	millis, found := max(0, t.Add(time.Millisecond-1).UnixMilli()), make([]int64, len(parts))
	err = concurrent.Each(concurrency, parts, func(i int, p source.Partition) error {
		return s.retry(ctx, "look for a time in "+p.String(), func() error {
			q, err := s.locate(ctx, p.Partition)
			if err != nil {
				return err
			}
			near, err := s.offset(ctx, q, searchOffset, "timestamp", strconv.FormatInt(millis, 10))
			found[i] = min(max(near, p.Start), p.End)
			if err != nil {
				return err
			}
			for found[i] < p.End { // Some versions give the nearest message, which may be an earlier one.
				b, err := s.pull(ctx, q, spillway.Range{From: found[i], To: p.End})
				if err != nil {
					return err
				}
				if at := slices.IndexFunc(b.Records, func(r spillway.Record) bool { return r.Timestamp.UnixMilli() >= millis }); at >= 0 {
					found[i] = b.Records[at].Offset
					break
				}
				found[i] = b.To
			}
			return nil
		})
	})
	offsets := lo.SliceToMapI(parts, func(p source.Partition, i int) (spillway.Partition, int64) { return p.Partition, found[i] })
	return offsets, err
}
