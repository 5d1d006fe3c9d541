package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

// Cause is the dead letters whose errors differ only in IDs, numbers, times and quoted values.
type Cause struct {
	// ID is made from Text alone, so it is the same in every spill and on every day.
	ID string `json:"id"`
	// Text is the error, with # for what differs. It is safe to print.
	Text  string `json:"cause"`
	Count int64  `json:"count"`
	// Holds counts the records that wait behind these letters.
	Holds int64 `json:"holds"`
	// First and Last are the earliest and the latest of their failures.
	First time.Time `json:"first_at"`
	Last  time.Time `json:"last_at"`
	// Example is the letter with the lowest ID.
	Example Letter `json:"example"`
	// Origin is the example's, as in a [Detail].
	Origin *Origin `json:"origin,omitempty"`
}

// SummaryOptions says which dead letters to group.
type SummaryOptions struct {
	// Limit is how many causes to name: 20 if it is 0, and 1,000 at most.
	Limit int
	Filter
}

// Validate returns the error that any use of the options would, whatever the store holds.
func (o SummaryOptions) Validate() error {
	if o.Limit < 0 || o.Limit > 1000 {
		return fmt.Errorf("a summary cannot name %s causes: give --limit a number from 1 to 1,000", text.Count(int64(o.Limit)))
	}
	return o.Filter.Validate()
}

// Summary is dead letters by cause.
type Summary struct {
	// Causes begins with the one that has most letters.
	Causes []Cause `json:"causes"`
	// MoreCauses counts those past the limit.
	MoreCauses int `json:"more_causes"`
	// Count and Holds are sums over all causes, also those past the limit.
	Count int64 `json:"count"`
	Holds int64 `json:"holds"`
	// Total counts all the spill's dead letters, whatever the filter.
	Total   int64   `json:"total"`
	Skipped Skipped `json:"skipped,omitzero"`
	// AsOf, in a [Selection], keeps a change to the letters that Count and Causes have counted.
	AsOf string `json:"as_of"`
}

func causeName(id int64) string { return fmt.Sprintf("%012x", id) }

// causeTotal is a cause in all partitions so far, and the partition of its example.
type causeTotal struct {
	store.CauseCount
	part *store.Partition
}

type causeTotals map[int64]*causeTotal

func (all causeTotals) add(p *store.Partition, more store.CauseCount) {
	t := all[more.Cause]
	if t == nil {
		all[more.Cause] = &causeTotal{more, p}
		return
	}
	t.Letters, t.Holds = t.Letters+more.Letters, t.Holds+more.Holds
	if more.First.Before(t.First) {
		t.First = more.First
	}
	if more.Last.After(t.Last) {
		t.Last = more.Last
	}
}

// Summary groups the letters that are neither redriven nor discarded by cause.
// Without a filter it reads only an index; with one, each letter that is picked.
func (d *Desk) Summary(ctx context.Context, opts SummaryOptions) (*Summary, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	snap, err := d.spill.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	sum, all := &Summary{Causes: []Cause{}, Total: snap.Count(spillway.Dead)}, causeTotals{}
	mark := store.MarkOf(snap.Partitions)
	if opts.Filter == (Filter{}) {
		err = d.countAll(ctx, snap.Partitions, all, mark)
	} else {
		err = d.scan(ctx, snap.Partitions, spillway.ID{}, opts.Filter, &sum.Skipped, func(p *store.Partition, letters []*store.Letter) (bool, error) {
			letters = covered(letters, mark)
			holds, err := d.spill.HeldCounts(ctx, p.ID, store.OffsetsOf(letters))
			for _, l := range letters {
				all.add(p, store.CauseCount{Cause: store.CauseID(l.Cause), Letters: 1, Holds: holds[l.Offset], Example: l.Offset, First: l.First, Last: l.Last})
			}
			return true, err
		})
	}
	if err != nil {
		return nil, err
	}
	sum.AsOf = d.spill.FormatMark(mark)
	for _, t := range slices.SortedFunc(maps.Values(all), func(a, b *causeTotal) int {
		return cmp.Or(cmp.Compare(b.Letters, a.Letters), cmp.Compare(a.Cause, b.Cause))
	}) {
		sum.Count, sum.Holds = sum.Count+t.Letters, sum.Holds+t.Holds
		if len(sum.Causes) == cmp.Or(opts.Limit, 20) {
			continue
		}
		example, err := d.example(ctx, t)
		if err != nil {
			return nil, err
		}
		if example == nil {
			continue
		}
		cause := Cause{example.CauseID, example.Cause, t.Letters, t.Holds, t.First, t.Last, *example, nil}
		if d.spill.Imported != "" {
			records, _, err := d.spill.Records(ctx, t.part, []int64{t.Example}, pageBytes)
			if _, damaged := errors.AsType[*store.Damage](err); err != nil && !damaged { // The counts stand without an origin.
				return nil, err
			}
			for _, r := range records {
				cause.Origin = d.originOf(ctx, snap.Settings, r)
			}
		}
		sum.Causes = append(sum.Causes, cause)
	}
	sum.MoreCauses = len(all) - len(sum.Causes)
	if opts.Filter == (Filter{}) {
		sum.Total = sum.Count // It is the later count, and the one that AsOf stands for.
	}
	return sum, nil
}

func (d *Desk) countAll(ctx context.Context, parts []*store.Partition, all causeTotals, mark store.Mark) error {
	for _, p := range parts {
		if p.Count(spillway.Dead) == 0 {
			continue
		}
		found, err := d.spill.CountByCause(ctx, p.ID, mark)
		if err != nil {
			return err
		}
		held, err := d.spill.HeldByCause(ctx, p.ID)
		if err != nil {
			return err
		}
		for _, t := range found {
			t.Holds = held[t.Cause]
			all.add(p, t)
		}
	}
	return nil
}

// example returns nil if the letter has died of something else since it was counted.
func (d *Desk) example(ctx context.Context, t *causeTotal) (*Letter, error) {
	letters, err := d.spill.Letters(ctx, store.LetterQuery{Part: t.part.ID, Range: spillway.Range{From: t.Example, To: t.Example + 1}, Limit: 1})
	if err != nil || len(letters) == 0 || store.CauseID(letters[0].Cause) != t.Cause {
		return nil, err
	}
	holds, err := d.spill.HeldCounts(ctx, t.part.ID, []int64{t.Example})
	return new(newLetter(t.part, letters[0], holds[t.Example])), err
}
