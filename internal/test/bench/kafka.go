package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// targetPartitions is the width of the topic that a replay writes to: that of a usual catch-up topic.
const targetPartitions = 64

// reader says who reads a replay's topic while it is written.
type reader int

const (
	nobody reader = iota
	// unheeded is a group that the replay knows nothing of, and heeded one that it is given with --to-group.
	unheeded
	heeded
)

// replayToKafka times a replay to a new topic, and then reads that topic back.
func (b *bench) replayToKafka(by reader) runner {
	return b.staged(func(ctx context.Context, t task) (s sample, err error) {
		client, err := kgo.NewClient(kgo.SeedBrokers(b.Kafka), kgo.MetadataMinAge(10*time.Millisecond))
		if err != nil {
			return s, err
		}
		defer client.Close()
		admin, group := kadm.NewClient(client), newGroup()
		topic := group + "-catchup"
		if err := createRead(ctx, admin, topic, group); err != nil {
			return s, err
		}
		defer func() { _, _ = admin.DeleteTopic(ctx, topic) }() // It only takes room.

		leave := func() error { return nil }
		if by != nobody {
			if leave, err = b.joinIdle(ctx, topic, group); err != nil {
				return s, err
			}
		}
		args := []string{"replay", "--store", b.near().store, "--to", "kafka://" + b.Kafka + "/" + topic}
		if by == heeded {
			args = append(args, "--to-group", group)
		}
		s, err = b.command(ctx, t, args...)
		if err := errors.Join(err, leave()); err != nil {
			return s, err
		}
		if by == heeded {
			err = checkCommitted(ctx, admin, group, t)
		}
		return s, errors.Join(err, b.checkTopic(ctx, admin, topic, t))
	})
}

// createRead makes a topic, waits for its leaders, and puts a group at its start.
func createRead(ctx context.Context, admin *kadm.Client, topic, group string) error {
	if _, err := admin.CreateTopic(ctx, targetPartitions, 1, nil, topic); err != nil {
		return err
	}
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		ends, err := admin.ListEndOffsets(ctx, topic)
		if err = errors.Join(err, ends.Error()); err == nil && len(ends[topic]) == targetPartitions {
			return admin.CommitAllOffsets(ctx, group, ends.Offsets())
		}
		if ctx.Err() != nil || time.Since(began) > stall {
			return errors.Join(fmt.Errorf("topic %s does not get its leaders", topic), err)
		}
	}
}

// joinIdle returns once a group has a member that does nothing but commit after each poll. It commits no more once leave is called.
func (b *bench) joinIdle(ctx context.Context, topic, group string) (leave func() error, err error) {
	assigned := make(chan struct{})
	joined := sync.OnceFunc(func() { close(assigned) })
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Kafka), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { joined() }))
	if err != nil {
		return nil, err
	}
	polling, stop := context.WithCancel(ctx)
	failed := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			if err = client.PollFetches(polling).Err(); err == nil {
				err = client.CommitUncommittedOffsets(polling)
			}
		}
		if polling.Err() != nil {
			err = nil
		}
		failed <- err
	}()
	leave = func() error {
		stop()
		defer client.Close()
		return <-failed
	}
	select {
	case <-assigned:
		return leave, nil
	case <-ctx.Done():
	case <-time.After(stall):
	}
	return nil, errors.Join(fmt.Errorf("the consumer does not join group %s", group), leave())
}

// checkCommitted fails unless the group, which began at 0, has passed as many records as the task has.
func checkCommitted(ctx context.Context, admin *kadm.Client, group string, t task) error {
	offsets, err := admin.FetchOffsets(ctx, group)
	var passed int64
	offsets.Each(func(o kadm.OffsetResponse) { passed += o.At })
	if err = errors.Join(err, offsets.Error()); err == nil && passed != t.Want.Records {
		err = fmt.Errorf("the replay has ended, and group %s has committed %d of %d records", group, passed, t.Want.Records)
	}
	return err
}

// checkTopic fails unless the topic holds each order once, and each key's in one partition and in order.
func (b *bench) checkTopic(ctx context.Context, admin *kadm.Client, topic string, t task) error {
	ends, err := admin.ListEndOffsets(ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return err
	}
	var unread int64
	ends.Each(func(o kadm.ListedOffset) { unread += o.Offset })
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Kafka), kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, stall)
	defer cancel()
	type latest struct {
		partition int32
		number    int
	}
	c, keys := newTally(t.Orders, true), map[string]latest{}
	for unread > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			if unread--; c.add(r.Value) == 0 {
				continue
			}
			now := latest{r.Partition, leadingNumber(r.Value[len(idStart):idEnd])}
			if before, seen := keys[string(r.Key)]; seen && (before.partition != now.partition || before.number > now.number) {
				return fmt.Errorf("order %d of key %s is out of order in topic %s", now.number, r.Key, topic)
			}
			keys[string(r.Key)] = now
		}
	}
	return c.check(t.Want)
}
