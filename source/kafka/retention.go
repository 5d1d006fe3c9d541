package kafka

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var (
	_ source.Retainer = (*Source)(nil)
	_ source.Adviser  = (*Source)(nil)
)

// topicSettings returns the named settings of those of the topics that the user may ask about.
func (s *Source) topicSettings(ctx context.Context, topics []string, names ...string) (map[string]map[string]string, error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: names})
	}
	settings := map[string]map[string]string{}
	err := s.askBriefly(ctx, "read the settings of "+text.Safe(text.List(topics, 3)), func(ctx context.Context) error {
		resp, err := req.RequestWith(ctx, s.client)
		if err != nil {
			return err
		}
		for _, resource := range resp.Resources {
			if resource.ErrorCode == 0 {
				settings[resource.ResourceName] = map[string]string{}
				for _, c := range resource.Configs {
					settings[resource.ResourceName][c.Name] = lo.FromPtr(c.Value)
				}
			}
		}
		return nil
	})
	return settings, err
}

// Retention returns the topics' limits. It needs the DescribeConfigs right on
// each topic, and for the sizes Describe on the cluster. A topic that is only
// compacted has no limit.
func (s *Source) Retention(ctx context.Context, topics []string) (map[string]source.Retention, error) {
	settings, err := s.topicSettings(ctx, topics, append([]string{"retention.ms", "retention.bytes", "cleanup.policy"}, tierSettings...)...)
	limits := map[string]source.Retention{}
	var sized []string
	for topic, set := range settings {
		millis, errTime := strconv.ParseInt(set["retention.ms"], 10, 64)
		bytes, errBytes := strconv.ParseInt(set["retention.bytes"], 10, 64)
		switch policy, ok := set["cleanup.policy"]; {
		case ok && !strings.Contains(policy, "delete"):
			millis, bytes = -1, -1
		case errTime != nil || errBytes != nil:
			continue
		case millis > math.MaxInt64/int64(time.Millisecond): // a common way to write "for ever"
			millis = -1
		}
		tiered := slices.ContainsFunc(tierSettings, func(name string) bool { return set[name] == "true" })
		limits[topic] = source.Retention{Time: time.Duration(millis) * time.Millisecond, Bytes: bytes, Stored: map[int32]int64{}, Tiered: tiered}
		if bytes >= 0 {
			sized = append(sized, topic)
		}
	}
	if len(sized) > 0 {
		err = s.askBriefly(ctx, "read the size of "+text.Safe(text.List(sized, 3)), func(ctx context.Context) error { return s.addSizes(ctx, sized, limits) })
		err = cmp.Or(err, s.addRemoteSizes(ctx, limits))
	}
	return limits, err
}

// addSizes gives each partition the size of its largest replica.
func (s *Source) addSizes(ctx context.Context, topics []string, limits map[string]source.Retention) error {
	layouts, err := s.lookUp(ctx, topics...)
	if err != nil {
		return err
	}
	req := kmsg.NewPtrDescribeLogDirsRequest()
	for topic, layout := range layouts {
		t := kmsg.DescribeLogDirsRequestTopic{Topic: topic}
		for number := range layout.leaders {
			t.Partitions = append(t.Partitions, int32(number))
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, s.client)
	if resp == nil {
		return err
	}
	for _, dir := range resp.Dirs {
		for _, t := range dir.Topics {
			for _, p := range t.Partitions {
				if stored := limits[t.Topic].Stored; stored != nil && p.Size >= 0 {
					stored[p.Partition] = max(stored[p.Partition], p.Size)
				}
			}
		}
	}
	return err // With a broker down, the others have still answered.
}

// RetentionCommand returns the call of kafka-configs.sh that sets a topic's limits.
func (s *Source) RetentionCommand(topic string, to source.Retention) string {
	var settings []string
	if to.Time != 0 {
		millis := to.Time.Milliseconds()
		if to.Time < 0 {
			millis = -1
		}
		settings = append(settings, fmt.Sprintf("retention.ms=%d", millis))
	}
	if to.Bytes != 0 {
		settings = append(settings, fmt.Sprintf("retention.bytes=%d", max(-1, to.Bytes)))
	}
	return s.settings().ToolCommand("kafka-configs.sh", "--alter", "--topic", topic, "--add-config", strings.Join(settings, ","))
}

// tierSettings turn on tiered storage for a topic, in Apache Kafka and in Confluent's.
var tierSettings = []string{"remote.storage.enable", "confluent.tier.enable"}

// addRemoteSizes turns the local sizes of tiered topics into whole ones. Retention by size counts remote
// segments too, and no request gives their size, so their offsets are taken to weigh what the local ones do.
// A partition for which that cannot be worked out is left without a size.
func (s *Source) addRemoteSizes(ctx context.Context, limits map[string]source.Retention) error {
	local := map[spillway.Partition]int64{}
	var partitions []spillway.Partition
	for topic, limit := range limits {
		if !limit.Tiered {
			continue
		}
		for number, size := range limit.Stored {
			p := spillway.Partition{Topic: topic, Number: number}
			local[p], partitions = size, append(partitions, p)
		}
		clear(limit.Stored)
	}
	if len(partitions) == 0 {
		return nil
	}
	at := map[int64]map[spillway.Partition]int64{}
	if err := s.askBriefly(ctx, "find the offsets in tiered storage", func(ctx context.Context) (err error) {
		for _, place := range []int64{earliest, earliestLocal, latest} {
			if at[place], err = s.listOffsets(ctx, partitions, place, readUncommitted); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	for p, size := range local {
		switch start, localStart, end := at[earliest][p], at[earliestLocal][p], at[latest][p]; {
		case localStart <= start:
			limits[p.Topic].Stored[p.Number] = size
		case localStart < end:
			limits[p.Topic].Stored[p.Number] = int64(float64(size) * float64(end-start) / float64(end-localStart))
		}
	}
	return nil
}
