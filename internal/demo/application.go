package demo

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/concurrent"
)

// pollWork is about how long a consumer works between two commits.
const pollWork = 250 * time.Millisecond

// consumer is all that the application and its catch-up consumers differ in.
type consumer struct {
	topic, group string
	// handled counts the orders of all its copies.
	handled atomic.Int64
}

// orderCost is the time that a consumer takes for an order. The catch-up consumers then need a few seconds, unless the backlog is large.
func (in *incident) orderCost() time.Duration {
	return min(max(200*time.Second/time.Duration(in.Records), 4*time.Millisecond), 100*time.Millisecond)
}

// consume is one copy of the application. When running ends it commits what it has applied, and leaves its group.
func (in *incident) consume(ctx, running context.Context, c *consumer) error {
	client, err := kafkaconn.Settings(in.topic.Connection).Reader(kgo.WithContext(ctx), kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(c.topic),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(pollWork), kgo.FetchMaxWait(time.Second))
	if err != nil {
		return fmt.Errorf("start the demo's application: %w", err)
	}
	defer client.CloseAllowingRebalance()
	for cost := in.orderCost(); running.Err() == nil; client.AllowRebalance() {
		var applied []*kgo.Record
		for r := range client.PollRecords(running, int(pollWork/cost)).RecordsAll() {
			if concurrent.Sleep(running, cost) != nil {
				break
			}
			// Under its place as the key, an order that comes from two places counts as applied twice.
			err = cmp.Or(err, in.service.Apply(fmt.Sprint(r.Topic, ":", r.Partition, ":", r.Offset), r.Value))
			applied = append(applied, r)
			c.handled.Add(1)
		}
		if err == nil && len(applied) > 0 {
			err = client.CommitRecords(ctx, applied...)
		}
		if err != nil {
			return fmt.Errorf("the demo's application: %w", err)
		}
	}
	return nil
}
