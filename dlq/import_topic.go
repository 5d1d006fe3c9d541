package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/naming"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// ImportTopics makes a dead letter of each record of dead-letter topics, with
// the error that its headers give.
// A letter's ID is its place in that topic, and its bytes are kept exactly.
//
// It joins no group and changes nothing at the broker. Run again, it reads only
// what is new. It refuses a topic that has been created again or cut back.
func ImportTopics(ctx context.Context, log source.Log, s *staging.Store, topics []string, opts ImportOptions) (Imported, error) {
	if len(topics) == 0 {
		return Imported{}, errors.New("no topic is named: give the dead-letter topic with --topic")
	}
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	opts.Spill = store.NameFor(opts.Spill, "", topics)
	im, err := newImporter(opts, text.Safe(text.List(topics, 0)))
	if err == nil {
		err = im.topics(ctx, log, store.Of(s), topics)
	}
	return im.result, err
}

func (im *importer) topics(ctx context.Context, log source.Log, s *store.Store, topics []string) error {
	if _, err := log.Partitions(ctx, topics); err != nil { // A misspelt topic creates no spill.
		if unknown, ok := errors.AsType[*source.UnknownTopicError](err); ok {
			return errkind.Errorf(err, "%s", naming.Unknown(ctx, log.Address(), "topic", unknown.Topic, log.Topics))
		}
		return err
	}
	if err := im.open(ctx, s, store.FromTopic, log.Address()); err != nil {
		return err
	}
	// The store first, so that another import's progress never looks like a topic cut back.
	snap, err := im.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	extents, err := log.Partitions(ctx, topics)
	if err != nil {
		return err
	}
	var names []spillway.Partition
	for _, extent := range extents {
		names = append(names, extent.Partition)
		if i, known := slices.BinarySearchFunc(snap.Partitions, extent.Partition, (*store.Partition).Compare); known {
			if err := im.checkSame(ctx, log, extent, snap.Partitions[i]); err != nil {
				return err
			}
		}
	}
	parts, err := im.spill.AddPartitions(ctx, names)
	if err != nil {
		return err
	}
	for _, extent := range extents {
		i, _ := slices.BinarySearchFunc(parts, extent.Partition, (*store.Partition).Compare)
		if err := im.partition(ctx, log, extent, parts[i]); err != nil {
			return err
		}
	}
	return nil
}

// checkSame refuses a partition whose offsets name other records than they did.
func (im *importer) checkSame(ctx context.Context, log source.Log, extent source.Partition, p *store.Partition) error {
	replaced := fmt.Errorf("nothing was imported: topic %s at %s is not the one in spill %s. It was created again or cut back, or this is another cluster. Import it into a new spill with --spill",
		text.Safe(p.Topic), log.Address(), im.spill.Name)
	if p.TopicID != "" && extent.TopicID != "" && p.TopicID != extent.TopicID || extent.Written < p.Read.End() {
		return replaced
	}
	if p.Tail <= extent.Start || p.Tail > extent.End {
		return nil
	}
	staged, _, err := im.spill.Records(ctx, p, []int64{p.Tail - 1}, 1)
	if err != nil || len(staged) == 0 {
		return err
	}
	return log.Fetch(ctx, extent, spillway.Range{From: p.Tail - 1, To: p.Tail}, func(b source.Batch) error {
		if len(b.Records) > 0 && !b.Records[0].Equal(&staged[0]) {
			return replaced
		}
		return nil
	})
}

func (im *importer) partition(ctx context.Context, log source.Log, extent source.Partition, p *store.Partition) error {
	rest := spillway.Range{From: extent.Start, To: extent.End}
	if len(p.Read) > 0 {
		rest.From = p.Read.End()
	}
	for rest.Len() > 0 {
		if err := log.Fetch(ctx, extent, rest, func(b source.Batch) error {
			err := im.add(ctx, nil, []store.Batch{{Part: p.ID, Range: b.Range, Records: b.Records, Lost: b.Lost}}, nil, func(tx *store.Tx) {
				row := tx.Partition(p.ID)
				row.TopicID = extent.TopicID
				if n := len(b.Records); n > 0 {
					row.Tail = max(row.Tail, b.Records[n-1].Offset+1)
				}
			})
			rest.From = b.To
			if err == nil && b.Lost {
				im.result.Lost += b.Len()
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}
