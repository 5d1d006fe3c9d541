package pulsar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// receiveWait is how long a partition may be silent before the next is tried, and stallTimeout how long before that is an error.
	receiveWait  = 100 * time.Millisecond
	stallTimeout = 20 * time.Second
	// takeBytes bounds one Take, and about what the consumers of a topic fetch ahead.
	takeBytes = 16 << 20
	// keepAlive is how long a broker takes, by default, to notice a consumer whose host is gone.
	keepAlive = time.Minute
)

// claim is a drain's consumers of one subscription, and what they have left to take.
type claim struct {
	group, topic string
	receivers    map[pulsarconn.Topic]*receiver
	// left is how many entries of each partition waited when they were counted, less those taken since.
	left map[pulsarconn.Topic]int64
	// schemaInfos has each version of the topic's schema that has been met.
	schemaInfos map[string]schemaInfo
	// open means that what was taken last is not acknowledged.
	open bool
}

type receiver struct {
	*pulsarconn.Receiver
	// listed means that the admin API has shown this consumer.
	listed bool
	// silent is since when entries have been due and none has come, or zero.
	silent time.Time
}

// closeConsumers closes the consumers. The broker then delivers what they held again, from the oldest on, so it must be counted afresh.
func (c *claim) closeConsumers() {
	var closing sync.WaitGroup
	for _, in := range c.receivers {
		closing.Go(in.Close)
	}
	closing.Wait()
	c.receivers, c.open = map[pulsarconn.Topic]*receiver{}, false
	clear(c.left)
}

func (c *claim) owns(p *partition, other consumer) bool {
	in := c.receivers[p.topic]
	return in != nil && in.Name() == other.ConsumerName
}

func (c *claim) more() bool {
	for _, n := range c.left {
		if n > 0 {
			return true
		}
	}
	return false
}

// Take returns the subscription's oldest messages, in each partition's order, and nothing while it has
// another consumer. It goes past the limit to finish a batch, since a broker may forget only whole ones.
func (s *Source) Take(ctx context.Context, group, topic string, limit int) (source.Taken, error) {
	full, err := s.settings.Topic(topic)
	if err != nil {
		return source.Taken{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.claims[cursor{full, group}]
	if c == nil {
		c = &claim{group: group, topic: topic, receivers: map[pulsarconn.Topic]*receiver{}, left: map[pulsarconn.Topic]int64{}, schemaInfos: map[string]schemaInfo{}}
		s.claims[cursor{full, group}] = c
	}
	if c.open {
		c.closeConsumers()
	}
	t, err := s.take(ctx, c, limit)
	if err != nil {
		c.closeConsumers()
		return source.Taken{}, err
	}
	t.Release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		c.closeConsumers()
	}
	return t, nil
}

func (s *Source) take(ctx context.Context, c *claim, limit int) (t source.Taken, _ error) {
	for {
		partitions, err := s.subscribed(ctx, c)
		if err != nil {
			return t, err
		}
		if others := members(c.group, partitions, c.owns); len(others) > 0 {
			c.closeConsumers()
			// Not only what is due: a consumer that is stuck lets the count of delayed messages grow stale.
			if slices.ContainsFunc(partitions, func(p *partition) bool { return p.Subscriptions[c.group].MsgBacklog > 0 }) {
				t.Members, t.Timeout = others, keepAlive
				t.Notes = []string{fmt.Sprintf("Leaving the messages of %s while subscription %s has a consumer.", text.Safe(c.topic), text.Safe(c.group))}
			}
			return t, nil
		}
		if err := s.checkConnected(c, partitions); err != nil {
			return t, err
		}
		due := slices.DeleteFunc(slices.Clone(partitions), func(p *partition) bool { return p.Subscriptions[c.group].due() == 0 })
		t.Notes = c.recount(partitions)
		if len(due) == 0 {
			return t, nil
		}
		joined := len(c.receivers)
		for _, p := range due {
			if err := s.join(ctx, c, p, len(partitions)); err != nil {
				return t, err
			}
		}
		if len(c.receivers) > joined { // Another consumer may have come in the same moment.
			continue
		}
		if err := s.gather(ctx, c, due, limit, &t); err != nil || len(t.Records) > 0 {
			return t, err
		}
	}
}

// subscribed returns the partitions that have the subscription, at least one.
func (s *Source) subscribed(ctx context.Context, c *claim) ([]*partition, error) {
	all, err := s.partitions(ctx, c.topic)
	partitions := having(c.group, all)
	if err == nil && len(partitions) == 0 {
		err = s.noSubscription(c.group, subscriptionsOf(all))
	}
	return partitions, err
}

// checkConnected finds a consumer that the broker has dropped, as it does when a topic moves.
func (s *Source) checkConnected(c *claim, partitions []*partition) error {
	for _, p := range partitions {
		switch in := c.receivers[p.topic]; {
		case in == nil:
		case len(p.Subscriptions[c.group].Consumers) > 0:
			in.listed = true
		case in.listed:
			return adapter.Unavailable("the broker has dropped the drain's consumer of %s", text.Safe(string(p.topic)))
		default:
			return adapter.Unavailable("the admin API at %s does not show the consumer that has just joined %s: check that it belongs to the cluster at %s",
				s.admin.URL(), text.Safe(string(p.topic)), s.Address())
		}
	}
	return nil
}

// recount lowers what is left to what is due. Once nothing is left, it counts afresh.
func (c *claim) recount(partitions []*partition) (notes []string) {
	before, restart := c.left, !c.more()
	c.left = map[pulsarconn.Topic]int64{}
	for _, p := range partitions {
		sub := p.Subscriptions[c.group]
		c.left[p.topic] = sub.due()
		if !restart {
			c.left[p.topic] = min(before[p.topic], sub.due())
		}
		if in := c.receivers[p.topic]; in != nil && sub.due() == 0 {
			in.silent = time.Time{}
		}
		if sub.delayed() > 0 {
			notes = append(notes, fmt.Sprintf("Delayed messages of %s that are not due yet stay in the subscription.", text.Safe(c.topic)))
		}
		if sub.IsReplicated {
			notes = append(notes, fmt.Sprintf("Subscription %s is replicated, and its consumers on other clusters cannot be seen from here. Stop those too, or they get the same messages.", text.Safe(c.group)))
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}

// join subscribes with the subscription's own type, so that it stays what it was. Where the
// broker has forgotten that, Shared is the one that hands out no delayed message early.
func (s *Source) join(ctx context.Context, c *claim, p *partition, of int) error {
	if c.receivers[p.topic] != nil {
		return nil
	}
	sub := p.Subscriptions[c.group]
	kind, known := map[string]client.SubscriptionType{exclusive: client.Exclusive, failover: client.Failover, keyShared: client.KeyShared}[sub.Type]
	if !known {
		kind = client.Shared
	}
	connection, err := s.dial(ctx)
	if err != nil {
		return s.failed("connect", err)
	}
	in, err := connection.Subscribe(ctx, client.ConsumerOptions{
		Topic: p.topic.URL(), SubscriptionName: c.group, Type: kind, ReplicateSubscriptionState: sub.IsReplicated,
		ReceiverQueueSize: int(max(2, min(takeBytes/s.messageBytes(c.group, p)/int64(of), 5000))),
	})
	if err == nil {
		c.receivers[p.topic] = &receiver{Receiver: in}
	}
	return s.failed("join subscription "+c.group+" of "+string(p.topic), err)
}

// gather takes first from the partitions that still have some of what was counted, so that producers cannot starve one.
func (s *Source) gather(ctx context.Context, c *claim, due []*partition, limit int, t *source.Taken) error {
	slices.SortStableFunc(due, func(a, b *partition) int { return cmp.Compare(c.left[b.topic], c.left[a.topic]) })
	ids, size := map[pulsarconn.Topic][]client.MessageID{}, 0
	var stalled []error
	for _, p := range due {
		in, waiting := c.receivers[p.topic], p.Subscriptions[c.group].due()
		for ; waiting > 0 && len(t.Records) < limit && size < takeBytes; waiting-- {
			entry, err := in.Next(ctx, receiveWait)
			if err != nil {
				return s.failed("read "+string(p.topic), err)
			}
			if entry == nil {
				stalled = append(stalled, in.stalled(p.topic, waiting))
				break
			}
			records, err := entry.Records(p.number)
			if err != nil && len(t.Records) > 0 { // What came before it is staged first.
				in.Return(entry)
				break
			} else if err != nil {
				return s.failed("drain "+string(p.topic), err)
			}
			info, err := s.schemaInfoOf(ctx, c, p.topic, entry.SchemaVersion())
			if err != nil {
				return s.failed("drain "+string(p.topic), err)
			}
			if info.note != "" && !slices.Contains(t.Notes, info.note) {
				t.Notes = append(t.Notes, info.note)
			}
			for i := range records {
				records[i].Headers = append(records[i].Headers, info.headers...)
				size += records[i].Size()
			}
			t.Records, ids[p.topic], in.silent = append(t.Records, records...), append(ids[p.topic], entry.ID()), time.Time{}
			c.left[p.topic]--
		}
	}
	if len(t.Records) > 0 {
		c.open, t.More, t.Acknowledge = true, c.more(), s.acknowledge(c, ids)
		return nil
	}
	if slices.Contains(stalled, nil) {
		return nil
	}
	return cmp.Or(stalled...)
}

// stalled notes a silence, and returns an error once it is long.
func (in *receiver) stalled(topic pulsarconn.Topic, entries int64) error {
	if in.silent.IsZero() {
		in.silent = time.Now()
	}
	if time.Since(in.silent) < stallTimeout {
		return nil
	}
	return adapter.Unavailable("the broker delivers nothing of %s, though its msgBacklog is %s. An open transaction, a dispatch limit or the "+
		"chunks of a message that was never finished can do that: see pulsar-admin topics peek-messages", text.Safe(string(topic)), text.Count(entries))
}

// acknowledge joins again if it must, since an entry's ID outlasts the consumer that received it.
func (s *Source) acknowledge(c *claim, ids map[pulsarconn.Topic][]client.MessageID) func(context.Context) error {
	return func(ctx context.Context) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !c.open && len(ids) > 0 {
			defer c.closeConsumers() // The new consumers are sent the same entries again.
			partitions, err := s.subscribed(ctx, c)
			if err != nil {
				return err
			}
			if len(members(c.group, partitions, c.owns)) > 0 {
				return fmt.Errorf("the drain lost its connection to %s, and %w", text.Safe(c.topic), source.ErrGroupActive)
			}
			for _, p := range slices.DeleteFunc(partitions, func(p *partition) bool { return ids[p.topic] == nil }) {
				if err := s.join(ctx, c, p, len(ids)); err != nil {
					return err
				}
			}
		}
		for topic := range ids {
			err := errors.New("the subscription is gone")
			if in := c.receivers[topic]; in != nil {
				err = in.Acknowledge(ctx, ids[topic])
			}
			if err != nil {
				c.closeConsumers()
				return s.failed("acknowledge messages of "+string(topic), err)
			}
			delete(ids, topic)
		}
		c.open = false
		return nil
	}
}
