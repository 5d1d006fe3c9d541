package replay

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// unsavedOffsets is how far past the last saved write of a partition the next replay looks for unsaved ones.
const unsavedOffsets = 100_000

// saveUnsaved makes forwarded what an earlier session wrote and did not save, so that it is not written again, and
// reports whether there was any. It saves each partition's in order, so a crash in between leaves no gap either.
func (f *forwarder) saveUnsaved(ctx context.Context) (found bool, err error) {
	for _, p := range f.all {
		extent := f.extents[p.Partition]
		if extent.TopicID != f.topics[p.Topic].ID {
			continue
		}
		for want := (spillway.Range{From: p.written, To: min(extent.End, p.written+unsavedOffsets)}); want.Len() > 0; {
			if err := f.log.Fetch(ctx, extent, want, func(b source.Batch) error {
				outcomes, err := f.ownWrites(ctx, p, b.Records)
				want.From, found = b.To, found || len(outcomes) > 0
				return cmp.Or(err, f.worker.SettleFound(ctx, outcomes))
			}); err != nil {
				return false, err
			}
		}
	}
	return found, nil
}

// ownWrites returns an outcome for each of a partition's records that is the copy of one of this spill's.
func (f *forwarder) ownWrites(ctx context.Context, to *targetPartition, copies []spillway.Record) (outcomes []store.Outcome, err error) {
	type write struct {
		spillway.ID
		copy *spillway.Record
	}
	byPartition := map[spillway.Partition][]write{}
	for i := range copies {
		if id, err := spillway.ParseID(envelope.Header(copies[i].Headers, envelope.HeaderID)); err == nil {
			from := store.PartitionOf(id)
			byPartition[from] = append(byPartition[from], write{id, &copies[i]})
		}
	}
	for _, part := range f.parts {
		writes := byPartition[part.Partition]
		letters, err := f.spill.Redriven(ctx, part.ID, slices.Compact(slices.Sorted(slices.Values(lo.Map(writes, func(w write, _ int) int64 { return w.Offset })))))
		if err != nil {
			return nil, err
		}
		for _, w := range writes {
			letter := lo.FromPtr(letters[w.Offset])
			key := f.evaluator.idempotencyKey(&spillway.Record{Topic: w.Topic, Partition: w.Partition, Offset: w.Offset}, letter.Correction)
			// The commit past the copy of a record that was skipped and redriven may be the skip's.
			if letter.Class != store.Skipped && envelope.Header(w.copy.Headers, envelope.HeaderIdempotencyKey) == key {
				outcomes = append(outcomes, store.Outcome{Ref: store.Ref{Part: part.ID, Offset: w.Offset}, State: spillway.Forwarded, To: &to.Partition, At: w.copy.Offset})
			}
		}
	}
	return outcomes, nil
}
