package rocketmq

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/source"
)

const (
	// defaultPollGap outlasts the 20 s for which a broker holds an idle consumer's request.
	defaultPollGap = 30 * time.Second
	// proxyTopic is where proxies that run apart from the brokers tell each other of their clients.
	proxyTopic = "DefaultHeartBeatSyncerTopic"
	// The brokers of version 5.0 have POP and proxies, and do not note their requests.
	version50, version51 = 412, 433

	unlistedName = "a consumer on POP or behind a proxy"
)

// unlisted is what the brokers show of consumers that send them no heartbeat, and so are in no list of consumers.
type unlisted struct {
	// asking means that one has just asked for messages.
	asking bool
	// possible means that one may be running without asking, as a stuck one does. It would still commit its offsets.
	possible bool
}

// members has one for them all, since a broker does not tell them apart.
func (u unlisted) members() []source.Member {
	if !u.asking {
		return nil
	}
	return []source.Member{{ID: "unlisted", ClientID: unlistedName + " (it counts as live for up to a minute after it has stopped)"}}
}

// unlisted goes by the subscription that a broker notes for a group, with the time, at each POP and
// each pull that brings one. Ask only of a group without listed consumers, whose own would hide that note.
func (s *Source) unlisted(ctx context.Context, group string, topics []string) (u unlisted, err error) {
	err = s.retry(ctx, "look for consumers of group "+group+" on POP or behind a proxy", func() error {
		proxied, err := s.proxied(ctx)
		if err != nil {
			return err
		}
		var queues []queue
		for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
			brokers, err := s.client.Route(ctx, topic)
			if err != nil && !adapter.IsUnknownTopic(err) {
				return err
			}
			for _, b := range brokers {
				if b.Master != "" && b.ReadQueues > 0 { // Nothing is claimed on the others.
					queues = append(queues, queue{spillway.Partition{Topic: topic}, b.Name, b.Master})
				}
			}
		}
		var mu sync.Mutex
		u = unlisted{possible: proxied}
		return concurrent.Each(concurrency, queues, func(_ int, q queue) error {
			asking, possible, err := s.unlistedAt(ctx, group, q)
			mu.Lock()
			defer mu.Unlock()
			u.asking, u.possible = u.asking || asking, u.possible || possible
			return err
		})
	})
	return u, err
}

func (s *Source) unlistedAt(ctx context.Context, group string, q queue) (asking, possible bool, _ error) {
	last, untracked, err := s.lastRequest(ctx, group, q)
	if err != nil || last.IsZero() {
		return false, untracked, err
	}
	// The time is the broker's, whose clock may be off. The note of a pull of our own shows what it reads.
	if _, err := s.request(ctx, q, 0, 1); err != nil {
		return false, true, err
	}
	now, _, err := s.lastRequest(ctx, readerGroup, q)
	return now.Sub(last) < s.pollGap, true, err
}

// lastRequest returns when the group last asked the queue's broker for the topic's messages, or zero
// if that is more than ten minutes ago. untracked means that the broker would not know.
func (s *Source) lastRequest(ctx context.Context, group string, q queue) (at time.Time, untracked bool, _ error) {
	answer, err := s.client.Call(ctx, q.addr, querySubscription, fields{"group": group, "topic": q.Topic}, nil, unknownRequest)
	if err != nil || answer.Code == unknownRequest { // Before version 5 every consumer is listed.
		return at, false, err
	}
	var noted struct{ SubscriptionData *struct{ SubVersion int64 } }
	err = rocketconn.Decode(answer.Body, &noted)
	if noted.SubscriptionData != nil {
		at = time.UnixMilli(noted.SubscriptionData.SubVersion)
	}
	return at, answer.Version >= version50 && answer.Version < version51, err
}

// proxied reports whether the cluster has had a proxy that keeps its clients' heartbeats to itself.
func (s *Source) proxied(ctx context.Context) (bool, error) {
	_, err := s.client.Route(ctx, proxyTopic)
	if adapter.IsUnknownTopic(err) {
		return false, nil
	}
	return err == nil, err
}
