package kinesis

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go/middleware"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

type shard struct {
	id string
	// parents may have expired from the stream.
	parents         []string
	lowKey, highKey string
	closed          bool
}

// number returns the digits of a shard's ID, which stand for its partition in a report.
func number(id string) int32 {
	n, _ := strconv.ParseUint(strings.TrimPrefix(id, "shardId-"), 10, 31) // Kinesis gives no other form.
	return int32(n)
}

func (s *Source) describe(ctx context.Context, stream string) (*types.StreamDescriptionSummary, error) {
	out, err := s.streams.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: &stream})
	if notFound(err) {
		return nil, &source.UnknownTopicError{Topic: stream}
	} else if err != nil {
		return nil, s.failed("describe stream "+stream, "kinesis:DescribeStreamSummary", err)
	}
	return cmp.Or(out.StreamDescriptionSummary, &types.StreamDescriptionSummary{}), nil
}

// shards returns a stream's shards, each after its parents, and a time by Kinesis's clock that is not before the call.
func (s *Source) shards(ctx context.Context, stream string) (all []shard, now time.Time, err error) {
	for in := (&kinesis.ListShardsInput{StreamName: &stream}); ; {
		out, err := s.streams.ListShards(ctx, in)
		if notFound(err) {
			return nil, now, &source.UnknownTopicError{Topic: stream}
		} else if err != nil {
			return nil, now, s.failed("list the shards of "+stream, "kinesis:ListShards", err)
		}
		for _, listed := range out.Shards {
			sh := shard{id: aws.ToString(listed.ShardId), closed: listed.SequenceNumberRange != nil && listed.SequenceNumberRange.EndingSequenceNumber != nil}
			if keys := listed.HashKeyRange; keys != nil {
				sh.lowKey, sh.highKey = aws.ToString(keys.StartingHashKey), aws.ToString(keys.EndingHashKey)
			}
			for _, parent := range []*string{listed.ParentShardId, listed.AdjacentParentShardId} {
				if parent != nil {
					sh.parents = append(sh.parents, *parent)
				}
			}
			all = append(all, sh)
		}
		if out.NextToken == nil {
			slices.SortFunc(all, func(a, b shard) int { return cmp.Compare(a.id, b.id) }) // IDs are given in order.
			return all, serverTime(out.ResultMetadata).Add(time.Second), nil
		}
		in = &kinesis.ListShardsInput{NextToken: out.NextToken}
	}
}

// serverTime is rounded down to a second. It is the clock of the records' timestamps, which this machine's may trail by minutes.
func serverTime(m middleware.Metadata) time.Time {
	if t, ok := awsmiddleware.GetServerTime(m); ok {
		return t
	}
	return time.Now()
}

// Retention returns each stream's retention period.
func (s *Source) Retention(ctx context.Context, topics []string) (map[string]source.Retention, error) {
	limits := map[string]source.Retention{}
	for _, topic := range topics {
		summary, err := s.describe(ctx, topic)
		if err != nil {
			return limits, err
		}
		if hours := summary.RetentionPeriodHours; hours != nil {
			limits[topic] = source.Retention{Time: time.Duration(*hours) * time.Hour, Bytes: -1}
		}
	}
	return limits, nil
}

// RetentionCommand returns the aws command that raises a stream's retention period.
func (s *Source) RetentionCommand(topic string, to source.Retention) string {
	const maxHours = 365 * 24
	return fmt.Sprintf("aws kinesis increase-stream-retention-period %s --stream-name %s --retention-period-hours %.0f",
		s.conn.CLIFlags(), text.ShellQuote(topic), min(math.Ceil(to.Time.Hours()), maxHours))
}
