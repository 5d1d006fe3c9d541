package rocketmq

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const retryPrefix, deadPrefix = "%RETRY%", "%DLQ%"

// builtIn are the groups that every broker has.
var builtIn = []string{readerGroup, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP", "CID_ONS-HTTP-PROXY", "CID_ONSAPI_PULL", "CID_ONSAPI_PERMISSION", "CID_ONSAPI_OWNER", "CID_RMQ_SYS_TRANS"}

// masters returns the brokers that have a master, or a replica that acts for it. A group may have offsets on any of them.
func (s *Source) masters(ctx context.Context) ([]rocketconn.Broker, error) {
	brokers, err := s.client.Brokers(ctx)
	brokers = slices.DeleteFunc(brokers, func(b rocketconn.Broker) bool { return b.Master == "" })
	if err == nil && len(brokers) == 0 {
		err = fmt.Errorf("%w (no master broker is registered with the name server)", source.ErrUnavailable)
	}
	return brokers, err
}

// eachMaster calls f for all masters, and again after a brief fault.
func (s *Source) eachMaster(ctx context.Context, what string, f func(rocketconn.Broker) error) error {
	return s.retry(ctx, what, func() error {
		brokers, err := s.masters(ctx)
		if err != nil {
			return err
		}
		return concurrent.Each(concurrency, brokers, func(_ int, b rocketconn.Broker) error { return f(b) })
	})
}

// Groups returns the groups that are set up or have offsets, but for RocketMQ's own.
func (s *Source) Groups(ctx context.Context) (names []string, err error) {
	var mu sync.Mutex
	err = s.eachMaster(ctx, "list the groups", func(b rocketconn.Broker) error {
		var all struct{ SubscriptionGroupTable, OffsetTable map[string]struct{} }
		err := cmp.Or(s.client.Ask(ctx, b.Master, getGroups, nil, &all), s.client.Ask(ctx, b.Master, getAllOffsets, nil, &all))
		mu.Lock()
		defer mu.Unlock()
		names = slices.AppendSeq(names, maps.Keys(all.SubscriptionGroupTable))
		for key := range all.OffsetTable {
			names = append(names, key[strings.LastIndexByte(key, '@')+1:]) // topic@group
		}
		return err
	})
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return slices.Contains(builtIn, name) }), err
}

// progress is where a group stands in a queue. Pulled is 0 where the broker does not say.
type progress struct {
	End       int64 `json:"brokerOffset"`
	Committed int64 `json:"consumerOffset"`
	Pulled    int64 `json:"pullOffset"`
}

// partitionOf reads a queue that is the key of a table.
func partitionOf(key string) (spillway.Partition, error) {
	var q struct {
		Topic, BrokerName string
		QueueID           int32
	}
	if err := json.Unmarshal([]byte(key), &q); err != nil || q.QueueID < 0 || q.QueueID >= perBroker {
		return spillway.Partition{}, fmt.Errorf("cannot number the queue %s", text.Clip(text.Safe(key), 200))
	}
	return spillway.Partition{Topic: q.Topic, Number: firstPartition(q.BrokerName) + q.QueueID}, nil
}

// progress returns the queues in which the group has an offset, but for retry queues that never held a message.
func (s *Source) progress(ctx context.Context, group string) (map[spillway.Partition]progress, error) {
	var mu sync.Mutex
	all := map[spillway.Partition]progress{}
	return all, s.eachMaster(ctx, "read the offsets of group "+group, func(b rocketconn.Broker) error {
		var stats struct{ OffsetTable map[string]progress }
		if err := s.client.Ask(ctx, b.Master, getConsumeStats, fields{"consumerGroup": group}, &stats); err != nil {
			return err
		}
		return concurrent.Each(concurrency, slices.Collect(maps.Keys(stats.OffsetTable)), func(_ int, key string) error {
			at := stats.OffsetTable[key]
			p, err := partitionOf(key)
			if err != nil || at.End == 0 && strings.HasPrefix(p.Topic, retryPrefix) {
				return err
			}
			if at.Committed == 0 { // The table has 0 for none, too.
				answer, err := s.client.Call(ctx, b.Master, queryOffset, queue{Partition: p}.fields("consumerGroup", group, "setZeroIfNotFound", "false"), nil, noOffset)
				if err != nil || answer.Code == noOffset {
					return err
				}
			}
			mu.Lock()
			defer mu.Unlock()
			all[p] = at
			return nil
		})
	})
}

// Group returns the group's consumers and offsets, those of its retry topic among them once that has held a message.
func (s *Source) Group(ctx context.Context, name string) (source.Group, error) {
	g := source.Group{Name: name, Offsets: map[spillway.Partition]int64{}}
	consumers, err := s.consumers(ctx, name)
	if err != nil {
		return g, err
	}
	for i, r := range s.reportsOf(ctx, name, consumers) {
		g.Members = append(g.Members, source.Member{ID: consumers[i].ClientID, ClientID: consumers[i].ClientID, Host: consumers[i].host(), Assigned: r.assigned()})
	}
	queues, err := s.progress(ctx, name)
	for p, at := range queues {
		g.Offsets[p] = at.Committed
	}
	if err == nil && len(consumers) == 0 {
		var u unlisted
		u, err = s.unlisted(ctx, name, topicsOf(g.Offsets))
		g.Members, g.ByHand = u.members(), u.possible && !u.asking && len(g.Offsets) > 0
	}
	g.Exists = len(g.Members)+len(g.Offsets) > 0
	if len(g.Members) > 0 {
		g.State = "Online"
	} else if g.Exists {
		g.State = "Offline"
	}
	return g, err
}

func topicsOf[V any](offsets map[spillway.Partition]V) (topics []string) {
	for p := range offsets {
		topics = append(topics, p.Topic)
	}
	return topics
}

// checkIdle fails if the group has a consumer that can be seen.
func (s *Source) checkIdle(ctx context.Context, group string, topics []string) error {
	var u unlisted
	consumers, err := s.consumers(ctx, group)
	if err == nil && len(consumers) == 0 {
		u, err = s.unlisted(ctx, group, topics)
	}
	if err == nil && (len(consumers) > 0 || u.asking) {
		err = fmt.Errorf("cannot move group %s: %w", text.Safe(group), source.ErrGroupActive)
	}
	return err
}

// Commit moves the group unless it has consumers. The broker would take the
// offsets even so, and a consumer would then write its own over them.
func (s *Source) Commit(ctx context.Context, group string, offsets map[spillway.Partition]int64) error {
	var sent atomic.Bool
	var notIdle error
	err := s.retry(ctx, "move group "+group, func() error {
		notIdle = s.checkIdle(ctx, group, topicsOf(offsets))
		if notIdle != nil {
			return nil
		}
		move := func(_ int, p spillway.Partition) error {
			q, err := s.locate(ctx, p)
			if err != nil {
				return err
			}
			sent.Store(true)
			return s.move(ctx, group, q, offsets[p])
		}
		firsts, rest := firstOfEachTable(offsets)
		if err := concurrent.Each(concurrency, firsts, move); err != nil {
			return err
		}
		return concurrent.Each(concurrency, rest, move)
	})
	if notIdle != nil && sent.Load() {
		return fmt.Errorf("%w, after a try in which %w", notIdle, source.ErrUnavailable)
	}
	return cmp.Or(err, notIdle)
}

// firstOfEachTable sets apart one queue of each topic on each broker. A broker makes a group's
// table for a topic at its first offset, and of several first offsets at once it may keep only one.
func firstOfEachTable(offsets map[spillway.Partition]int64) (firsts, rest []spillway.Partition) {
	seen := map[spillway.Partition]bool{}
	for p := range offsets {
		if table := (spillway.Partition{Topic: p.Topic, Number: p.Number / perBroker}); seen[table] {
			rest = append(rest, p)
		} else {
			seen[table], firsts = true, append(firsts, p)
		}
	}
	return firsts, rest
}

func (s *Source) move(ctx context.Context, group string, q queue, to int64) error {
	update := q.fields("consumerGroup", group, "commitOffset", strconv.FormatInt(to, 10))
	answer, err := s.client.Call(ctx, q.addr, updateOffset, update, nil)
	if err != nil {
		return err
	}
	if answer.Remark != "" { // It says that it succeeded, and has changed nothing.
		return fmt.Errorf("broker %s ignored the new offset of %s (%s). After mqadmin resetOffsetByTime, a consumer must pull once: start the application, and stop it again",
			text.Safe(q.broker), text.Safe(q.String()), text.Clip(text.Safe(answer.Remark), 200))
	}
	now, err := s.offset(ctx, q, queryOffset, "consumerGroup", group, "setZeroIfNotFound", "false")
	if err == nil && now != to {
		err = fmt.Errorf("%s was set to offset %d, and stands at %d: stop whatever else commits for the group", text.Safe(q.String()), to, now)
	}
	return err
}
