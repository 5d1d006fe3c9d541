package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/errkind/outage"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var _ source.Creator = (*Source)(nil)

// timestampLimits are the settings by which a topic refuses a record for its timestamp. No release of Kafka has all three for long.
var timestampLimits = []string{"message.timestamp.before.max.ms", "message.timestamp.after.max.ms", "message.timestamp.difference.max.ms"}

// ShapeLike keeps the topic's replication, min.insync.replicas and max.message.bytes. It needs the DescribeConfigs right.
func (s *Source) ShapeLike(ctx context.Context, topic string) (shape source.Shape, err error) {
	kept := []string{"max.message.bytes", "min.insync.replicas"}
	all, err := s.topicSettings(ctx, []string{topic}, slices.Concat(kept, timestampLimits)...)
	if err != nil {
		return shape, err
	} else if all[topic] == nil {
		return shape, fmt.Errorf("cannot read the settings of topic %s: %w", text.Safe(topic), s.settings().MissingRight("DescribeConfigs", "topic", topic))
	}
	shape.Settings = lo.Assign(lo.PickByKeys(all[topic], kept), map[string]string{
		"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1", "message.timestamp.type": "CreateTime",
	})
	for _, name := range timestampLimits {
		if unlimited := strconv.FormatInt(math.MaxInt64, 10); cmp.Or(all[topic][name], unlimited) != unlimited {
			shape.Settings[name] = unlimited
		}
	}
	err = s.ask(ctx, "read the replicas of "+text.Safe(topic), func(ctx context.Context) error {
		resp, err := s.metadata(ctx, []kmsg.MetadataRequestTopic{{Topic: &topic}})
		if err != nil {
			return err
		}
		described := lo.FirstOrEmpty(resp.Topics)
		if len(described.Partitions) == 0 {
			return errors.New("it lists no partition")
		}
		// The least, since a partition that is being moved has more for a while.
		shape.Replicas = lo.Min(lo.Map(described.Partitions, func(p kmsg.MetadataResponseTopicPartition, _ int) int { return len(p.Replicas) }))
		return nil
	})
	return shape, err
}

// CreateTopic needs the Create right on the topic or the cluster.
func (s *Source) CreateTopic(ctx context.Context, topic string, partitions int, shape source.Shape, dryRun bool) error {
	admin, tries := kadm.NewClient(s.client), 0
	create := lo.Ternary(dryRun, admin.ValidateCreateTopics, admin.CreateTopics)
	if err := s.ask(ctx, "create topic "+text.Safe(topic), func(ctx context.Context) error {
		tries++
		made, err := create(ctx, int32(partitions), int16(shape.Replicas), lo.MapValues(shape.Settings, func(v, _ string) *string { return &v }), topic)
		if err = cmp.Or(err, made[topic].Err); errors.Is(err, kerr.TopicAlreadyExists) && tries > 1 && !dryRun { // The answer to an earlier try was lost.
			return nil
		}
		if _, plain := errors.AsType[*kerr.Error](s.explainDenied(err, "Create", topic, "")); plain && made[topic].ErrMessage != "" {
			return fmt.Errorf("%s (%w)", text.Safe(made[topic].ErrMessage), err)
		}
		return s.explainDenied(err, "Create", topic, "")
	}); err != nil || dryRun {
		return err
	}
	wait := outage.Wait{Begin: func(string) {}}
	return wait.Retry(ctx, func() error { return s.awaitListed(ctx, topic) })
}

// awaitListed waits until every broker knows of a new topic, and its leaders answer. They hear of it after the controller.
func (s *Source) awaitListed(ctx context.Context, topic string) error {
	err := s.ask(ctx, "find the new topic "+text.Safe(topic), func(ctx context.Context) error {
		cluster, err := s.metadata(ctx, []kmsg.MetadataRequestTopic{})
		if err != nil {
			return err
		}
		for _, b := range cluster.Brokers {
			req := kmsg.NewPtrMetadataRequest()
			req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
			// A broker that does not answer is no reason to wait: it will not be asked either.
			if resp, err := req.RequestWith(ctx, s.client.Broker(int(b.NodeID))); err == nil && lo.FirstOrEmpty(resp.Topics).ErrorCode == kerr.UnknownTopicOrPartition.Code {
				return fmt.Errorf("broker %d does not list it yet", b.NodeID)
			}
		}
		return nil
	})
	if err == nil {
		_, err = s.Partitions(ctx, []string{topic})
	}
	return err
}

// DeleteTopic needs the Delete right on the topic.
func (s *Source) DeleteTopic(ctx context.Context, topic string) error {
	return s.ask(ctx, "delete topic "+text.Safe(topic), func(ctx context.Context) error {
		deleted, err := kadm.NewClient(s.client).DeleteTopics(ctx, topic)
		if err = cmp.Or(err, deleted[topic].Err); errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		}
		return s.explainDenied(err, "Delete", topic, "")
	})
}

// DeleteGroup needs the Delete right on the group.
func (s *Source) DeleteGroup(ctx context.Context, group string) error {
	return s.ask(ctx, "delete group "+text.Safe(group), func(ctx context.Context) error {
		deleted, err := kadm.NewClient(s.client).DeleteGroups(ctx, group)
		switch err = cmp.Or(err, deleted[group].Err); {
		case errors.Is(err, kerr.GroupIDNotFound):
			return nil
		case errors.Is(err, kerr.NonEmptyGroup):
			return permanent{fmt.Errorf("cannot delete group %s: %w. Stop them first", text.Safe(group), source.ErrGroupActive)}
		}
		return s.explainDenied(err, "Delete", "", group)
	})
}

// FreeBytes needs the Describe right on the cluster, and Kafka 3.3 or later.
func (s *Source) FreeBytes(ctx context.Context) (free int64, err error) {
	err = s.askBriefly(ctx, "read the room on the brokers' disks", func(ctx context.Context) error {
		req := kmsg.NewPtrDescribeLogDirsRequest() // Without topics it goes to every broker.
		for _, shard := range s.client.RequestSharded(ctx, req) {
			if shard.Err != nil {
				return shard.Err
			}
			resp := shard.Resp.(*kmsg.DescribeLogDirsResponse)
			if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
				return err
			}
			if len(resp.Dirs) == 0 || resp.Dirs[0].UsableBytes < 0 {
				return errUnsupported
			}
			free += lo.SumBy(resp.Dirs, func(d kmsg.DescribeLogDirsResponseDir) int64 { return max(0, d.UsableBytes) })
		}
		return nil
	})
	return free, err
}
