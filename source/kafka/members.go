package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// stateDead is Kafka's word for a group that it does not know.
const stateDead = "Dead"

var errUndescribed = errors.New("the broker did not describe the group")

// description is what a group's coordinator says of it.
type description struct {
	state   string
	members []source.Member
	expiry  source.Expiry
	// neverJoined means that the group only stores offsets: the first member would have given it a protocol.
	neverJoined bool
	// protocol is the type of a classic group, such as consumer or connect.
	protocol string
}

// describe returns a group's state and members. Each group protocol has a
// request of its own, which calls the groups of every other protocol unknown.
func (s *Source) describe(ctx context.Context, group string) (description, error) {
	d, err := s.describeClassic(ctx, group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		d = description{expiry: source.ExpiryFromCommit}
		d.state, d.members, err = s.describeNewer(ctx, group)
	}
	if errors.Is(err, kerr.GroupIDNotFound) { // Should it have offsets all the same, they may expire at the earlier time.
		return description{state: stateDead, expiry: source.ExpiryFromEmpty}, nil
	}
	for i := range d.members {
		d.members[i].Host = strings.TrimPrefix(d.members[i].Host, "/") // Java's way to print an address
		slices.SortFunc(d.members[i].Assigned, spillway.Partition.Compare)
	}
	slices.SortFunc(d.members, func(a, b source.Member) int { return cmp.Compare(a.ID, b.ID) })
	return d, err
}

func (s *Source) describeClassic(ctx context.Context, group string) (description, error) {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{group}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil || len(resp.Groups) != 1 {
		return description{}, cmp.Or(err, errUndescribed)
	}
	g := resp.Groups[0]
	if err := kerr.ErrorForCode(g.ErrorCode); err != nil {
		return description{}, err
	}
	if g.State == stateDead {
		return description{}, kerr.GroupIDNotFound
	}
	var members []source.Member
	for _, m := range g.Members {
		member := source.Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost, InstanceID: lo.FromPtr(m.InstanceID)}
		// In a rebalance there is no assignment, and the member counts all the same.
		var assignment kmsg.ConsumerMemberAssignment
		if g.ProtocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
			for _, t := range assignment.Topics {
				member.Assigned = appendPartitions(member.Assigned, t.Topic, t.Partitions)
			}
		}
		members = append(members, member)
	}
	if g.State == "Empty" && g.ProtocolType == "" {
		return description{state: g.State, members: members, expiry: source.ExpiryFromCommit, neverJoined: true}, nil
	}
	return description{state: g.State, members: members, expiry: source.ExpiryFromEmpty, protocol: g.ProtocolType}, nil
}

// describeNewer tries the protocols of Kafka 4 that the cluster speaks.
func (s *Source) describeNewer(ctx context.Context, group string) (string, []source.Member, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "spillway", "1"
	versions, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = kerr.ErrorForCode(versions.ErrorCode)
	}
	if err != nil {
		return "", nil, err
	}
	for _, protocol := range []struct {
		key      kmsg.Key
		describe func(context.Context, string) (string, []source.Member, error)
	}{
		{kmsg.ConsumerGroupDescribe, s.describeConsumer},
		{kmsg.StreamsGroupDescribe, s.describeStreams},
		{kmsg.ShareGroupDescribe, s.refuseShare},
	} {
		if !slices.ContainsFunc(versions.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == protocol.key.Int16() }) {
			continue
		}
		state, members, err := protocol.describe(ctx, group)
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			return "", nil, permanent{fmt.Errorf("this user lacks the Describe right on a topic that group %s reads: have it granted on each of the group's topics", text.Safe(group))}
		}
		if !errors.Is(err, kerr.GroupIDNotFound) && !errors.Is(err, kerr.UnsupportedVersion) {
			return state, members, err
		}
	}
	return "", nil, kerr.GroupIDNotFound
}

// describeConsumer describes a group of KIP-848.
func (s *Source) describeConsumer(ctx context.Context, group string) (string, []source.Member, error) {
	req := kmsg.NewPtrConsumerGroupDescribeRequest()
	req.Groups = []string{group}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil || len(resp.Groups) != 1 {
		return "", nil, cmp.Or(err, errUndescribed)
	}
	g := resp.Groups[0]
	var members []source.Member
	for _, m := range g.Members {
		member := source.Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost, InstanceID: lo.FromPtr(m.InstanceID)}
		for _, t := range m.Assignment.TopicPartitions {
			member.Assigned = appendPartitions(member.Assigned, t.Topic, t.Partitions)
		}
		members = append(members, member)
	}
	return g.State, members, kerr.ErrorForCode(g.ErrorCode)
}

// describeStreams describes a group of KIP-1071. Its members are assigned
// tasks, not partitions, so they come without assignments.
func (s *Source) describeStreams(ctx context.Context, group string) (string, []source.Member, error) {
	find := kmsg.NewPtrFindCoordinatorRequest()
	find.CoordinatorKey = group
	coordinator, err := find.RequestWith(ctx, s.client)
	if err == nil {
		err = kerr.ErrorForCode(coordinator.ErrorCode)
	}
	if err != nil {
		return "", nil, err
	}
	req := kmsg.NewPtrStreamsGroupDescribeRequest()
	req.Groups = []string{group}
	resp, err := req.RequestWith(ctx, s.client.Broker(int(coordinator.NodeID)))
	if err != nil || len(resp.Groups) != 1 {
		return "", nil, cmp.Or(err, errUndescribed)
	}
	g := resp.Groups[0]
	var members []source.Member
	for _, m := range g.Members {
		members = append(members, source.Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost, InstanceID: lo.FromPtr(m.InstanceID)})
	}
	return g.State, members, kerr.ErrorForCode(g.ErrorCode)
}

// refuseShare names a group of KIP-932, which would otherwise pass for one that does not exist.
func (s *Source) refuseShare(ctx context.Context, group string) (string, []source.Member, error) {
	req := kmsg.NewPtrShareGroupDescribeRequest()
	req.GroupIDs = []string{group}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil || len(resp.Groups) != 1 {
		return "", nil, cmp.Or(err, errUndescribed)
	}
	// Only a share group has topics that the user may not see.
	if err := kerr.ErrorForCode(resp.Groups[0].ErrorCode); err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
		return "", nil, err
	}
	return "", nil, permanent{fmt.Errorf("group %s is a share group, whose records are acknowledged one by one: Spillway can neither measure nor claim its backlog. "+
		"It takes more consumers than its topics have partitions, so add some. See its lag with: %s",
		text.Safe(group), s.settings().ToolCommand("kafka-share-groups.sh", "--describe", "--group", group))}
}

// otherProtocols say who uses the types of classic group that read no topic.
var otherProtocols = map[string]string{
	"connect": "Kafka Connect's workers use it to share out their tasks. A sink connector's consumers are in the group connect-NAME",
	"sr":      "Schema Registry uses it to elect its leader. Name the application's group",
}

// checkConsumes refuses a group that has another use than consuming. One that has offsets counts, whatever its type.
func checkConsumes(group string, d description, offsets int) error {
	if d.protocol == "" || d.protocol == "consumer" || offsets > 0 {
		return nil
	}
	return fmt.Errorf("group %s is no consumer group: its protocol type is %s, and it has no offsets. %s",
		text.Safe(group), text.Clip(text.Safe(d.protocol), 40), cmp.Or(otherProtocols[d.protocol], "Name the application's group"))
}

func appendPartitions(to []spillway.Partition, topic string, numbers []int32) []spillway.Partition {
	for _, n := range numbers {
		to = append(to, spillway.Partition{Topic: topic, Number: n})
	}
	return to
}
