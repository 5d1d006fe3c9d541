package kafka

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/source"
)

func group(t *testing.T, s *Source, name string) source.Group {
	t.Helper()
	g, err := s.Group(t.Context(), name)
	require.NoError(t, err)
	return g
}

func (b broker) testMembers(t *testing.T) {
	s := b.open(t, Config{})
	for protocol, opt := range map[string]kgo.Opt{
		"classic":  kgo.Balancers(kgo.RangeBalancer()),
		"consumer": kgo.ServerSideBalancer(),
	} {
		t.Run(protocol, func(t *testing.T) {
			topic := b.Topic(t, 2, nil)
			both := []spillway.Partition{{Topic: topic}, {Topic: topic, Number: 1}}
			app := b.Client(t, opt, kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic), kgo.InstanceID("pod-0"), kgo.ClientID("app"))
			var g source.Group
			sourcetest.Await(t, "a stable group", func() bool {
				g = group(t, s, topic)
				return g.State == "Stable" && len(g.Members) == 1 && slices.Equal(g.Members[0].Assigned, both)
			})
			m := g.Members[0]
			if _, err := netip.ParseAddr(m.Host); err != nil || !g.Exists || m.ClientID != "app" || m.InstanceID != "pod-0" || g.OffsetRetention != 7*24*time.Hour {
				t.Errorf("got %+v", g)
			}
			if _, err := s.describeClassic(t.Context(), topic); (err == nil) != (protocol == "classic") {
				t.Fatalf("the group does not use the %s protocol: %v", protocol, err)
			}

			app.Close() // a static member stays until its session ends
			err := s.Commit(t.Context(), topic, map[spillway.Partition]int64{both[0]: 0})
			g = group(t, s, topic)
			if len(g.Members) != 1 || len(g.Offsets) > 0 || !errors.Is(err, source.ErrGroupActive) {
				t.Errorf("after the static member stopped: group %+v, commit %v", g, err)
			}
		})
	}
}

func (b broker) testStreamsGroup(t *testing.T) {
	s, p := b.open(t, Config{}), b.partition(t, nil)
	join := kmsg.NewPtrStreamsGroupHeartbeatRequest()
	join.Group, join.MemberID, join.ProcessID, join.RebalanceTimeoutMillis = p.Topic, "streams-1", new("process"), 60_000
	join.ActiveTasks, join.StandbyTasks, join.WarmupTasks = []kmsg.TaskIDs{}, []kmsg.TaskIDs{}, []kmsg.TaskIDs{}
	join.Topology = &kmsg.StreamsGroupHeartbeatRequestTopology{
		Subtopologies: []kmsg.StreamsGroupHeartbeatRequestTopologySubtopology{{SubtopologyID: "0", SourceTopics: []string{p.Topic}}},
	}
	joined, err := join.RequestWith(t.Context(), b.Client(t).SeedBrokers()[0])
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(joined.ErrorCode))

	err = s.Commit(t.Context(), p.Topic, map[spillway.Partition]int64{p: 0})
	if g := group(t, s, p.Topic); len(g.Members) != 1 || g.Members[0].ID != "streams-1" || !errors.Is(err, source.ErrGroupActive) {
		t.Errorf("got group %+v and commit %v, want the member seen and respected", g, err)
	}
}

func (b broker) testOtherGroups(t *testing.T) {
	s, topic := b.open(t, Config{Connection: Connection{SettingsFile: "my client's.properties"}}), b.Topic(t, 1, nil)
	b.Client(t, kgo.ShareGroup(topic), kgo.ConsumeTopics(topic))
	var err error
	sourcetest.Await(t, "the share group", func() bool { _, err = s.Group(t.Context(), topic); return err != nil })
	wantFinal(t, err, "group "+topic+" is a share group")
	wantFinal(t, err, "kafka-share-groups.sh --bootstrap-server "+b.Addr+` --command-config 'my client'\''s.properties' --describe --group `+topic)

	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.InstanceID, join.ProtocolType, join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = topic+"-workers", new("worker"), "connect", 60_000, 60_000
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "sessioned"}}
	joined, err := join.RequestWith(t.Context(), b.Client(t))
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(joined.ErrorCode))
	_, err = s.Group(t.Context(), join.Group)
	wantFinal(t, err, "is no consumer group: its protocol type is connect")
}

func (b broker) testOffsetsInTransaction(t *testing.T) {
	s, p, client := b.open(t, Config{}), b.partition(t, nil), b.Client(t)
	name, ctx := p.Topic, t.Context()
	require.NoError(t, s.Commit(ctx, name, map[spillway.Partition]int64{p: 1}))

	begin := kmsg.NewPtrInitProducerIDRequest()
	begin.TransactionalID, begin.TransactionTimeoutMillis = &name, 60_000
	producer, err := begin.RequestWith(ctx, client)
	require.NoError(t, err)
	add := kmsg.AddOffsetsToTxnRequest{TransactionalID: name, Group: name, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch}
	_, err = add.RequestWith(ctx, client)
	require.NoError(t, err)
	commit := kmsg.TxnOffsetCommitRequest{
		TransactionalID: name, Group: name, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: p.Topic, TopicID: b.topicID(t, s, p.Topic), Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 5, LeaderEpoch: -1}},
		}},
	}
	_, err = commit.RequestWith(ctx, client)
	require.NoError(t, err)

	impatient := b.open(t, Config{})
	impatient.retryFor = 0
	if g, err := impatient.Group(ctx, name); !errors.Is(err, source.ErrUnavailable) || !strings.Contains(err.Error(), "still open") {
		t.Errorf("got %v and %v while the offset is in doubt", g.Offsets, err)
	}
	end := kmsg.EndTxnRequest{TransactionalID: name, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Commit: true}
	_, err = end.RequestWith(ctx, client)
	require.NoError(t, err)
	if g := group(t, s, name); g.Offsets[p] != 5 {
		t.Errorf("got %v, want the transaction's offset", g.Offsets)
	}
}

func (b broker) testRights(t *testing.T) {
	s := b.open(t, Config{})
	fetch := func(ctx context.Context, p source.Partition) error {
		return s.Fetch(ctx, p, sourcetest.Whole(p), discard)
	}
	commit := func(ctx context.Context, p source.Partition) error {
		return s.Commit(ctx, p.Topic, map[spillway.Partition]int64{p.Partition: 0})
	}
	for _, test := range []struct {
		kind    string
		granted kadm.ACLOperation // a resource with one ACL allows nothing else
		missing string
		call    func(context.Context, source.Partition) error
	}{
		{"topic", kadm.OpDescribeConfigs, "Describe", func(ctx context.Context, p source.Partition) error {
			_, err := s.Partitions(ctx, []string{p.Topic})
			return err
		}},
		{"topic", kadm.OpDescribe, "Read", fetch},
		{"topic", kadm.OpDescribe, "Read", commit},
		{"group", kadm.OpDescribe, "Read", commit},
		{"group", kadm.OpDescribeConfigs, "Read", commit},
		{"group", kadm.OpDescribeConfigs, "Describe", func(ctx context.Context, p source.Partition) error {
			_, err := s.Group(ctx, p.Topic)
			return err
		}},
	} {
		partition := b.partition(t, nil)
		produce(t, b.producer(t), partition, spillway.Record{})
		p := sourcetest.Extent(t, s, partition)
		acl := kadm.NewACLs().ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:ANONYMOUS").Operations(test.granted)
		if test.kind == "topic" {
			acl.Topics(p.Topic)
		} else {
			acl.Groups(p.Topic)
		}
		_, err := b.Admin(t).CreateACLs(t.Context(), acl)
		require.NoError(t, err)
		sourcetest.Await(t, "the ACL to apply", func() bool { err = test.call(t.Context(), p); return err != nil })
		wantFinal(t, err, "lacks the "+test.missing+" right on "+test.kind+" "+p.Topic)
	}
}
