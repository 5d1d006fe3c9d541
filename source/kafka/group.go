package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Groups returns the sorted names of the groups that the user may describe.
func (s *Source) Groups(ctx context.Context) ([]string, error) {
	var names []string
	err := s.ask(ctx, "list the groups", func(ctx context.Context) error {
		resp, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, s.client)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		for _, g := range resp.Groups {
			names = append(names, g.Group)
		}
		return nil
	})
	slices.Sort(names)
	return slices.Compact(names), err
}

// Group returns a group's members and offsets. It waits for offsets that are
// part of an open transaction, and fails if they stay in doubt. Kafka leaves
// out the offsets of topics that the user may not describe.
func (s *Source) Group(ctx context.Context, name string) (source.Group, error) {
	if err := checkGroupName(name); err != nil {
		return source.Group{}, err
	}
	g := source.Group{Name: name}
	err := s.ask(ctx, "read group "+text.Safe(name), func(ctx context.Context) (err error) {
		// Members come first, so that the offsets of an empty group include its last commit.
		if g.State, g.Members, err = s.describe(ctx, name); err == nil {
			g.Offsets, g.ByHand, err = s.committed(ctx, name)
		}
		if g.ByHand = g.ByHand && len(g.Members) == 0; g.ByHand && err == nil {
			g.ByHand, err = s.neverJoined(ctx, name)
		}
		return nameRight(err, "Describe", "", name)
	})
	if err != nil {
		return source.Group{}, err
	}
	g.Exists = len(g.Members) > 0 || len(g.Offsets) > 0
	g.Rebalancing = slices.Contains([]string{"PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling"}, g.State)
	g.OffsetRetention = s.offsetRetention(ctx)
	return g, nil
}

func checkGroupName(name string) error {
	if name == "" || len(name) > math.MaxInt16 {
		return fmt.Errorf("a group's name has 1 to %s bytes, and this one has %s", text.Count(math.MaxInt16), text.Count(int64(len(name))))
	}
	return nil
}

// committed returns a group's offsets. Consumers commit a leader epoch with them, and Kafka's tools do not.
func (s *Source) committed(ctx context.Context, group string) (offsets map[spillway.Partition]int64, byConsumer bool, err error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group = group
	req.RequireStable = true
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, false, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, false, err
	}
	offsets = map[spillway.Partition]int64{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			partition := spillway.Partition{Topic: t.Topic, Number: p.Partition}
			switch err := refusal(p.ErrorCode, "Describe", t.Topic, group); {
			case errors.Is(err, kerr.UnstableOffsetCommit):
				return nil, false, fmt.Errorf("its offset for %s is part of a transaction that is still open", partition)
			case err != nil:
				return nil, false, err
			case p.Offset >= 0:
				offsets[partition], byConsumer = p.Offset, byConsumer || p.LeaderEpoch >= 0
			}
		}
	}
	return offsets, byConsumer, nil
}

// neverJoined reports whether a group only stores offsets: the first member would have given it a protocol.
func (s *Source) neverJoined(ctx context.Context, group string) (bool, error) {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{group}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil || len(resp.Groups) != 1 {
		return false, cmp.Or(err, errUndescribed)
	}
	g := resp.Groups[0]
	return g.ErrorCode == 0 && g.State == "Empty" && g.ProtocolType == "", nil
}

// offsetRetention returns zero if the broker will not say, as it won't without
// the DescribeConfigs right on the cluster. An answer of either kind is kept.
func (s *Source) offsetRetention(ctx context.Context) time.Duration {
	s.mu.Lock()
	known := s.retention
	s.mu.Unlock()
	if known != nil {
		return *known
	}

	ctx, cancel := context.WithTimeout(ctx, askTimeout/2)
	defer cancel()
	cluster, err := s.metadata(ctx, []kmsg.MetadataRequestTopic{})
	if err != nil || len(cluster.Brokers) == 0 {
		return 0
	}
	const setting = "offsets.retention.minutes"
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker,
		ResourceName: strconv.Itoa(int(cluster.Brokers[0].NodeID)),
		ConfigNames:  []string{setting},
	}}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return 0
	}
	var retention time.Duration
	for _, resource := range resp.Resources {
		for _, c := range resource.Configs {
			if minutes, err := strconv.ParseInt(orEmpty(c.Value), 10, 64); err == nil && c.Name == setting {
				retention = time.Duration(min(minutes, int64(math.MaxInt64/time.Minute))) * time.Minute
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retention = &retention
	return retention
}

// Commit moves the group to the offsets without joining it. Kafka refuses
// while the group has members: the error then has [source.ErrGroupActive] in
// its chain. A group that is unknown, or has expired, exists afterwards.
func (s *Source) Commit(ctx context.Context, group string, offsets map[spillway.Partition]int64) error {
	if err := checkGroupName(group); err != nil || len(offsets) == 0 {
		return err
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = group
	req.Generation = -1 // not a member
	for _, p := range slices.SortedFunc(maps.Keys(offsets), spillway.Partition.Compare) {
		if offsets[p] < 0 { // Kafka would store it, and consumers would take it for no offset
			return fmt.Errorf("cannot move group %s to offset %d of %s: an offset is never negative", text.Safe(group), offsets[p], p)
		}
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != p.Topic {
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: p.Topic})
		}
		part := kmsg.NewOffsetCommitRequestTopicPartition()
		part.Partition, part.Offset, part.LeaderEpoch, part.Metadata = p.Number, offsets[p], -1, new("")
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, part)
	}
	tries := 0
	err := s.ask(ctx, "move the offsets of group "+text.Safe(group), func(ctx context.Context) error {
		tries++
		resp, err := req.RequestWith(ctx, s.client)
		if err != nil {
			// Finding the coordinator takes only Describe, which Read includes.
			return nameRight(err, "Read", "", group)
		}
		unanswered := maps.Clone(offsets)
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				partition := spillway.Partition{Topic: t.Topic, Number: p.Partition}
				err = cmp.Or(err, commitError(p.ErrorCode, group, partition))
				delete(unanswered, partition)
			}
		}
		if err == nil && len(unanswered) > 0 {
			return fmt.Errorf("it did not confirm %s", text.Plural(int64(len(unanswered)), "offset"))
		}
		return err
	})
	if tries > 1 && errors.Is(err, source.ErrGroupActive) {
		return fmt.Errorf("%w (an earlier try may still land: %w)", err, source.ErrUnavailable)
	}
	return err
}

func commitError(code int16, group string, p spillway.Partition) error {
	switch code {
	case kerr.UnknownMemberID.Code, kerr.IllegalGeneration.Code, kerr.RebalanceInProgress.Code, kerr.StaleMemberEpoch.Code:
		return final{fmt.Errorf("cannot move the offsets of group %s: %w, and Kafka lets only members move them. Stop the application first", text.Safe(group), source.ErrGroupActive)}
	case kerr.UnknownTopicOrPartition.Code:
		return final{fmt.Errorf("cannot move the offsets of group %s: the broker has no partition %s. Check whether its topic was deleted", text.Safe(group), text.Safe(p.String()))}
	}
	return refusal(code, "Read", p.Topic, group)
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
