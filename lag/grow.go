package lag

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

const (
	// growthRecords is about how many of the newest records are read for their keys.
	growthRecords  = 20_000
	mostPartitions = 100_000
)

// Growth is what more partitions would do to a topic.
type Growth struct {
	Topic string `json:"topic"`
	From  int    `json:"from"`
	To    int    `json:"to"`
	// Records is how many of the newest records were read, and Keys how many different keys they have.
	Records int `json:"sampled_records"`
	Keys    int `json:"sampled_keys"`
	// Moved is how many of those keys would change partition.
	Moved int `json:"moved_keys"`
	// Partitioner is the one that Moved assumes, and Matched how many keys are where it would put them now.
	Partitioner string `json:"partitioner,omitempty"`
	Matched     int    `json:"matched_keys"`
}

// PreviewGrowth samples a topic's keys, to show what raising its partitions to count would do. It changes nothing.
func PreviewGrowth(ctx context.Context, src source.Source, topic string, count int) (*Growth, error) {
	log, isLog := src.(source.Log)
	grower, grows := src.(source.Grower)
	if !isLog || !grows {
		return nil, errkind.Usage("Spillway cannot add partitions at %s: that kind of broker has none, or only its own tools can", src.Address())
	}
	partitions, err := log.Partitions(ctx, []string{topic})
	if _, missing := errors.AsType[*source.UnknownTopicError](err); missing {
		return nil, naming.Unknown(ctx, src.Address(), "topic", topic, src.Topics)
	}
	switch {
	case err != nil:
		return nil, err
	case count < len(partitions):
		return nil, errkind.Usage("topic %s has %s, and none can be taken away: --count is the new total", text.Safe(topic), text.Plural(int64(len(partitions)), "partition"))
	case count > mostPartitions:
		return nil, errkind.Usage("--count is %s, and the most is %s", text.Count(int64(count)), text.Count(mostPartitions))
	}
	g := &Growth{Topic: topic, From: len(partitions), To: count}
	if g.From == g.To {
		return g, nil
	}
	perPartition := max(1, growthRecords/max(1, g.From))
	extents, want := map[spillway.Partition]position{}, map[spillway.Partition]spillway.Range{}
	for i, p := range partitions {
		if p.End > p.Start {
			extents[p.Partition] = position{extent: &partitions[i]}
			want[p.Partition] = spillway.Range{From: max(p.Start, p.End-int64(perPartition)), To: p.End}
		}
	}
	batches, err := peek(ctx, log, extents, want, perPartition)
	if err != nil {
		return nil, fmt.Errorf("sample the keys of %s: %w", text.Safe(topic), err)
	}
	places := map[string]int{}
	for p, b := range batches {
		g.Records += len(b.Records)
		for _, r := range b.Records {
			if r.Key != nil {
				places[string(r.Key)] = int(p.Number)
			}
		}
	}
	g.Keys = len(places)
	for _, partitioner := range grower.Partitioners() {
		var matched, moved int
		for key, place := range places {
			if partitioner.Place([]byte(key), g.From) == place {
				matched++
			}
			if partitioner.Place([]byte(key), g.To) != place {
				moved++
			}
		}
		if g.Keys > 0 && (g.Partitioner == "" || matched > g.Matched) {
			g.Partitioner, g.Matched, g.Moved = partitioner.Name, matched, moved
		}
	}
	return g, nil
}
