package lag

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// ErrUsage is [spillway.ErrUsage].
var ErrUsage = spillway.ErrUsage

// Measure reports on one group, or on a broker's queues. It takes about o.Sample.
func Measure(ctx context.Context, src source.Source, o Options) (*Report, error) {
	s, err := measure(ctx, src, o)
	if err != nil {
		return nil, err
	}
	return s.report, nil
}

// measure returns the sample also with an error, for the topics that it had found by then.
func measure(ctx context.Context, src source.Source, o Options) (*sample, error) {
	s := &sample{}
	_, isLog := src.(source.Log)
	if isLog && o.Group == "" {
		return s, errkind.Usage("name the application's consumer group with --group")
	}
	if _, grouped := src.(source.Grouped); isLog || grouped {
		s.group = o.Group
	}
	if err := observe(ctx, src, []*sample{s}, o); err != nil {
		return s, err
	}
	describe(ctx, src, []*sample{s}, o)
	return s, ctx.Err()
}

// MeasureAll reports on every group in one sample, the largest lag first. With o.Topics, it leaves
// out the groups that read none of them. A group that cannot be read has only a note that says why.
func MeasureAll(ctx context.Context, src source.Source, o Options) ([]*Report, error) {
	names := []string{""}
	if log, isLog := src.(source.Log); isLog {
		var err error
		if names, err = log.Groups(ctx); err != nil {
			return nil, err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return o.Only != nil && !o.Only(name) })
	}
	o.Group = ""
	samples := lo.Map(names, func(name string, _ int) *sample { return &sample{group: name} })
	if len(samples) == 0 {
		o.Sample = 0
	}
	if err := observe(ctx, src, samples, o); err != nil {
		return nil, err
	}
	samples = slices.DeleteFunc(samples, func(s *sample) bool { return s.failure == nil && len(s.topics) == 0 && len(o.Topics) > 0 })
	describe(ctx, src, samples, o)
	reports := make([]*Report, len(samples))
	for i, s := range samples {
		if s.failure != nil {
			s.report = &Report{Group: s.group, Err: s.failure, Notes: []string{"Not measured: " + text.Safe(s.failure.Error())}}
			s.report.Total()
		}
		reports[i] = s.report
	}
	slices.SortStableFunc(reports, func(a, b *Report) int { return cmp.Compare(b.Lag, a.Lag) })
	return reports, ctx.Err()
}

// describe makes each sample's report. What it adds to the offsets may be missing, and is then noted.
func describe(ctx context.Context, src source.Source, samples []*sample, o Options) {
	var topics []string
	var partitions int
	for _, s := range samples {
		if s.failure == nil {
			topics, partitions = append(topics, s.topics...), partitions+len(s.last().positions)
		}
	}
	var limits map[string]source.Retention
	var errLimits error
	var readingLimits sync.WaitGroup
	retainer, retains := src.(source.Retainer)
	if retains && len(topics) > 0 {
		readingLimits.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
			defer cancel()
			limits, errLimits = retainer.Retention(ctx, slices.Compact(slices.Sorted(slices.Values(topics))))
		})
	}
	wait := lookupTimeout
	if o.Sample == 0 && partitions > manyPartitions {
		wait = quickTimeout
	}
	deadline := time.Now().Add(cmp.Or(o.AgeTimeout, wait))
	forEachSample(samples, func(_ int, s *sample) {
		s.startReport()
		s.report.Total()
	})
	// If the time for the ages runs out, those of the largest backlogs have been read.
	largestFirst := func(a, b *sample) int { return cmp.Compare(lo.FromPtr(b.report).Lag, lo.FromPtr(a.report).Lag) }
	forEachSample(slices.SortedStableFunc(slices.Values(samples), largestFirst), func(_ int, s *sample) {
		s.findConsumers()
		s.findRates()
		s.findAges(ctx, src, deadline)
		s.inspect(ctx, src)
		if len(samples) > 1 {
			s.heads = nil // Only a diagnosis needs them, and those of many groups would fill the memory.
		}
	})
	readingLimits.Wait()
	forEachSample(samples, func(_ int, s *sample) {
		s.report.Total()
		if retains {
			s.addLimits(limits, errLimits)
		}
		s.report.Notes = s.notes
	})
}

// startReport starts the report from the last reading.
func (s *sample) startReport() {
	last := s.last()
	r := &Report{Group: s.group, State: last.group.State, Members: last.group.Members}
	s.report = r
	if s.group != "" {
		r.Consumers = new(len(r.Members))
	}
	owners := map[spillway.Partition]source.Member{}
	for _, m := range r.Members {
		for _, p := range m.Assigned {
			owners[p] = m
		}
	}
	var withoutOffset, ahead []string
	var expired int64
	for _, id := range slices.SortedFunc(maps.Keys(last.positions), spillway.Partition.Compare) {
		m := last.positions[id]
		p := Partition{Topic: id.Topic, Number: id.Number, Committed: m.committed, Lag: m.lag(), Member: owners[id].ID, Host: owners[id].Host}
		if e := m.extent; e != nil {
			p.Start, p.End = new(e.Start), new(e.Written)
			if e.End < e.Written {
				p.Stable = new(e.End)
			}
			switch {
			case p.Lag == nil && e.Written > e.Start:
				withoutOffset = append(withoutOffset, id.String())
			case m.committed == nil:
			case *m.committed > e.Written:
				ahead = append(ahead, id.String())
			default:
				expired += max(0, e.Start-*m.committed)
			}
		}
		if b := m.backlog; b != nil {
			p.Ready, p.InFlight, p.Delayed, p.AtLeast = new(b.Ready), b.InFlight, b.Delayed, b.AtLeast
			if s.group == "" && b.Consumers != nil {
				r.Consumers = new(lo.FromPtr(r.Consumers) + *b.Consumers)
			} else if b.Consumers != nil {
				r.Consumers = new(max(*r.Consumers, *b.Consumers))
			}
		}
		r.Partitions = append(r.Partitions, p)
	}
	if len(withoutOffset) > 0 {
		s.note("The group has no offset for %s. The records there are not counted as lag.", list(withoutOffset))
	}
	if len(ahead) > 0 {
		s.note("The group's offset is past the end of %s. That counts as no lag.", list(ahead))
	}
	if s.uncounted() {
		s.note("The lag leaves out what the consumers hold unacknowledged, which was not counted.")
	}
	if expired > 0 {
		s.note("LOST: the lag includes %s that the broker has already deleted.", text.Plural(expired, "offset"))
	}
}

func list(names []string) string { return text.Safe(text.List(names, 5)) }

func (s *sample) inspect(ctx context.Context, src source.Source) {
	inspector, ok := src.(source.Inspector)
	if !ok || len(s.topics) == 0 {
		return
	}
	seen, err := inspector.Inspect(ctx, s.group, s.topics)
	if err != nil {
		s.note("The broker's own state was not checked: %s.", text.Safe(err.Error()))
	}
	s.report.Facts, s.found = seen.Facts, seen.Findings
}

// addLimits notes each limit and size that is missing. failed is why, if the source said.
func (s *sample) addLimits(limits map[string]source.Retention, failed error) {
	var missing, unsized, tiered []string
	for i := range s.report.Topics {
		t := &s.report.Topics[i]
		limit, ok := limits[t.Name]
		if !ok {
			missing = append(missing, t.Name)
			continue
		}
		t.RetentionSeconds, t.RetentionBytes = new(limit.Time.Seconds()), new(max(limit.Bytes, Unlimited))
		if limit.Time < 0 {
			*t.RetentionSeconds = Unlimited
		}
		t.Tiered = limit.Tiered
		if limit.Bytes >= 0 && limit.Tiered {
			tiered = append(tiered, t.Name)
		}
		if limit.Bytes >= 0 && len(limit.Stored) == 0 {
			unsized = append(unsized, t.Name)
		}
	}
	for i, p := range s.report.Partitions {
		limit := limits[p.Topic]
		if size, ok := limit.Stored[p.Number]; ok {
			s.report.Partitions[i].StoredBytes = &size
		} else if len(limit.Stored) > 0 && lo.FromPtr(p.Lag) > 0 {
			unsized = append(unsized, p.id().String())
		}
	}
	if len(tiered) > 0 {
		s.note("Tiered storage holds older records of %s. The limit by size counts them, and the broker does not give their size: it is estimated from the local records, where there are any.", list(tiered))
	}
	if len(unsized) > 0 {
		s.note("The broker did not give the size of %s, so the risk of loss to its limit by size is not known.", list(unsized))
	}
	why := lo.Ternary(s.isLog(), "This user may lack the right to read settings.", "See spillway doctor.")
	if failed != nil && s.isLog() {
		why = "The cause: " + text.Safe(failed.Error()) + "."
	}
	if len(missing) > 0 {
		s.note("The broker did not give the retention of %s, so the risk of loss is not known. %s", list(missing), why)
	}
}
