package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Kafka's isolation levels, and its stand-ins for a timestamp.
const (
	readUncommitted int8 = 0
	readCommitted   int8 = 1

	latest   int64 = -1
	earliest int64 = -2
	// earliestLocal is the first offset that is not only in tiered storage. It takes version 8 of the request.
	earliestLocal int64 = -4
)

// Partitions returns every partition of the topics as it stands now, by topic and number.
func (s *Source) Partitions(ctx context.Context, topics []string) ([]source.Partition, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	var partitions []source.Partition
	err := s.ask(ctx, "read the offsets of "+text.Safe(text.List(topics, 3)), func(ctx context.Context) error {
		layouts, err := s.lookUp(ctx, topics...)
		if err != nil {
			return err
		}
		var all []spillway.Partition
		for _, topic := range topics {
			for number := range layouts[topic].leaders {
				all = append(all, spillway.Partition{Topic: topic, Number: int32(number)})
			}
		}
		starts, err := s.listOffsets(ctx, all, earliest, readUncommitted)
		if err != nil {
			return err
		}
		// In the other order, a record written between the two requests would look like an open transaction.
		written, err := s.listOffsets(ctx, all, latest, readUncommitted)
		if err != nil {
			return err
		}
		stable, err := s.listOffsets(ctx, all, latest, readCommitted)
		if err != nil {
			return err
		}
		for _, p := range all {
			end := max(starts[p], stable[p])
			partitions = append(partitions, source.Partition{
				Partition: p, TopicID: layouts[p.Topic].idText(),
				Start: starts[p], End: end, Written: max(end, written[p]),
			})
		}
		return nil
	})
	return partitions, err
}

// OffsetsAt returns, for each partition of the topics, the offset of the first
// record at or after t, or the partition's End where there is none.
func (s *Source) OffsetsAt(ctx context.Context, topics []string, t time.Time) (map[spillway.Partition]int64, error) {
	// The ends are read first, so that none is past a record that the search did not see.
	partitions, err := s.Partitions(ctx, topics)
	if err != nil {
		return nil, err
	}
	millis := t.Add(time.Millisecond - 1).UnixMilli()
	offsets := make(map[spillway.Partition]int64, len(partitions))
	for _, p := range partitions {
		offsets[p.Partition] = p.End
		if millis < 0 {
			offsets[p.Partition] = p.Start
		}
	}
	if millis < 0 || len(offsets) == 0 { // Kafka would take a negative time for a stand-in
		return offsets, nil
	}
	var found map[spillway.Partition]int64
	err = s.ask(ctx, "search "+text.Safe(text.List(topics, 3))+" by time", func(ctx context.Context) (err error) {
		found, err = s.listOffsets(ctx, slices.SortedFunc(maps.Keys(offsets), spillway.Partition.Compare), millis, readCommitted)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, p := range partitions {
		if at := found[p.Partition]; at >= 0 {
			offsets[p.Partition] = max(p.Start, at)
		}
	}
	return offsets, nil
}

// listOffsets returns an offset for each of the partitions, which come topic by topic, or fails.
// It is -1 where no record is as late as the timestamp.
func (s *Source) listOffsets(ctx context.Context, partitions []spillway.Partition, timestamp int64, isolation int8) (map[spillway.Partition]int64, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = isolation
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.Topic})
		}
		part := kmsg.NewListOffsetsRequestTopicPartition()
		part.Partition, part.Timestamp = p.Number, timestamp
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, part)
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	if timestamp == earliestLocal && resp.Version < 8 { // An older broker takes it for a time, and answers with the start.
		return nil, errUnsupported
	}
	offsets := make(map[spillway.Partition]int64, len(partitions))
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			partition := spillway.Partition{Topic: t.Topic, Number: p.Partition}
			if err := s.codeError(p.ErrorCode, "Describe", t.Topic, ""); err != nil {
				return nil, fmt.Errorf("%s: %w", partition, err)
			}
			offsets[partition] = p.Offset
		}
	}
	for _, p := range partitions {
		if at, ok := offsets[p]; !ok || at < 0 && timestamp < 0 {
			return nil, fmt.Errorf("the broker gave no offset for %s", p)
		}
	}
	return offsets, nil
}
