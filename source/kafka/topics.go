package kafka

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const maxTopicName = 249

// topicLayout is what the cluster last said of a topic.
type topicLayout struct {
	id      [16]byte
	leaders []leader // by partition
}

type leader struct{ node, epoch int32 }

// idText returns the topic's ID as Kafka's own tools print it, or "" if it has none.
func (t topicLayout) idText() string {
	if t.id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(t.id[:])
}

// Topics returns the sorted names of the topics that the user may describe, without Kafka's internal ones.
func (s *Source) Topics(ctx context.Context) ([]string, error) {
	var names []string
	err := s.ask(ctx, "list the topics", func(ctx context.Context) error {
		resp, err := s.metadata(ctx, nil)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			if t.Topic != nil && !t.IsInternal {
				names = append(names, *t.Topic)
			}
		}
		return nil
	})
	slices.Sort(names)
	return names, err
}

var _ source.Cluster = (*Source)(nil)

// ClusterID returns the cluster's ID as Kafka's tools print it.
func (s *Source) ClusterID(ctx context.Context) (id string, err error) {
	err = s.ask(ctx, "read the cluster's ID", func(ctx context.Context) error {
		resp, err := s.metadata(ctx, []kmsg.MetadataRequestTopic{})
		if err == nil && resp.ClusterID != nil {
			id = *resp.ClusterID
		}
		return err
	})
	return id, err
}

// metadata asks about the topics; nil means all of them.
func (s *Source) metadata(ctx context.Context, topics []kmsg.MetadataRequestTopic) (*kmsg.MetadataResponse, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = topics
	req.AllowAutoTopicCreation = false
	return req.RequestWith(ctx, s.client)
}

// lookUp asks the cluster for the topics' layouts, and remembers them for fetches.
func (s *Source) lookUp(ctx context.Context, names ...string) (map[string]topicLayout, error) {
	topics := make([]kmsg.MetadataRequestTopic, len(names))
	for i, name := range names {
		if name == "" || len(name) > maxTopicName {
			return nil, permanent{&source.UnknownTopicError{Topic: name}}
		}
		topics[i].Topic = &name
	}
	resp, err := s.metadata(ctx, topics)
	if err != nil {
		return nil, err
	}
	layouts := make(map[string]topicLayout, len(names))
	for _, t := range resp.Topics {
		if t.Topic == nil {
			continue
		}
		if layouts[*t.Topic], err = s.layoutOf(t); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		layout, ok := layouts[name]
		if !ok { // the broker answered under another name, as it does for bytes that are not UTF-8
			return nil, permanent{&source.UnknownTopicError{Topic: name}}
		}
		s.topics[name] = layout
	}
	return layouts, nil
}

func (s *Source) layoutOf(t kmsg.MetadataResponseTopic) (topicLayout, error) {
	err := s.codeError(t.ErrorCode, "Describe", *t.Topic, "")
	if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException) {
		err = permanent{&source.UnknownTopicError{Topic: *t.Topic}}
	}
	if err != nil {
		return topicLayout{}, err
	}
	layout := topicLayout{id: t.TopicID, leaders: make([]leader, len(t.Partitions))}
	for _, p := range t.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(t.Partitions) {
			return topicLayout{}, fmt.Errorf("the broker lists only some partitions of %s", text.Safe(*t.Topic))
		}
		layout.leaders[p.Partition] = leader{p.Leader, p.LeaderEpoch}
	}
	return layout, nil
}

// locate returns the ID of p's topic and p's leader, from memory unless that
// is stale or cannot serve.
func (s *Source) locate(ctx context.Context, p source.Partition, stale bool) ([16]byte, leader, error) {
	s.mu.Lock()
	layout := s.topics[p.Topic]
	s.mu.Unlock()
	at, err := layout.leaderOf(p)
	if stale || err != nil {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		var layouts map[string]topicLayout
		if layouts, err = s.lookUp(ctx, p.Topic); err == nil {
			layout = layouts[p.Topic]
			at, err = layout.leaderOf(p)
		}
	}
	return layout.id, at, err
}

func (t topicLayout) leaderOf(p source.Partition) (leader, error) {
	switch id := t.idText(); {
	case p.TopicID != "" && id != "" && id != p.TopicID:
		return leader{}, permanent{fmt.Errorf("topic %s was deleted and created again (its ID was %s, and is %s), so its offsets name other records now: drain it into a new spill",
			text.Safe(p.Topic), p.TopicID, id)}
	case p.Number < 0 || int(p.Number) >= len(t.leaders):
		return leader{}, permanentIfLasting{fmt.Errorf("topic %s has no partition %d: it has %s", text.Safe(p.Topic), p.Number, text.Plural(int64(len(t.leaders)), "partition"))}
	case t.leaders[p.Number].node < 0:
		return leader{}, fmt.Errorf("%s has no leader", p.Partition)
	}
	return t.leaders[p.Number], nil
}
