package peek

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/avast/retry-go/v4"
	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/errkind/outage"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

const (
	// leastSlice is the fewest offsets that are worth a reader of their own, since the broker may send megabytes past their end.
	leastSlice = 100_000
	// A sample reads about sampleRun records at each of its places, of which a partition has samplePlaces at most.
	sampleRun    = 2000
	samplePlaces = 64
)

// logPlace is a group's backlog in a log.
type logPlace struct {
	log    source.Log
	group  source.Group
	parts  []source.Partition
	byID   bool
	reader fetch.Reader
	// waiting tells of an outage once, however many readers meet it.
	waiting sync.Once
}

// slice is offsets of one partition that one reader reads.
type slice struct {
	part source.Partition
	spillway.Range
}

func openLog(ctx context.Context, log source.Log, group string, q *Query) (_ place, err error) {
	if err := q.checkAtBroker(); err != nil {
		return nil, err
	}
	l := &logPlace{log: log, byID: len(q.IDs) > 0}
	if l.group, err = log.Group(ctx, group); err != nil {
		return nil, err
	} else if !l.group.Exists {
		return nil, naming.Unknown(ctx, log.Address(), "group", group, log.Groups)
	}
	l.group.Name = group
	topics := lo.CoalesceSliceOrEmpty(lo.UniqMap(q.IDs, func(id spillway.ID, _ int) string { return id.Topic }), lo.Uniq(q.Topics), naming.TopicsOf(l.group))
	if len(topics) == 0 {
		return nil, errkind.Usage("group %s has no offsets: name its topic with -t", text.Safe(group))
	}
	if l.parts, err = log.Partitions(ctx, topics); err != nil {
		if e, ok := errors.AsType[*source.UnknownTopicError](err); ok {
			return nil, naming.Unknown(ctx, log.Address(), "topic", e.Topic, log.Topics)
		}
		return nil, err
	}
	slices.SortFunc(l.parts, func(a, b source.Partition) int { return a.Compare(b.Partition) })
	if l.byID {
		return l, nil
	}
	err = q.checkNames("group "+text.Safe(group), lo.Map(l.parts, func(p source.Partition, _ int) spillway.Partition { return p.Partition }))
	l.parts = lo.Filter(l.parts, func(p source.Partition, _ int) bool { return q.picks(p.Partition) })
	return l, err
}

// backlog returns the offsets of a partition that wait, and that the broker still has.
func (l *logPlace) backlog(p source.Partition) spillway.Range {
	return spillway.Range{From: max(p.Start, l.group.Offsets[p.Partition]), To: p.End}
}

func (l *logPlace) extent() (string, *int64) {
	if l.byID {
		return "broker", nil
	}
	return "broker", new(lo.SumBy(l.parts, func(p source.Partition) int64 { return l.backlog(p).Len() }))
}

// slicesOf shares out what is to be read of a partition.
func (l *logPlace) slicesOf(p source.Partition, s *scan) (all []slice) {
	if l.byID {
		for _, offset := range s.offsetsIn(p.Partition) {
			if offset >= p.Start && offset < p.End {
				all = append(all, slice{p, spillway.Range{From: offset, To: offset + 1}})
			}
		}
		return all
	}
	whole := l.backlog(p)
	width := max(leastSlice, *s.Total/(2*fetch.Readers)+1)
	switch {
	case s.Sampled:
		width = whole.Len()/min(samplePlaces, int64(float64(whole.Len())*s.share)/sampleRun+1) + 1
	case s.onlyLists():
		if width = whole.Len(); store.PartitionOf(s.After) == p.Partition {
			whole.From = max(whole.From, min(s.After.Offset, p.End)+1)
		}
	}
	for from := whole.From; from < whole.To; from += width {
		n := int64(math.Ceil(float64(min(width, whole.To-from)) * s.share))
		all = append(all, slice{p, spillway.Range{From: from, To: from + n}})
	}
	return all
}

func (l *logPlace) read(ctx context.Context, s *scan) error {
	all := lo.FlatMap(l.parts, func(p source.Partition, _ int) []slice { return l.slicesOf(p, s) })
	s.partial = s.onlyLists() && s.After != spillway.ID{}
	_, err := concurrent.Map(ctx, fetch.Readers, all, func(ctx context.Context, _ int, one slice) (struct{}, error) {
		err := l.readSlice(ctx, s, one)
		if errors.Is(err, errEnough) {
			s.update(func() { s.partial = true })
			err = nil
		}
		return struct{}{}, err
	})
	return err
}

func (l *logPlace) readSlice(ctx context.Context, s *scan, rest slice) error {
	p := rest.part
	check := func() error {
		if rest.Len() > 0 && s.onlyLists() && !s.lists(idOf(p.Partition, rest.From), idOf(p.Partition, rest.To-1)) {
			return errEnough
		}
		return ctx.Err()
	}
	emit := func(b source.Batch) error {
		if b.Lost {
			s.update(func() { s.Expired += b.Len() })
		}
		got := batch{records: b.Records}
		for i := 0; l.byID && i < len(b.Records); i++ {
			got.states = append(got.states, lo.Ternary(b.Records[i].Offset < l.group.Offsets[p.Partition], Committed, Waiting))
		}
		if err := s.take(ctx, got); err != nil {
			return err
		}
		return check()
	}
	wait := outage.Wait{Begin: func(message string) {
		if s.Notify != nil {
			l.waiting.Do(func() { s.Notify(message) })
		}
	}}
	err := check()
	for rest.Len() > 0 && err == nil {
		err = wait.Retry(ctx, func() error { return l.reader.Fetch(ctx, l.log, p, &rest.Range, emit) }, retry.MaxDelay(2*time.Second))
	}
	return err
}

func (l *logPlace) finish(_ context.Context, s *scan) error {
	if l.byID {
		return nil
	}
	var unplaced, beyond, open []string
	for _, p := range l.parts {
		switch offset, placed := l.group.Offsets[p.Partition]; {
		case !placed && p.End > p.Start:
			unplaced = append(unplaced, p.String())
		case placed && offset > p.Written:
			beyond = append(beyond, p.String())
		case placed:
			s.Expired += max(0, p.Start-offset)
		}
		if p.End < p.Written {
			open = append(open, p.String())
		}
	}
	if s.Expired > 0 {
		s.note("%s of the backlog had expired, and could not be read. If a drain copied them in time, they are in the store.", text.Plural(s.Expired, "offset"))
	}
	if len(unplaced) > 0 {
		s.note("The group has no offset in %s, so all the records there count as waiting. Its consumers may start at the end instead.", text.List(unplaced, 5))
	}
	if len(beyond) > 0 {
		s.note("The group's offset lies past the end of %s, so nothing there counts as waiting. Check whether the topic was truncated.", text.List(beyond, 5))
	}
	if len(open) > 0 {
		s.leftOut("A transaction is open in %s. The records from its start on cannot be read yet, and were not looked at.", text.List(open, 5))
	}
	return nil
}

func (l *logPlace) explain(_ context.Context, records []Record) error {
	owners := map[spillway.Partition]string{}
	for _, m := range l.group.Members {
		for _, p := range m.Assigned {
			owners[p] = fmt.Sprintf("%s on %s reads the partition", m.ClientID, m.Host)
		}
	}
	nobody := lo.Ternary(len(l.group.Members) == 0, "the group has no members", "no member is known to have the partition")
	for i := range records {
		r := &records[i]
		p := store.PartitionOf(r.ID())
		offset, placed := l.group.Offsets[p]
		reader := lo.ValueOr(owners, p, nobody)
		switch {
		case r.State == Committed:
			r.Why = "The group's offset is past it: it was consumed, claimed by a drain, or skipped."
		case !placed:
			r.Why = "The group has no offset in its partition, and " + reader + "."
		case r.Offset == offset:
			r.Why = "It is the first that the group has not committed, and " + reader + "."
		default:
			r.Why = fmt.Sprintf("It waits behind %s, and %s.", text.Plural(r.Offset-offset, "offset"), reader)
		}
		r.Why = text.Safe(r.Why)
	}
	return nil
}

func (l *logPlace) whyAbsent(id spillway.ID) string {
	switch p, found := lo.Find(l.parts, func(p source.Partition) bool { return p.Partition == store.PartitionOf(id) }); {
	case !found:
		return "The topic has no such partition."
	case id.Offset < p.Start:
		return fmt.Sprintf("It has expired: the partition now begins at offset %d. If a drain copied it in time, it is in the store.", p.Start)
	case id.Offset >= p.Written:
		return fmt.Sprintf("It has not been written: the partition's next offset is %d.", p.Written)
	case id.Offset >= p.End:
		return "It lies behind the start of an open transaction, and cannot be read yet."
	}
	return "The offset holds no record: it was compacted, is a transaction's marker, was aborted, or has expired just now."
}
