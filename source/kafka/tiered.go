package kafka

import (
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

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
