package pulsar

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/broker/pulsar/pulsarconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/source"
)

// concurrency is how many calls of the admin API are in flight.
const concurrency = 8

// cursor names a subscription on a topic, or on one of its partitions.
type cursor struct {
	topic pulsarconn.Topic
	group string
}

// partition is the broker's statistics of one partition, or of a topic that has none.
type partition struct {
	topic pulsarconn.Topic
	// number is -1 in a topic without partitions.
	number int

	MsgInCounter, BacklogSize int64
	Subscriptions             map[string]*subscription
}

type subscription struct {
	Type string
	// MsgBacklog and MsgDelayed count entries, and UnackedMessages counts messages.
	MsgBacklog, MsgDelayed, UnackedMessages int64
	BacklogSize, TotalMsgExpired            int64
	BlockedSubscriptionOnUnackedMsgs        bool
	IsDurable, IsReplicated                 bool
	Consumers                               []consumer
}

type consumer struct {
	ConsumerName, Address        string
	UnackedMessages              int64
	BlockedConsumerOnUnackedMsgs bool
	LastAckedTimestamp           int64
	ConnectedSince               time.Time
}

// The types of subscription. One that has had no consumer since its topic was loaded has none of them.
const (
	exclusive = "Exclusive"
	failover  = "Failover"
	shared    = "Shared"
	keyShared = "Key_Shared"
)

// delayed is the entries known not to be due. Without a consumer the broker goes on counting those that have come due, or are gone.
func (s *subscription) delayed() int64 {
	if len(s.Consumers) == 0 {
		return 0
	}
	return min(s.MsgDelayed, s.MsgBacklog)
}

// due is the entries that a consumer may be given now.
func (s *subscription) due() int64 { return s.MsgBacklog - s.delayed() }

// partitions reads the topic's statistics. A partition that no client has used yet has none, and is left out.
func (s *Source) partitions(ctx context.Context, name string) ([]*partition, error) {
	topic, err := s.settings.Topic(name)
	if err != nil {
		return nil, err
	}
	names, err := s.admin.Partitions(ctx, topic)
	if err != nil {
		return nil, s.failed("look up "+name, err)
	}
	found, err := concurrent.Map(ctx, concurrency, names, func(ctx context.Context, i int, partitionName pulsarconn.Topic) (*partition, error) {
		p := &partition{topic: partitionName, number: i}
		if partitionName == topic {
			p.number = -1
		}
		// The backlog that is not precise also counts what was acknowledged past the cursor.
		switch err := s.admin.Get(ctx, p.topic.Path("stats")+"?getPreciseBacklog=true&subscriptionBacklogSize=true&excludePublishers=true", p); {
		case errors.Is(err, pulsarconn.ErrNotFound) && p.number < 0:
			return nil, &source.UnknownTopicError{Topic: name}
		case errors.Is(err, pulsarconn.ErrNotFound):
			return nil, nil
		case err != nil:
			return nil, err
		}
		// A reader's subscription ends with the reader, and has no backlog to claim.
		maps.DeleteFunc(p.Subscriptions, func(_ string, sub *subscription) bool { return sub == nil || !sub.IsDurable })
		return p, nil
	})
	if err != nil {
		return nil, s.failed("read the statistics of "+name, err)
	}
	return slices.DeleteFunc(found, func(p *partition) bool { return p == nil }), nil
}

// having returns the partitions on which the subscription exists.
func having(group string, partitions []*partition) []*partition {
	return slices.DeleteFunc(slices.Clone(partitions), func(p *partition) bool { return p.Subscriptions[group] == nil })
}

func subscriptionsOf(partitions []*partition) (names []string) {
	for _, p := range partitions {
		names = slices.AppendSeq(names, maps.Keys(p.Subscriptions))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// members returns the subscription's consumers, each once however many partitions it has.
func members(group string, partitions []*partition, except func(*partition, consumer) bool) []source.Member {
	seen := map[[2]string]source.Member{}
	for _, p := range having(group, partitions) {
		for _, c := range p.Subscriptions[group].Consumers {
			if except == nil || !except(p, c) {
				seen[[2]string{c.ConsumerName, c.Address}] = source.Member{ID: c.ConsumerName, ClientID: c.ConsumerName, Host: c.host()}
			}
		}
	}
	return slices.SortedFunc(maps.Values(seen), func(a, b source.Member) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Host, b.Host)) })
}

func (c consumer) host() string {
	address := strings.TrimPrefix(c.Address, "/")
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}
