package demo

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/concurrent"
)

const (
	consumers = 2
	// arriveFor is how long the last orders of the backlog take to arrive: long enough for diagnose and plan to watch them.
	arriveFor = 6 * time.Second
)

// orderEvery is the time between two orders: 2,000 arrive a second, or fewer for a small backlog.
func (in *incident) orderEvery() time.Duration {
	return max(time.Second/2000, 25*time.Second/time.Duration(in.Records))
}

// arriving is how many orders of the backlog are still to come when the story starts.
func (in *incident) arriving() int64 { return int64(arriveFor / in.orderEvery()) }

// whileFallingBehind calls watch while orders arrive, and the application's slow consumers are at work.
// Afterwards the group is empty, and exactly in.Records behind.
func (in *incident) whileFallingBehind(ctx context.Context, watch func() error) error {
	var clients []*kgo.Client
	for range consumers {
		client, err := kafkaconn.Settings(in.topic.Connection).Reader(kgo.WithContext(ctx), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
			kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond))
		if err != nil {
			return fmt.Errorf("start the demo's application: %w", err)
		}
		defer client.Close()
		clients = append(clients, client)
	}
	// No order is handled before the partitions are shared out, since a rebalance could repeat it.
	for stable := false; !stable; {
		described, err := kadm.NewClient(clients[0]).DescribeGroups(ctx, group)
		if err != nil || concurrent.Sleep(ctx, 20*time.Millisecond) != nil {
			return fmt.Errorf("start the demo's application: %w", cmp.Or(err, ctx.Err()))
		}
		stable = described[group].State == "Stable" && len(described[group].Members) == consumers
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	var work errgroup.Group
	var handled atomic.Int64
	for _, client := range clients {
		work.Go(func() error { return in.consumeSlowly(ctx, running, client, &handled) })
	}
	left := in.arriving()
	work.Go(func() error {
		for start := time.Now(); left > 0 && concurrent.Sleep(running, 50*time.Millisecond) == nil; {
			due := min(left, int64(time.Since(start)/in.orderEvery())-(in.arriving()-left))
			if err := in.topic.Produce(ctx, due, nil); err != nil {
				return err
			}
			left -= due
		}
		return nil
	})
	err := watch()
	stop()
	if err = cmp.Or(err, work.Wait()); err != nil {
		return err
	}
	in.consumed += handled.Load()
	return in.topic.Produce(ctx, left+handled.Load(), nil)
}

// consumeSlowly commits each order that it applies, also as running ends, so that none is applied twice.
func (in *incident) consumeSlowly(ctx, running context.Context, client *kgo.Client, handled *atomic.Int64) error {
	cost := min(max(consumers*1000*time.Second/time.Duration(in.Records), 40*time.Millisecond), 400*time.Millisecond)
	for running.Err() == nil {
		for r := range client.PollRecords(running, 1).RecordsAll() {
			if r.Timestamp.After(in.halfway) || concurrent.Sleep(running, cost) != nil { // The poison orders, after halfway, are for the replay.
				continue
			}
			if err := cmp.Or(in.service.Apply(group, r.Value), client.CommitRecords(ctx, r)); err != nil {
				return fmt.Errorf("the demo's application: %w", err)
			}
			handled.Add(1)
		}
	}
	return nil
}
