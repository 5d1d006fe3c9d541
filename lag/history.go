package lag

import (
	"context"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// A diagnosis reads up to readRecords at each end of the backlog, in up to readPartitions.
	readRecords    = 500
	readPartitions = 8
	// onsetMargin is how long before the oldest waiting record the backlog is taken to have begun,
	// so that what was sent to other partitions in the same burst belongs to it.
	onsetMargin = 5 * time.Second
	// The earlier rate is that of up to longestPast before then, and at least shortestPast.
	longestPast  = time.Hour
	shortestPast = 10 * time.Second
)

// history is what the log itself shows of the topic with the most lag.
type history struct {
	topic string
	// waiting holds some waiting records of the partitions that are furthest behind, and oldest the log's first.
	waiting map[spillway.Partition][]spillway.Record
	oldest  map[spillway.Partition]source.Batch
	// onset is when the backlog began, and atOnset the partitions' ends then; nil if not known.
	onset   time.Time
	atOnset map[spillway.Partition]int64
	// earlierRate is the produce rate in the time past before the onset; 0 if not known.
	earlierRate float64
	past        time.Duration
}

// readHistory fills in the history. It reads nothing more of a group that keeps up.
func (d *diagnosis) readHistory(ctx context.Context) {
	log, ok := d.src.(source.Log)
	if !ok || !d.staysBehind() {
		return
	}
	d.topic = d.behind[0].Topic
	ctx, cancel := context.WithTimeout(ctx, 2*lookupTimeout)
	defer cancel()
	if err := d.readWaiting(ctx, log); err != nil {
		d.note("The waiting records were not checked for their size, keys and repeats: %s.", text.Safe(err.Error()))
	}
	if err := d.readPast(ctx, log); err != nil {
		d.note("The earlier produce rate was not measured: %s.", text.Safe(err.Error()))
	}
}

func (d *diagnosis) readWaiting(ctx context.Context, log source.Log) error {
	heads, tails := map[spillway.Partition]spillway.Range{}, map[spillway.Partition]spillway.Range{}
	for _, p := range d.behind[:min(len(d.behind), readPartitions)] {
		if r := d.last().positions[p.id()].waiting(); r.Len() > 0 {
			heads[p.id()] = spillway.Range{From: r.From, To: min(r.To, r.From+readRecords)}
			if r.Len() > readRecords {
				tails[p.id()] = spillway.Range{From: max(r.From+readRecords, r.To-readRecords), To: r.To}
			}
		}
	}
	d.waiting = map[spillway.Partition][]spillway.Record{}
	for _, want := range []map[spillway.Partition]spillway.Range{heads, tails} {
		batches, err := peek(ctx, log, d.last().positions, want, readRecords)
		for p, b := range batches {
			d.waiting[p] = append(d.waiting[p], b.Records...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *diagnosis) readPast(ctx context.Context, log source.Log) (err error) {
	var age float64
	for _, p := range d.behind {
		if p.Topic == d.topic {
			age = max(age, lo.FromPtr(p.AgeSeconds))
		}
	}
	if age == 0 {
		return nil
	}
	d.onset = d.last().endsAt.Add(-time.Duration(age*float64(time.Second)) - onsetMargin)
	if d.atOnset, err = log.OffsetsAt(ctx, []string{d.topic}, d.onset); err != nil {
		return err
	}
	want := map[spillway.Partition]spillway.Range{}
	for _, p := range d.partitionsOf(d.topic) {
		if before := (spillway.Range{From: *p.Start, To: d.atOnset[p.id()]}); before.Len() > 0 {
			want[p.id()] = before
		}
	}
	if len(want) == 0 {
		return nil
	}
	if d.oldest, err = peek(ctx, log, d.last().positions, want, max(1, readRecords/len(want))); err != nil {
		return err
	}
	// The earlier rate is measured from the first record on, but not over a time of which retention has deleted records in any partition.
	from, cut := d.onset, d.onset.Add(-longestPast)
	for p, b := range d.oldest {
		if len(b.Records) == 0 {
			continue
		}
		first := b.Records[0].Timestamp
		if first.Before(from) {
			from = first
		}
		if want[p].From > 0 && first.After(cut) {
			cut = first
		}
	}
	if from.Before(cut) {
		from = cut
	}
	d.past = d.onset.Sub(from)
	if d.past < shortestPast {
		return nil
	}
	atFrom, err := log.OffsetsAt(ctx, []string{d.topic}, from)
	var n int64
	for p, at := range atFrom {
		n += max(0, d.atOnset[p]-at)
	}
	if n >= 10 {
		d.earlierRate = float64(n) / d.past.Seconds()
	}
	return err
}

func (d *diagnosis) partitionsOf(topic string) []*Partition {
	return d.partitionsWhere(func(p *Partition) bool { return p.Topic == topic && p.End != nil })
}

// sinceOnset returns the rate at which a partition went from where it ended at the onset to offset.
func (d *diagnosis) sinceOnset(p *Partition, offset *int64) float64 {
	at, ok := d.atOnset[p.id()]
	if !ok {
		return 0
	}
	return float64(moved(&at, offset)) / d.last().endsAt.Sub(d.onset).Seconds()
}

// read returns all the waiting records that were read, the partition with the most lag first.
func (d *diagnosis) read() []spillway.Record {
	return lo.FlatMap(d.behind, func(p *Partition, _ int) []spillway.Record { return d.waiting[p.id()] })
}
