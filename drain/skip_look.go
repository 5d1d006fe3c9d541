package drain

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

// standing is where a group stands in one partition.
type standing struct {
	group source.Group
	part  source.Partition
	// all is every partition of the topic.
	all    []source.Partition
	offset int64
	// head is the first record at or after the offset. It is nil where there is none, or no offset.
	head *spillway.Record
}

func (at standing) isAt(id spillway.ID) bool { return at.head != nil && at.head.ID() == id }

// look reads where the group stands in the record's partition, and notes that in the result.
func (s *skipRun) look(ctx context.Context, id spillway.ID) (at standing, err error) {
	if at.group, err = withRetry(ctx, s.r.run, func() (source.Group, error) { return s.r.fetchGroup(ctx) }); err != nil {
		return at, err
	}
	if at.all, err = s.partitions(ctx, id.Topic); err != nil {
		return at, err
	}
	hint := "An ID is topic:partition:offset"
	if s.CatchUp { // The source's topic may have the same name.
		hint = "Give the ID at which the catch-up group stands, as spillway status shows it"
	}
	i := slices.IndexFunc(at.all, func(p source.Partition) bool { return p.Number == id.Partition })
	if i < 0 {
		return at, errkind.Usage("there is no record %s: the partitions of its topic are 0 to %d. %s", safeID(id), len(at.all)-1, hint)
	}
	if at.part = at.all[i]; id.Offset >= at.part.Written {
		return at, errkind.Usage("there is no record %s: its partition ends before offset %d. %s", safeID(id), at.part.Written, hint)
	}
	if !at.group.Exists && s.r.spill == nil {
		return at, naming.Unknown(ctx, s.r.address, "group", s.Group, s.r.log.Groups)
	}
	if !s.CatchUp && len(at.group.Members) == 0 { // As a claim sees it.
		if err := s.r.applyTruncations(ctx, at.group, []spillway.Partition{at.part.Partition}); err != nil {
			return at, err
		}
	}
	at.offset = offsetOf(at.group, at.part.Partition)
	if at.head, err = s.r.firstRecord(ctx, at.part, at.offset); err != nil {
		return at, err
	}
	s.At, s.Offset, s.Head, s.LogStart = &id, at.offset, nil, at.part.Start
	if at.head != nil {
		s.Head = new(at.head.ID())
	}
	return at, nil
}

func (s *skipRun) partitions(ctx context.Context, topic string) ([]source.Partition, error) {
	all, err := withRetry(ctx, s.r.run, func() ([]source.Partition, error) { return s.r.log.Partitions(ctx, []string{topic}) })
	if _, unknown := errors.AsType[*source.UnknownTopicError](err); unknown {
		hint := ""
		if known, _ := s.r.log.Topics(ctx); len(text.Near(topic, known)) > 0 { // The name is wrong with or without a hint.
			hint = " Did you mean " + text.Safe(text.Near(topic, known)[0]) + "?"
		}
		return nil, errkind.Errorf(errors.Join(ErrUsage, errNoTopic), "the broker at %s has no topic %s.%s Check the record's ID and --broker", s.r.address, text.Safe(topic), hint)
	}
	return all, err
}

var errNoTopic = errors.New("no such topic")

// firstRecord returns the first record at or after an offset, or nil. Markers and compacted offsets may lie before it.
func (r *logRun) firstRecord(ctx context.Context, p source.Partition, offset int64) (first *spillway.Record, err error) {
	if offset == noOffset {
		return nil, nil
	}
	offset = max(offset, p.Start)
	// The window is small at first, so that little more than that record is decoded.
	for window := int64(1); offset < p.End && first == nil && err == nil; window = min(window*64, 1<<30) {
		err = r.fetch(ctx, p, spillway.Range{From: offset, To: min(offset+window, p.End)}, func(b source.Batch) error {
			if offset = b.To; len(b.Records) == 0 {
				return nil
			}
			first = new(b.Records[0])
			return errEnough
		})
	}
	if errors.Is(err, errEnough) {
		err = nil
	}
	return first, err
}
