package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// Draft gathers an [Input] from a preset and a lag report, and remembers which figures
// are only defaults. Begin with [NewDraft], and end with [Draft.Estimate].
type Draft struct {
	Input
	Known Known

	report *lag.Report
	// rough means that ConsumerRate rests on too few commits.
	rough bool
	// sizeAsStored means that MessageSize is as the broker has compressed it.
	sizeAsStored bool
	// hotShare is the hottest partition's measured share of what arrives, or nil.
	hotShare *float64
	notes    []string
}

// Known says which figures of an [Input] were measured, given or preset. An [Estimate] names the others as assumptions.
type Known struct {
	ProduceRate, ConsumerRate, Consumers, Partitions, Retention bool
}

// NewDraft returns a draft with the defaults: one consumer, 30 minutes to catch up, and a retention of 7 days.
func NewDraft() *Draft {
	return &Draft{Input: Input{Consumers: 1, Within: 30 * time.Minute, Retention: 7 * 24 * time.Hour}}
}

// UsePreset replaces the whole input with a [Preset].
func (d *Draft) UsePreset(name string) error {
	in, err := Preset(name)
	if err != nil {
		return err
	}
	d.Input, d.Known = in, Known{ProduceRate: true, ConsumerRate: true, Consumers: true, Partitions: true, Retention: true}
	d.note("What was not given or measured is from the preset %s, which is only an example.", text.Safe(name))
	return nil
}

// UseReport replaces the figures that a report has measured, and leaves the others. A draft takes one report.
// Set System first: it decides how many of the group's members share the measured consume rate.
func (d *Draft) UseReport(r *lag.Report) {
	d.report, d.notes = r, append(d.notes, r.Notes...)
	d.Lag, d.Partitions, d.Known.Partitions = r.Lag, len(r.Partitions), true
	if r.AgeSeconds != nil {
		d.Age = fromSeconds(*r.AgeSeconds)
	}
	if r.ProduceRate != nil {
		d.ProduceRate, d.Known.ProduceRate = max(0, *r.ProduceRate), true
	}
	if r.RecordBytes != nil {
		d.MessageSize = int64(math.Ceil(*r.RecordBytes))
	}
	d.useConsumers(r)
	d.useRetention(r)
	if len(r.Partitions) > 1 && r.Lag > 0 {
		p := slices.MaxFunc(r.Partitions, func(x, y lag.Partition) int { return cmp.Compare(lo.FromPtr(x.Lag), lo.FromPtr(y.Lag)) })
		d.Hottest = &Partition{Name: fmt.Sprintf("%s:%d", p.Topic, p.Number), Lag: lo.FromPtr(p.Lag), ConsumeRate: max(0, lo.FromPtr(p.ConsumeRate))}
		if p.ProduceRate != nil && lo.FromPtr(r.ProduceRate) > 0 {
			d.hotShare = new(max(0, *p.ProduceRate) / *r.ProduceRate)
		}
	}
}

const asOneConsumer = "The offsets move, but no member is named, so the whole group counts as one consumer."

func (d *Draft) useConsumers(r *lag.Report) {
	if r.Consumers != nil {
		d.Consumers, d.Known.Consumers = *r.Consumers, true
	}
	hasMembers := lo.FromPtr(r.Consumers) > 0
	if r.ConsumeRate == nil || !hasMembers && *r.ConsumeRate <= 0 {
		if fall := -lo.FromPtr(r.GrowthRate); fall > 0 {
			d.note("The backlog itself falls by %s, and at that pace is gone in %s.", text.Rate(fall), text.Span(float64(r.Lag)/fall))
		}
		return
	}
	if !hasMembers {
		d.Consumers = 1
		d.note(asOneConsumer)
	}
	sys, _ := d.system() // Estimate refuses an unknown one.
	d.ConsumerRate = max(0, *r.ConsumeRate) / float64(min(d.Consumers, sys.ceiling(d.Input)))
	d.Known.ConsumerRate, d.rough = true, r.ConsumeRateRough
}

// useRetention takes the strictest limits of the topics that have a backlog.
func (d *Draft) useRetention(r *lag.Report) {
	var seconds []float64
	var bytes []int64
	for _, t := range r.Topics {
		if t.Lag == 0 && r.Lag > 0 {
			continue
		}
		if t.RetentionSeconds != nil {
			d.Retention, d.Known.Retention = 0, true
		}
		if lo.FromPtr(t.RetentionSeconds) > 0 {
			seconds = append(seconds, *t.RetentionSeconds)
		}
		if lo.FromPtr(t.RetentionBytes) > 0 {
			bytes = append(bytes, *t.RetentionBytes)
		}
	}
	if len(seconds) > 0 {
		d.Retention = fromSeconds(slices.Min(seconds))
	}
	if len(r.Topics) > 1 {
		d.note("The figures add up %d topics, and use the strictest retention. To plan for one, give -t.", len(r.Topics))
	}
	if len(bytes) == 0 {
		return
	}
	var stored, records int64
	for _, p := range r.Partitions {
		if p.StoredBytes != nil && p.Start != nil && p.End != nil {
			stored, records = stored+*p.StoredBytes, records+*p.End-*p.Start
		}
	}
	if records > 0 && stored > 0 { // The limit counts bytes as the broker stores them, compressed.
		d.MessageSize, d.sizeAsStored = (stored+records-1)/records, true
	}
	if d.MessageSize == 0 {
		d.note("The topic also keeps only %s a partition, and no record's size is known: give --retention-bytes and --message-size.", text.Bytes(slices.Min(bytes)))
		return
	}
	d.RetentionBytes = slices.Min(bytes)
}

func (d *Draft) note(format string, args ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, args...))
}

func fromSeconds(s float64) time.Duration {
	return time.Duration(min(max(s, 0), 9e9) * float64(time.Second))
}
