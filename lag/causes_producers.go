package lag

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

const (
	// hugeRecord is half of what Kafka takes by default. A mean of largeRecord leaves ten records in a usual fetch.
	hugeRecord  = 512 << 10
	largeRecord = 100 << 10
	// fewRecords is the least from which a share is worth reporting.
	fewRecords = 20
	// manyRepeats is the share of records that repeat another, above which a producer is suspect.
	manyRepeats = 0.3
	// unusualFactor is how many times the usual rate makes a spike, or a hot partition.
	unusualFactor = 2.5
)

// quote shows a record in lines that are safe for a terminal.
func quote(r spillway.Record) string {
	return fmt.Sprintf("id     %s (%s, %s)\nkey    %s\nvalue  %s",
		text.Safe(r.ID().String()), text.Bytes(int64(r.Size())), r.Timestamp.UTC().Format(time.RFC3339), show(r.Key, 80), show(r.Value, 200))
}

func show(b []byte, most int) string {
	switch {
	case b == nil:
		return "(null)"
	case len(b) == 0:
		return "(empty)"
	}
	return text.Clip(text.Safe(string(b[:min(len(b), 4*most+4)])), most)
}

func (d *diagnosis) oversized() {
	records := d.read()
	if len(records) == 0 {
		return
	}
	bytes := lo.SumBy(records, func(r spillway.Record) int { return r.Size() })
	largest := slices.MaxFunc(records, func(a, b spillway.Record) int { return cmp.Compare(a.Size(), b.Size()) })
	mean, weight, blocks := bytes/len(records), WeightCause-1, ""
	switch {
	case largest.Size() < hugeRecord && mean < largeRecord:
		return
	case mean < largeRecord:
		weight = WeightSymptom + 2
	}
	for _, p := range d.stuckPartitions() {
		if head := d.heads[p.id()].Records; len(head) > 0 && head[0].Size() >= hugeRecord {
			weight, blocks = WeightStopped+1, fmt.Sprintf(" The group is stuck at %s, which has %s.", text.Safe(head[0].ID().String()), text.Bytes(int64(head[0].Size())))
		}
	}
	d.add(weight, "oversized_messages",
		fmt.Sprintf("Record %s has %s. The mean of %s read is %s.%s", text.Safe(largest.ID().String()), text.Bytes(int64(largest.Size())),
			text.Plural(int64(len(records)), "waiting record"), text.Bytes(int64(mean)), blocks),
		"Check that the consumer's fetch limits and memory, and whatever it calls, can take that size, and take fewer records a poll. "+
			"Have the producer send a reference in place of the data. To check the consumer's settings:", d.command("diagnose", "--consumer-config", "FILE"))
}

// repeats returns the share of the records that have the key and value of an earlier one, and the commonest.
func repeats(records []spillway.Record) (share float64, commonest spillway.Record, times int) {
	seen := map[[2]uint64]int{}
	var again int
	for _, r := range records {
		if len(r.Value) == 0 { // A tombstone has no payload.
			continue
		}
		sum := [2]uint64{xxhash.Sum64(r.Key), xxhash.Sum64(r.Value)}
		seen[sum]++
		if seen[sum] > 1 {
			again++
		}
		if seen[sum] > times {
			commonest, times = r, seen[sum]
		}
	}
	return float64(again) / float64(max(1, len(records))), commonest, times
}

func (d *diagnosis) producerRetries() {
	records := d.read()
	share, commonest, times := repeats(records)
	if len(records) < fewRecords || share < manyRepeats {
		return
	}
	var earlier []spillway.Record
	for _, b := range d.oldest {
		earlier = append(earlier, b.Records...)
	}
	evidence := fmt.Sprintf("Of %s read, %s repeat the key and value of another.", text.Plural(int64(len(records)), "waiting record"), percent(share))
	if len(earlier) >= fewRecords {
		usual, _, _ := repeats(earlier)
		if usual > share/2 { // That is how this topic always is.
			return
		}
		evidence += " Before the backlog, " + percent(usual) + " did."
	}
	d.add(WeightCause+3, "producer_retries", evidence+fmt.Sprintf(" This one came %d times:\n%s", times, quote(commonest)),
		"Stop the producer's retry loop first: look for time-outs in its log, and turn on idempotence. To deliver each payload once, stage the backlog and replay it with --unique-key:",
		d.command("drain", "--wait", "5m"))
	d.suggestPeek()
}

func (d *diagnosis) producerSpike() {
	if d.earlierRate == 0 {
		return
	}
	var now, since, consumed float64
	for _, p := range d.partitionsOf(d.topic) {
		now, since, consumed = now+lo.FromPtr(p.ProduceRate), since+d.sinceOnset(p, p.End), consumed+lo.FromPtr(p.ConsumeRate)
	}
	rate, when := now, "is written at "+perSecond(now)
	if now < unusualFactor*d.earlierRate {
		rate, when = since, fmt.Sprintf("was written at %s in the last %s", perSecond(since), seconds(d.last().endsAt.Sub(d.onset).Seconds()))
	}
	if rate < unusualFactor*d.earlierRate {
		return
	}
	evidence := fmt.Sprintf("Topic %s %s, which is %s times the %s of the %s before the backlog.",
		text.Safe(d.topic), when, text.Count(int64(rate/d.earlierRate+0.5)), perSecond(d.earlierRate), seconds(d.past.Seconds()))
	weight := WeightCause - 3
	switch {
	case d.report.ConsumeRate == nil:
	case consumed >= 0.8*d.earlierRate:
		evidence += " The group consumes " + perSecond(consumed) + ", about enough for the earlier rate."
	default:
		weight = WeightSymptom
		evidence += " But at " + perSecond(consumed) + " the group would not keep up with the earlier rate either."
	}
	d.add(weight, "producer_spike", evidence,
		"Find out whether it is real traffic or a job gone wrong, and whether it will end. To see how long the backlog will last, and how many consumers would clear it:", d.command("plan"))
	d.suggestPeek()
}

func (d *diagnosis) hotPartition() {
	all := d.partitionsOf(d.topic)
	if len(all) < 2 {
		return
	}
	hot := d.behind[0]
	for _, measure := range []struct {
		when string
		rate func(*Partition) float64
	}{
		{"Since the backlog began", func(p *Partition) float64 { return d.sinceOnset(p, p.End) }},
		{"In the sample", func(p *Partition) float64 { return lo.FromPtr(p.ProduceRate) }},
	} {
		total := lo.SumBy(all, measure.rate)
		own := measure.rate(hot)
		others := (total - own) / float64(len(all)-1)
		// A producer without keys fills one partition at a time, so the lag must be as uneven as the traffic.
		lag, otherLag := float64(*hot.Lag), float64(lagOf(all)-*hot.Lag)/float64(len(all)-1)
		if own == 0 || own < unusualFactor*others || lag < fewRecords || lag < unusualFactor*otherLag {
			continue
		}
		d.add(WeightCause-2, "hot_partition",
			fmt.Sprintf("%s, %s got %s of its topic's records, where an even share is %s. It holds %s of the topic's lag.%s",
				measure.when, text.Safe(hot.id().String()), percent(own/total), percent(1/float64(len(all))), percent(lag/float64(lagOf(all))), topKeys(d.waiting[hot.id()])),
			"A partition has one consumer, so neither more consumers nor more partitions will help. Have the producer spread its keys. "+
				"Meanwhile, a replay of that partition lets its other keys pass the hot ones. Stop the application, and stage it:",
			d.drainOf(hot))
		d.suggestPeek("--partition", fmt.Sprint(hot.Number))
		return
	}
}

func topKeys(records []spillway.Record) string {
	counts := map[string]int{}
	for _, r := range records {
		counts[show(r.Key, 60)]++
	}
	keys := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	if len(keys) == 0 {
		return ""
	}
	var lines strings.Builder
	fmt.Fprintf(&lines, " The commonest keys of %s read there:", text.Plural(int64(len(records)), "waiting record"))
	for _, key := range keys[:min(3, len(keys))] {
		if share := float64(counts[key]) / float64(len(records)); share >= 0.01 {
			fmt.Fprintf(&lines, "\n%4s  %s", percent(share), key)
		} else if key == keys[0] {
			return " No key there has even 1% of the records that were read, so look at the producer's partitioner."
		}
	}
	return lines.String()
}
