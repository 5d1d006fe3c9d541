package pulsarconn

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spillway/spillway/internal/concurrent"
)

// Holding says who holds one partition, or a topic that has none.
type Holding struct {
	Topic Topic
	// Broker is empty for a partition that no client has used yet.
	Broker string
	// Subscriptions are those that keep messages for an application. A reader's ends
	// with the reader, and that of compaction keeps only each key's last message.
	Subscriptions []string
}

// Holdings describes each partition of the topic. Its error is [ErrNotFound] if there is no such topic.
func (a *Admin) Holdings(ctx context.Context, t Topic) ([]Holding, error) {
	partitions, err := a.Partitions(ctx, t)
	if err != nil {
		return nil, err
	}
	return concurrent.Map(ctx, 8, partitions, func(ctx context.Context, _ int, partition Topic) (Holding, error) {
		var stats struct {
			OwnerBroker   string
			Subscriptions map[string]struct{ IsDurable bool }
		}
		err := a.Get(ctx, partition.Path("stats")+"?excludePublishers=true", &stats)
		if errors.Is(err, ErrNotFound) && partition != t {
			err = nil
		}
		durable := slices.DeleteFunc(slices.Sorted(maps.Keys(stats.Subscriptions)), func(name string) bool {
			return !stats.Subscriptions[name].IsDurable || name == "__compaction"
		})
		return Holding{Topic: partition, Broker: stats.OwnerBroker, Subscriptions: durable}, err
	})
}

// Limits are those past which a topic drops messages that are not acknowledged. Each is 0 where there is none.
type Limits struct {
	// Seconds is the message TTL, or the age at which a backlog quota evicts if that is lower.
	Seconds int64
	// Bytes is the size at which a backlog quota evicts.
	Bytes int64
}

// Limits needs the rights of a tenant's administrator.
func (a *Admin) Limits(ctx context.Context, t Topic) (l Limits, _ error) {
	const evicts = "consumer_backlog_eviction"
	var quotas map[string]struct {
		LimitSize, LimitTime int64
		Policy               string
	}
	if err := a.Get(ctx, t.Whole().Path("messageTTL")+"?applied=true", &l.Seconds); err != nil {
		return l, err
	}
	if err := a.Get(ctx, t.Whole().Path("backlogQuotaMap")+"?applied=true", &quotas); err != nil {
		return l, err
	}
	l.Seconds = max(0, l.Seconds)
	if age := quotas["message_age"]; age.Policy == evicts && age.LimitTime > 0 && (l.Seconds == 0 || age.LimitTime < l.Seconds) {
		l.Seconds = age.LimitTime
	}
	if size := quotas["destination_storage"]; size.Policy == evicts {
		l.Bytes = max(0, size.LimitSize)
	}
	return l, nil
}
