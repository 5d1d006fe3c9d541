package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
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
// out the offsets of topics that the user may not describe. A share group,
// or one that does not consume, is an error.
func (s *Source) Group(ctx context.Context, name string) (source.Group, error) {
	if err := checkGroupName(name); err != nil {
		return source.Group{}, err
	}
	g := source.Group{Name: name, Offsets: map[spillway.Partition]int64{}}
	var described description
	err := s.ask(ctx, "read group "+text.Safe(name), func(ctx context.Context) (err error) {
		// Members come first, so that the offsets of an empty group include its last commit.
		if described, err = s.describe(ctx, name); err == nil {
			g.Commits, err = s.committed(ctx, name)
		}
		return s.explainDenied(err, "Describe", "", name)
	})
	if err == nil {
		err = checkConsumes(name, described, len(g.Commits))
	}
	if err != nil {
		return source.Group{}, err
	}
	g.State, g.Members, g.Expiry = described.state, described.members, described.expiry
	for p, c := range g.Commits { // Consumers commit a leader epoch, and Kafka's tools do not.
		g.Offsets[p], g.ByHand = c.Offset, g.ByHand || described.neverJoined && c.Epoch != nil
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

// memberID matches what franz-go commits as metadata: its member's ID, which is the client's ID and a UUID.
// The embedded broker writes that without dashes.
var memberID = regexp.MustCompile(`^[\w.-]*-[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$`)

func (s *Source) committed(ctx context.Context, group string) (map[spillway.Partition]source.Commit, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group = group
	req.RequireStable = true
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	}
	commits := map[spillway.Partition]source.Commit{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			partition := spillway.Partition{Topic: t.Topic, Number: p.Partition}
			switch err := s.codeError(p.ErrorCode, "Describe", t.Topic, group); {
			case errors.Is(err, kerr.UnstableOffsetCommit):
				return nil, fmt.Errorf("its offset for %s is part of a transaction that is still open", partition)
			case err != nil:
				return nil, err
			case p.Offset >= 0:
				metadata := lo.FromPtr(p.Metadata)
				commits[partition] = source.Commit{Offset: p.Offset, Epoch: epochOrNil(p.LeaderEpoch), Metadata: metadata, Incidental: memberID.MatchString(metadata)}
			}
		}
	}
	return commits, nil
}

// offsetRetention returns zero if the broker will not say, as it won't without the DescribeConfigs
// right on the cluster. A failure is kept for a while too, since every look at a group would wait for it.
func (s *Source) offsetRetention(ctx context.Context) time.Duration {
	s.mu.Lock()
	retention, due := s.retention, s.retentionDue
	s.mu.Unlock()
	if time.Now().Before(due) {
		return retention
	}
	keep := time.Hour
	var read time.Duration
	if err := s.askBriefly(ctx, "read the retention of offsets", func(ctx context.Context) (err error) {
		read, err = s.readOffsetRetention(ctx)
		return err
	}); err != nil {
		read, keep = retention, time.Minute
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retention, s.retentionDue = read, time.Now().Add(keep)
	return read
}

func (s *Source) readOffsetRetention(ctx context.Context) (time.Duration, error) {
	cluster, err := s.metadata(ctx, []kmsg.MetadataRequestTopic{})
	if err != nil || len(cluster.Brokers) == 0 {
		return 0, err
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
		return 0, err
	}
	var retention time.Duration
	for _, resource := range resp.Resources {
		for _, c := range resource.Configs {
			if minutes, err := strconv.ParseInt(lo.FromPtr(c.Value), 10, 64); err == nil && c.Name == setting {
				retention = time.Duration(min(minutes, int64(math.MaxInt64/time.Minute))) * time.Minute
			}
		}
	}
	return retention, nil
}

// Commit moves the group to the offsets without joining it. Kafka refuses
// while the group has members: the error then has [source.ErrGroupActive] in
// its chain. A group that is unknown, or has expired, exists afterwards.
func (s *Source) Commit(ctx context.Context, group string, offsets map[spillway.Partition]int64) error {
	commits := lo.MapValues(offsets, func(offset int64, _ spillway.Partition) source.Commit { return source.Commit{Offset: offset} })
	return s.CommitWithEpochs(ctx, group, commits)
}

// CommitWithEpochs is [Source.Commit], which commits no leader epoch and empty metadata, with both.
func (s *Source) CommitWithEpochs(ctx context.Context, group string, commits map[spillway.Partition]source.Commit) error {
	if err := checkGroupName(group); err != nil || len(commits) == 0 {
		return err
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = group
	req.Generation = -1 // not a member
	for _, p := range slices.SortedFunc(maps.Keys(commits), spillway.Partition.Compare) {
		c := commits[p]
		if c.Offset < 0 { // Kafka would store it, and consumers would take it for no offset
			return fmt.Errorf("cannot move group %s to offset %d of %s: an offset is never negative", text.Safe(group), c.Offset, p)
		}
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != p.Topic {
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: p.Topic})
		}
		part := kmsg.NewOffsetCommitRequestTopicPartition()
		part.Partition, part.Offset, part.LeaderEpoch, part.Metadata = p.Number, c.Offset, noEpoch, &c.Metadata
		if c.Epoch != nil {
			part.LeaderEpoch = *c.Epoch
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, part)
	}
	tries := 0
	err := s.ask(ctx, "move the offsets of group "+text.Safe(group), func(ctx context.Context) error {
		tries++
		resp, err := req.RequestWith(ctx, s.client)
		if err != nil {
			// Finding the coordinator takes only Describe, which Read includes.
			return s.explainDenied(err, "Read", "", group)
		}
		unanswered := maps.Clone(commits)
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				partition := spillway.Partition{Topic: t.Topic, Number: p.Partition}
				err = cmp.Or(err, s.commitError(p.ErrorCode, group, partition))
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

func (s *Source) commitError(code int16, group string, p spillway.Partition) error {
	switch code {
	case kerr.UnknownMemberID.Code, kerr.IllegalGeneration.Code, kerr.RebalanceInProgress.Code, kerr.StaleMemberEpoch.Code:
		return permanent{fmt.Errorf("cannot move the offsets of group %s: %w, and Kafka lets only members move them. Stop the application first", text.Safe(group), source.ErrGroupActive)}
	case kerr.UnknownTopicOrPartition.Code:
		return permanent{fmt.Errorf("cannot move the offsets of group %s: the broker has no partition %s. Check whether its topic was deleted", text.Safe(group), text.Safe(p.String()))}
	}
	return s.codeError(code, "Read", p.Topic, group)
}
