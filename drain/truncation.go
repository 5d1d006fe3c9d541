package drain

import (
	"cmp"
	"context"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// epochVerdict is what the leader epochs say of a partition's staged records. The zero value says nothing.
type epochVerdict struct {
	// intact means that the broker's log is still the one that they were read from.
	intact bool
	// truncated means that it is another from end on. Unless exact, it may be so from an earlier offset.
	truncated, exact bool
	end              int64
}

// askEpochs asks the broker where the epoch of each partition's last read offset ends.
func (r *logRun) askEpochs(ctx context.Context, stored []*store.Partition, now []source.Partition) (map[spillway.Partition]epochVerdict, error) {
	rows, epochs := byName(stored), map[spillway.Partition]int32{}
	for _, p := range now {
		if row := rows[p.Partition]; row != nil && row.LastEpoch != nil {
			epochs[p.Partition] = row.LastEpoch.Number
		}
	}
	ends, err := r.epochEnds(ctx, epochs)
	verdicts := map[spillway.Partition]epochVerdict{}
	for p, got := range ends {
		last := rows[p].LastEpoch
		same := got.Epoch == last.Number
		verdicts[p] = epochVerdict{
			intact: same && got.End >= last.End && last.End >= rows[p].Tail, truncated: got.End < last.End, exact: same, end: got.End,
		}
	}
	return verdicts, err
}

func (r *logRun) epochEnds(ctx context.Context, epochs map[spillway.Partition]int32) (map[spillway.Partition]source.EpochEnd, error) {
	log, ok := r.log.(source.EpochLog)
	if !ok || len(epochs) == 0 {
		return nil, nil
	}
	return withRetry(ctx, r.run, func() (map[spillway.Partition]source.EpochEnd, error) { return log.EpochEnds(ctx, epochs) })
}

func otherTopic(row *store.Partition, p source.Partition) bool {
	return row.TopicID != "" && p.TopicID != "" && row.TopicID != p.TopicID
}

// findTruncation returns the offset from which the broker's log is not the one that was staged, or nil.
// It is 0 for another topic of the same name. A row that is damaged in the store is no truncation.
func (r *logRun) findTruncation(ctx context.Context, row *store.Partition, p source.Partition) (*int64, error) {
	if otherTopic(row, p) {
		return new(int64(0)), nil
	}
	verdicts, err := r.askEpochs(ctx, []*store.Partition{row}, []source.Partition{p})
	if err != nil {
		return nil, err
	}
	verdict := verdicts[p.Partition]
	var known *int64
	switch {
	case verdict.truncated && verdict.exact:
		return &verdict.end, nil
	case verdict.truncated:
		known = &verdict.end
	case p.Written < row.Read.End():
		known = &p.Written
	case verdict.intact:
		return nil, nil
	}
	end := min(row.Read.End(), p.End, *cmp.Or(known, &p.End))
	tail, err := r.compareTail(ctx, row, p, end)
	switch {
	case err != nil:
		return nil, err
	case tail.first == nil:
		return known, nil
	case known == nil:
		if other, err := r.otherRecords(ctx, p, tail); err != nil || !other {
			return nil, err
		}
	}
	if tail.matched != nil {
		return new(*tail.matched + 1), nil
	}
	return tail.first, nil
}

// tailDifference describes the broker's records after the last one that is also the store's.
type tailDifference struct {
	// matched is that last one, and first the next, which differs. Either may be nil.
	matched, first *int64
	// sameTime and otherContent say whether any has its row's timestamp, and whether any has other bytes.
	sameTime, otherContent bool
}

// compareTail compares back from end, in growing steps, until it finds a record that is the same in both.
func (r *logRun) compareTail(ctx context.Context, row *store.Partition, p source.Partition, end int64) (tail tailDifference, err error) {
	shared := row.Read.Without(row.Lost).Without(row.Pruned.Offsets).Within(spillway.Range{From: p.Start, To: end})
	for width := int64(2); len(shared) > 0 && tail.matched == nil; width = min(16*width, 1<<40) {
		from := shared.End() - width
		var step tailDifference
		for _, want := range shared.Within(spillway.Range{From: from, To: end}) {
			if err := r.compare(ctx, p, row.ID, want, step.see); err != nil {
				return tail, err
			}
		}
		tail = tailDifference{step.matched, cmp.Or(step.first, tail.first), step.sameTime || tail.sameTime, step.otherContent || tail.otherContent}
		shared = shared.Within(spillway.Range{To: from})
	}
	return tail, nil
}

func (d *tailDifference) see(s comparison) {
	switch {
	case s.original == nil || s.row == nil: // Compaction, or damage to the store, shows nothing of the log.
	case s.original.Equal(s.row):
		*d = tailDifference{matched: &s.offset}
	default:
		retimed := *s.row
		retimed.Timestamp = s.original.Timestamp
		d.first = cmp.Or(d.first, &s.offset)
		d.sameTime = d.sameTime || s.original.Timestamp.Equal(s.row.Timestamp)
		d.otherContent = d.otherContent || !s.original.Equal(&retimed)
	}
}

// otherRecords tells a log that has grown again from damaged rows, where no epoch was staged. A new leader's
// records begin a new epoch. They also differ in both time and content, and damage seldom changes both.
func (r *logRun) otherRecords(ctx context.Context, p source.Partition, tail tailDifference) (bool, error) {
	if !tail.sameTime && tail.otherContent {
		return true, nil
	}
	if tail.matched == nil {
		return false, nil
	}
	before, err := r.epochAt(ctx, p, *tail.matched)
	if err != nil || before == nil {
		return false, err
	}
	after, err := r.epochAt(ctx, p, *tail.first)
	return after != nil && *after > *before, err
}

func (r *logRun) epochAt(ctx context.Context, p source.Partition, offset int64) (*int32, error) {
	log, ok := r.log.(source.EpochLog)
	if !ok {
		return nil, nil
	}
	return withRetry(ctx, r.run, func() (*int32, error) { return log.EpochAt(ctx, p, offset) })
}
