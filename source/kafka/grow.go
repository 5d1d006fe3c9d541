package kafka

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var _ source.Grower = (*Source)(nil)

// Grow raises a topic's partitions to count, and waits until the cluster lists them. It cannot be undone.
func (s *Source) Grow(ctx context.Context, topic string, count int) error {
	if count < 1 || count > math.MaxInt32 {
		return fmt.Errorf("a topic cannot have %d partitions", count)
	}
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: int32(count)}}
	made := false
	return s.ask(ctx, "add partitions to "+text.Safe(topic), func(ctx context.Context) error {
		layouts, err := s.lookUp(ctx, topic)
		switch {
		case err != nil || len(layouts[topic].leaders) == count: // An attempt whose answer was lost may have made them.
			return err
		case made:
			return errors.New("it added them, but does not list them yet")
		}
		resp, err := req.RequestWith(ctx, s.client)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			err := s.codeError(t.ErrorCode, "Alter", topic, "")
			if _, plain := errors.AsType[*kerr.Error](err); plain && t.ErrorMessage != nil {
				err = fmt.Errorf("%s (%w)", text.Safe(*t.ErrorMessage), err)
			}
			if err != nil {
				return err
			}
			made = true
		}
		return errors.New("it has not listed them yet")
	})
}

// Partitioners returns the default ways of the common clients.
func (s *Source) Partitioners() []source.Partitioner {
	java := kgo.StickyKeyPartitioner(nil).ForTopic("")
	fnv1a := kgo.SaramaCompatHasher(func(key []byte) uint32 {
		h := fnv.New32a()
		_, _ = h.Write(key) // It never fails.
		return h.Sum32()
	})
	return []source.Partitioner{
		{Name: "murmur2 (Java, franz-go, KafkaJS)", Place: func(key []byte, n int) int { return java.Partition(&kgo.Record{Key: key}, n) }},
		{Name: "CRC-32 (librdkafka)", Place: func(key []byte, n int) int { return int(crc32.ChecksumIEEE(key) % uint32(n)) }},
		{Name: "FNV-1a (Sarama, kafka-go)", Place: fnv1a},
	}
}
