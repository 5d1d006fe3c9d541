package kinesis

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
)

const noKeyOrder = "One key's records may lie in several shards, between which Kinesis keeps no order, so a replay may not deliver them in the order in which they were written."

// keyOrder says why a stream's keys may have no order, or nothing if its settings give them one.
func (s *Source) keyOrder(ctx context.Context, stream string) string {
	summary, err := s.describe(ctx, stream)
	if adapter.IsUnknownTopic(err) {
		return ""
	} else if err != nil {
		return fmt.Sprintf("Whether stream %s places records by their partition keys was not checked (%s). If it does not, a key's records have no order.", text.Safe(stream), text.Safe(err.Error()))
	}
	if strategy := summary.RecordDistributionStrategy; strategy != "" && strategy != types.RecordDistributionStrategyUserPartitionKey {
		return fmt.Sprintf("Stream %s ignores partition keys: its record distribution strategy is %s. %s", text.Safe(stream), text.Safe(string(strategy)), noKeyOrder)
	}
	return ""
}

// describeMisplacedKeys says that a record was read from another shard than its key's, or nothing. Kinesis
// does not keep a record's explicit hash key, nor the strategy under which it was written.
func (s *Source) describeMisplacedKeys(stream string) string {
	if _, seen := s.misplacedKeys.Load(stream); !seen {
		return ""
	}
	return fmt.Sprintf("Records of stream %s are not in the shard of their partition key: the producer sets explicit hash keys, or the record distribution strategy was AUTO when they were written. %s",
		text.Safe(stream), noKeyOrder)
}

// Advice tells, once for each stream, that its keys may have no order.
func (s *Source) Advice(ctx context.Context, topic string) []string {
	told, asked := s.advised.LoadOrStore(topic, false)
	if told == true {
		return nil
	}
	advice := s.describeMisplacedKeys(topic)
	if !asked {
		if settings := s.keyOrder(ctx, topic); settings != "" {
			advice = settings
		}
	}
	if advice == "" {
		return nil
	}
	s.advised.Store(topic, true)
	return []string{advice}
}
