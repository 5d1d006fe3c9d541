package peek

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
)

// noOffset is the offset of a record at a broker that numbers none.
const noOffset = -1

// queuePlace is a group's backlog at a broker that can be read only from its start.
type queuePlace struct {
	queue  source.Browser
	group  string
	topics []string
}

func openQueue(ctx context.Context, queue source.Browser, group string, q *Query) (place, error) {
	if len(q.IDs)+len(q.Partitions) > 0 || q.After != (spillway.ID{}) {
		return nil, errkind.Usage("the broker at %s has neither partitions nor offsets, so IDs, --partition and --after are only for the store. Pick records with --key or --where", queue.Address())
	}
	err, topics := q.checkAtBroker(), q.Topics
	if err == nil && len(topics) == 0 {
		topics, err = queue.Topics(ctx)
	}
	if err != nil {
		return nil, err
	}
	backlogs, err := queue.Backlog(ctx, group, topics)
	if e, ok := errors.AsType[*source.UnknownTopicError](err); ok {
		return nil, naming.Unknown(ctx, queue.Address(), "topic", e.Topic, queue.Topics)
	} else if err != nil {
		return nil, err
	}
	parts := slices.SortedFunc(maps.Keys(backlogs), spillway.Partition.Compare)
	topics = lo.UniqMap(parts, func(p spillway.Partition, _ int) string { return p.Topic })
	return &queuePlace{queue, group, topics}, q.checkNames("group "+text.Safe(group), parts)
}

func (*queuePlace) extent() (string, *int64) { return "broker", nil }

func (q *queuePlace) read(ctx context.Context, s *scan) error {
	for _, topic := range q.topics {
		err := q.queue.Browse(ctx, q.group, topic, func(b source.Browsed) error {
			s.Expired += b.Lost
			for _, gap := range b.Gaps {
				s.leftOut("%s", gap)
			}
			if len(b.Records) > 0 && s.onlyLists() && s.list.cut != nil {
				s.partial = true
				return errEnough
			}
			over := s.Sample > 0 && s.Read+int64(len(b.Records)) > s.Sample
			if over {
				b.Records = b.Records[:s.Sample-s.Read]
			}
			for i := range b.Records {
				b.Records[i].Topic, b.Records[i].Offset = topic, noOffset
			}
			if err := s.take(ctx, batch{records: b.Records, holders: b.Holders}); err != nil || !over {
				return err
			}
			s.Sampled = true
			s.note("This is a sample of the first %s, since this broker can be read only in order. To read all, give --sample 0.", text.Plural(s.Read, "record"))
			return errEnough
		})
		if errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (*queuePlace) finish(_ context.Context, s *scan) error {
	if s.Expired > 0 {
		s.note("%s of the backlog had been trimmed or deleted, and could not be read.", text.Plural(s.Expired, "record"))
	}
	return nil
}

func (*queuePlace) explain(_ context.Context, records []Record) error {
	for i := range records {
		records[i].Why = "No consumer has been given it yet."
		if holder := records[i].holder; holder != "" {
			records[i].Why = "Consumer " + text.Safe(holder) + " has been given it, and has not acknowledged it."
		}
	}
	return nil
}

func (*queuePlace) whyAbsent(spillway.ID) string { return "This broker has no offsets." }
