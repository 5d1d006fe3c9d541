package lag

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// lookupTimeout bounds each request beyond those for the offsets.
	lookupTimeout = 10 * time.Second
	// quickTimeout replaces it without a sample where there are over manyPartitions, whose oldest records may weigh gigabytes.
	quickTimeout   = time.Second
	manyPartitions = 100
	// headRecords is about how many records are read for their mean size.
	headRecords = 200
)

// peek is [source.Peeker.Peek] for any log. positions holds the extents of the partitions.
func peek(ctx context.Context, log source.Log, positions map[spillway.Partition]position, want map[spillway.Partition]spillway.Range, limit int) (map[spillway.Partition]source.Batch, error) {
	if peeker, ok := log.(source.Peeker); ok {
		return peeker.Peek(ctx, want, limit)
	}
	errEnough := errors.New("enough")
	got := map[spillway.Partition]source.Batch{}
	var mu sync.Mutex
	return got, concurrent.Each(maxInFlight, lo.Keys(want), func(_ int, p spillway.Partition) error {
		err := log.Fetch(ctx, *positions[p].extent, want[p], func(b source.Batch) error {
			if len(b.Records) > limit {
				b.To, b.Records = b.Records[limit].Offset, b.Records[:limit]
			}
			b.Records = slices.Clone(b.Records)
			for i, r := range b.Records { // Copies, so that the rest of the fetch can be freed.
				b.Records[i].Key, b.Records[i].Value = slices.Clone(r.Key), slices.Clone(r.Value)
			}
			mu.Lock()
			defer mu.Unlock()
			if !b.Lost {
				got[p] = b
			}
			return errEnough
		})
		if errors.Is(err, errEnough) {
			return nil
		}
		return err
	})
}

// findAges reads the oldest waiting records, for their age and their size.
func (s *sample) findAges(ctx context.Context, src source.Source, deadline time.Time) {
	last := s.last()
	want := map[spillway.Partition]spillway.Range{}
	for p, m := range last.positions {
		if m.waiting().Len() > 0 {
			want[p] = m.waiting()
		}
	}
	why := "the broker does not say"
	if log, ok := src.(source.Log); ok && len(want) > 0 {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		var err error
		s.heads, err = peek(ctx, log, last.positions, want, max(1, headRecords/len(want)))
		switch {
		case errors.Is(err, source.ErrThrottled):
			why = "the broker's quota limits reading"
		case ctx.Err() != nil:
			why = "reading the records took too long"
		case err != nil:
			why = text.Safe(err.Error())
		}
	}
	var records, bytes, unmeasured int64
	for i := range s.report.Partitions {
		p := &s.report.Partitions[i]
		m, head := last.positions[p.id()], s.heads[p.id()]
		for _, r := range head.Records {
			records, bytes = records+1, bytes+int64(r.Size())
		}
		switch {
		case p.Lag == nil, p.AtLeast && *p.Lag == 0:
		case *p.Lag == 0 || s.phantom(p):
			p.AgeSeconds = new(0.0)
		case m.backlog != nil && !m.backlog.Oldest.IsZero():
			p.AgeSeconds = s.ageOf(m.backlog.Oldest)
		case len(head.Records) > 0:
			p.AgeSeconds = s.ageOf(head.Records[0].Timestamp)
		case p.Stable != nil && head.Len() == m.waiting().Len():
			s.note("Some of the lag is behind an open transaction, where records cannot be read, and so have no age.")
		case m.committed == nil || m.waiting().Len() > 0:
			unmeasured++
		}
	}
	if records > 0 {
		s.report.RecordBytes, s.report.PackedShare = new(float64(bytes)/float64(records)), packedShare(s.heads)
	}
	if unmeasured > 0 {
		s.note("The age was not measured in %s, where older records may wait: %s.", text.Plural(unmeasured, lo.Ternary(s.isLog(), "partition", "queue")), why)
	}
}

func (s *sample) ageOf(sent time.Time) *float64 {
	age := float64(s.last().endsAt.UnixMilli()-sent.UnixMilli()) / 1000
	switch {
	case sent.UnixMilli() <= 0:
		s.note("Some waiting records have no timestamp, and so no age.")
		return nil
	case age < -time.Minute.Seconds():
		s.note("Some waiting records have a timestamp in the future, and so no age. Check the producers' clocks, and this machine's.")
		return nil
	}
	return new(max(0, age))
}

// phantom reports whether a partition's lag is known to hold no record.
func (s *sample) phantom(p *Partition) bool {
	m := s.last().positions[p.id()]
	head, ok := s.heads[p.id()]
	return ok && len(head.Records) == 0 && head.From == *m.committed && head.To >= m.extent.Written && m.backlog == nil
}
