package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

var _ source.EpochLog = (*Source)(nil)

// noEpoch is Kafka's stand-in for a leader epoch that is not known.
const noEpoch int32 = -1

func epochOrNil(epoch int32) *int32 {
	if epoch < 0 {
		return nil
	}
	return &epoch
}

// EpochAt fetches the batch at the offset, and returns its leader epoch. It is
// nil for an offset that has expired, and for the formats before Kafka 0.11.
func (s *Source) EpochAt(ctx context.Context, p source.Partition, offset int64) (*int32, error) {
	answer, _, err := s.fetch(ctx, p, spillway.Range{From: offset, To: offset + 1}, 1)
	if err != nil || answer == nil {
		return nil, err
	}
	batch, _ := cutBatch(answer.RecordBatches)
	if batch[magicAt] != 2 {
		return nil, nil
	}
	return epochOrNil(int32(binary.BigEndian.Uint32(batch[epochAt:]))), nil
}

// EpochEnds asks the partitions' leaders where the epochs end, as a consumer does before it goes on from a commit.
func (s *Source) EpochEnds(ctx context.Context, epochs map[spillway.Partition]int32) (map[spillway.Partition]source.EpochEnd, error) {
	if len(epochs) == 0 {
		return nil, nil
	}
	byTopic := map[string][]kmsg.OffsetForLeaderEpochRequestTopicPartition{}
	for p, epoch := range epochs {
		part := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
		part.Partition, part.LeaderEpoch = p.Number, epoch
		byTopic[p.Topic] = append(byTopic[p.Topic], part)
	}
	ends := map[spillway.Partition]source.EpochEnd{}
	err := s.ask(ctx, "check the log for a truncation", func(ctx context.Context) error {
		req := kmsg.NewPtrOffsetForLeaderEpochRequest()
		req.ReplicaID = -1 // a consumer
		for topic, parts := range byTopic {
			req.Topics = append(req.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: topic, Partitions: parts})
		}
		resp, err := req.RequestWith(ctx, s.client)
		if unsupported(err) {
			return nil
		} else if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				partition := spillway.Partition{Topic: t.Topic, Number: p.Partition}
				switch err := s.codeError(p.ErrorCode, "Describe", t.Topic, ""); {
				case errors.Is(err, kerr.ClusterAuthorizationFailed), errors.Is(err, kerr.UnknownServerError), unsupported(err):
					// Before Kafka 2.3 only brokers may ask, and some that only speak its protocol have no answer.
				case err != nil:
					return fmt.Errorf("%s: %w", partition, err)
				case p.EndOffset >= 0 && p.LeaderEpoch >= 0:
					ends[partition] = source.EpochEnd{Epoch: p.LeaderEpoch, End: p.EndOffset}
				}
			}
		}
		return nil
	})
	return ends, err
}
