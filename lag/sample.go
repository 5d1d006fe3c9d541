package lag

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

const (
	// pollEvery is short beside the time between commits, so that each commit is seen.
	pollEvery = 250 * time.Millisecond
	// mostPolls bounds the memory of a long sample, and pollsPerSecond the load of many groups on the broker.
	mostPolls      = 60
	pollsPerSecond = 20
	// maxInFlight bounds the requests to the broker at one time.
	maxInFlight   = 8
	longestSample = time.Hour
	// topicsAtOnce is more, since a topic that cannot be read spends seconds waiting to try again.
	topicsAtOnce = 128
)

// position is one partition at one moment.
type position struct {
	// extent and committed are a log's, and backlog is the broker's own count.
	extent    *source.Partition
	committed *int64
	backlog   *source.Backlog
}

func (m position) lag() *int64 {
	switch b := m.backlog; {
	case b != nil:
		return new(b.Ready + lo.FromPtr(b.InFlight) + lo.FromPtr(b.Delayed))
	case m.committed != nil:
		return new(max(0, m.extent.Written-*m.committed))
	}
	return nil
}

// produced and consumed are running totals, or nil.
func (m position) produced() *int64 {
	if m.backlog != nil {
		return m.backlog.Produced
	}
	if m.extent == nil {
		return nil
	}
	return &m.extent.Written
}

func (m position) consumed() *int64 {
	if m.backlog != nil {
		return m.backlog.Consumed
	}
	return m.committed
}

// waiting returns the offsets that the group has yet to read, and can.
func (m position) waiting() spillway.Range {
	if m.committed == nil {
		return spillway.Range{}
	}
	return spillway.Range{From: max(*m.committed, m.extent.Start), To: m.extent.End}
}

// reading is one group at one moment.
type reading struct {
	// at is when the group's offsets were read, and endsAt when the partitions' were.
	at, endsAt time.Time
	group      source.Group
	positions  map[spillway.Partition]position
}

// sample is the readings of one group, and what was made of them.
type sample struct {
	group    string
	topics   []string
	readings []reading
	// failure is why the group could not be read.
	failure error
	notes   []string

	report *Report
	// heads holds the oldest waiting record of each partition that was looked at.
	heads     map[spillway.Partition]source.Batch
	consumers map[string]*consumer
	// found are the broker's own findings.
	found []source.Finding
}

func (s *sample) first() reading      { return s.readings[0] }
func (s *sample) last() reading       { return s.readings[len(s.readings)-1] }
func (s *sample) span() time.Duration { return s.last().at.Sub(s.first().at) }

// isLog reports whether the broker is a log, whose group has members and commits offsets.
func (s *sample) isLog() bool {
	for _, m := range s.last().positions {
		if m.extent == nil {
			return false
		}
	}
	return true
}

func (s *sample) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.notes, note) {
		s.notes = append(s.notes, note)
	}
}

// observe reads the groups again and again for o.Sample. Of several, one that fails does not stop the rest.
func observe(ctx context.Context, src source.Source, samples []*sample, o Options) error {
	if o.Sample < 0 || o.Sample > longestSample {
		return errkind.Usage("a sample lasts from 0 to %s", text.Duration(longestSample))
	}
	if err := poll(ctx, src, samples, o); err != nil || o.Sample == 0 {
		return err
	}
	every := max(pollEvery, o.Sample/mostPolls, time.Duration(len(samples))*time.Second/pollsPerSecond)
	for end, last := time.Now().Add(o.Sample), false; !last; {
		left := time.Until(end)
		last = left <= every
		if err := concurrent.Sleep(ctx, min(left, every)); err != nil {
			return err
		}
		if err := poll(ctx, src, samples, o); err != nil {
			return err
		}
	}
	return nil
}

// poll adds a reading to each sample. The groups are read before the ends, so that none seems past them.
func poll(ctx context.Context, src source.Source, samples []*sample, o Options) error {
	log, isLog := src.(source.Log)
	readings := make([]reading, len(samples))
	forEachSample(samples, func(i int, s *sample) {
		r := &readings[i]
		if isLog {
			r.group, s.failure = log.Group(ctx, s.group)
		}
		r.at, r.positions = time.Now(), map[spillway.Partition]position{}
		if len(s.readings) == 0 && s.failure == nil {
			s.topics, s.failure = chooseTopics(ctx, src, r.group, o)
		}
	})
	if len(samples) == 1 && samples[0].failure != nil {
		return samples[0].failure
	}
	var extents map[string][]source.Partition
	if isLog {
		var err error
		if extents, err = readExtents(ctx, log, samples, o); err != nil {
			return err
		}
	}
	endsAt := time.Now()
	forEachSample(samples, func(i int, s *sample) {
		r := readings[i]
		r.endsAt = endsAt
		for _, topic := range s.topics {
			for j, extent := range extents[topic] {
				m := position{extent: &extents[topic][j]}
				if at, ok := r.group.Offsets[extent.Partition]; ok {
					m.committed = &at
				}
				r.positions[extent.Partition] = m
			}
		}
		r.group.Offsets = nil
		s.failure = count(ctx, src, s, r.positions)
		if s.failure == nil {
			if !isLog { // A count may take seconds, which are no part of the sample.
				r.at, r.endsAt = time.Now(), time.Now()
			}
			s.readings = append(s.readings, r)
		}
	})
	if len(samples) == 1 {
		if missing, ok := errors.AsType[*source.UnknownTopicError](samples[0].failure); ok {
			return naming.Unknown(ctx, src.Address(), "topic", missing.Topic, src.Topics)
		}
		return samples[0].failure
	}
	return ctx.Err()
}

// forEachSample calls f for the samples that have not failed, some at once.
func forEachSample(samples []*sample, f func(int, *sample)) {
	_ = concurrent.Each(maxInFlight, samples, func(i int, s *sample) error {
		if s.failure == nil {
			f(i, s)
		}
		return nil // A failure is kept in its sample.
	})
}

func chooseTopics(ctx context.Context, src source.Source, g source.Group, o Options) ([]string, error) {
	named := slices.Compact(slices.Sorted(slices.Values(o.Topics)))
	log, isLog := src.(source.Log)
	switch {
	case !isLog && len(named) == 0:
		return src.Topics(ctx)
	case isLog && o.Group != "" && !g.Exists:
		return nil, naming.Unknown(ctx, src.Address(), "group", o.Group, log.Groups)
	case len(named) == 0:
		return naming.TopicsOf(g), nil
	case isLog && o.Group == "": // Of all groups, each is asked only about the topics that it reads.
		return slices.DeleteFunc(naming.TopicsOf(g), func(t string) bool { return !slices.Contains(named, t) }), nil
	}
	return named, nil
}

// readExtents reads the partitions of all the samples' topics in one go.
func readExtents(ctx context.Context, log source.Log, samples []*sample, o Options) (map[string][]source.Partition, error) {
	for {
		topics := slices.Clone(o.Topics)
		for _, s := range samples {
			if s.failure == nil {
				topics = append(topics, s.topics...)
			}
		}
		topics = slices.Compact(slices.Sorted(slices.Values(topics)))
		partitions, err := log.Partitions(ctx, topics)
		missing, isMissing := errors.AsType[*source.UnknownTopicError](err)
		switch {
		case err != nil && !isMissing && len(samples) > 1 && len(topics) > 1 && ctx.Err() == nil:
			return readEachTopic(ctx, log, samples, topics)
		case !isMissing || !slices.Contains(topics, missing.Topic):
			return lo.GroupBy(partitions, func(p source.Partition) string { return p.Topic }), err
		case slices.Contains(o.Topics, missing.Topic):
			return nil, naming.Unknown(ctx, log.Address(), "topic", missing.Topic, log.Topics)
		}
		for _, s := range samples {
			if i := slices.Index(s.topics, missing.Topic); i >= 0 {
				s.topics = slices.Delete(s.topics, i, i+1)
				s.note("The group has offsets for topic %s, which no longer exists.", text.Safe(missing.Topic))
			}
		}
	}
}

// readEachTopic reads the topics one by one, so that a partition without a leader fails only the groups that read it.
func readEachTopic(ctx context.Context, log source.Log, samples []*sample, topics []string) (map[string][]source.Partition, error) {
	extents, failures := make([][]source.Partition, len(topics)), make([]error, len(topics))
	err := concurrent.Each(topicsAtOnce, topics, func(i int, topic string) error {
		extents[i], failures[i] = log.Partitions(ctx, []string{topic})
		return failures[i]
	})
	if !slices.Contains(failures, nil) {
		return nil, err
	}
	read := map[string][]source.Partition{}
	for i, topic := range topics {
		read[topic] = extents[i]
		for _, s := range samples {
			if s.failure == nil && slices.Contains(s.topics, topic) {
				s.failure = failures[i]
			}
		}
	}
	return read, nil
}

// count adds the broker's own counts to the positions.
func count(ctx context.Context, src source.Source, s *sample, positions map[spillway.Partition]position) error {
	switch src := src.(type) {
	case source.Counter:
		backlogs, err := src.Backlog(ctx, s.group, s.topics)
		for p, b := range backlogs {
			m := positions[p]
			m.backlog = &b
			positions[p] = m
		}
		return err
	case source.Queue:
		for _, topic := range s.topics {
			n, err := src.Waiting(ctx, topic)
			if err != nil {
				return err
			}
			positions[spillway.Partition{Topic: topic}] = position{backlog: &source.Backlog{Ready: n}}
		}
	}
	return nil
}
