package peek

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const (
	// pageOffsets and pageBytes bound one query, so that none holds the store's attention for long.
	pageOffsets = 8192
	pageBytes   = 2 << 20
	// storeReaders is how many partitions are read at once, unless their records are larger than a page.
	storeReaders = 3
)

// spillPlace is the records of a spill.
type spillPlace struct {
	spill  *store.Spill
	query  *Query
	states []spillway.State
	snap   *store.Snapshot
	// parts are those of snap that the query picks.
	parts []*store.Partition
}

func openSpill(ctx context.Context, spill *store.Spill, q *Query) (place, error) {
	if slices.Contains(q.States, Waiting) {
		return nil, errkind.Usage("--state waiting is for the broker: give -b and -g. In the store, records wait as unclaimed, pending, held or forwarded")
	}
	sp := &spillPlace{spill: spill, query: q, states: lo.CoalesceSliceOrEmpty(lo.Uniq(q.States), spillway.States())}
	if err := sp.refresh(ctx); err != nil {
		return nil, err
	}
	return sp, q.checkNames("spill "+spill.Name, lo.Map(sp.snap.Partitions, func(p *store.Partition, _ int) spillway.Partition { return p.Partition }))
}

func (sp *spillPlace) refresh(ctx context.Context) (err error) {
	sp.snap, err = sp.spill.Snapshot(ctx)
	sp.parts = lo.Filter(sp.snap.Partitions, func(p *store.Partition, _ int) bool {
		return len(sp.query.IDs) > 0 || sp.query.picks(p.Partition)
	})
	return err
}

func (sp *spillPlace) pruned(p *store.Partition) int64 {
	return lo.SumBy(sp.states, func(state spillway.State) int64 { return p.Pruned.States[state] })
}

func (sp *spillPlace) extent() (string, *int64) {
	if len(sp.query.IDs) > 0 {
		return "store", nil
	}
	return "store", new(lo.SumBy(sp.parts, func(p *store.Partition) int64 { return p.Count(sp.states...) - sp.pruned(p) }))
}

func (sp *spillPlace) read(ctx context.Context, s *scan) error {
	readers := storeReaders
	if slices.ContainsFunc(sp.parts, func(p *store.Partition) bool { return p.Bytes/max(1, p.Staged) > pageBytes }) {
		readers = 1
	}
	_, err := concurrent.Map(ctx, readers, sp.parts, func(ctx context.Context, _ int, p *store.Partition) (struct{}, error) {
		if len(s.IDs) > 0 {
			return struct{}{}, sp.readAt(ctx, s, p, s.offsetsIn(p.Partition))
		}
		return struct{}{}, sp.readPartition(ctx, s, p)
	})
	return err
}

func (sp *spillPlace) readPartition(ctx context.Context, s *scan, p *store.Partition) error {
	for rest := store.All; p.Count(sp.states...) > 0; {
		page, err := sp.spill.Offsets(ctx, p.ID, rest, pageOffsets, sp.states...)
		if err != nil || len(page) == 0 {
			return err
		}
		rest.From = page[len(page)-1] + 1
		offsets := page[:int(math.Ceil(float64(len(page))*s.share))]
		if looked := len(offsets); s.Key != nil {
			if offsets, err = sp.spill.MayHaveKey(ctx, p, offsets, s.Key); err != nil {
				return err
			}
			s.update(func() { s.advance(int64(looked - len(offsets))) })
		}
		if err := sp.readAt(ctx, s, p, offsets); err != nil || len(page) < pageOffsets {
			return err
		}
	}
	return nil
}

// readAt gives the scan the records at the ascending offsets. Those that a list only counts stay in the database.
func (sp *spillPlace) readAt(ctx context.Context, s *scan, p *store.Partition, offsets []int64) error {
	if len(offsets) == 0 {
		return nil
	}
	states, err := sp.spill.States(ctx, store.Refs(p.ID, offsets))
	if err != nil {
		return err
	}
	// A running replay may have moved some on since their offsets were read.
	offsets = lo.Filter(offsets, func(_ int64, i int) bool { return slices.Contains(sp.states, states[i]) })
	states = slices.DeleteFunc(states, func(state spillway.State) bool { return !slices.Contains(sp.states, state) })
	for len(offsets) > 0 {
		if s.list != nil && s.where == nil && len(s.IDs) == 0 && !s.lists(idOf(p.Partition, offsets[0]), idOf(p.Partition, offsets[len(offsets)-1])) {
			s.takeStates(states)
			return nil
		}
		records, covered, err := sp.spill.Records(ctx, p, offsets, pageBytes)
		if err != nil {
			return err
		}
		b := batch{records: records, states: make([]spillway.State, 0, len(records))}
		for i, offset := range offsets[:covered] {
			if n := len(b.states); n < len(records) && records[n].Offset == offset {
				b.states = append(b.states, states[i])
			}
		}
		if b.corrected, err = sp.spill.Corrections(ctx, p.ID, offsets[:covered]); err != nil {
			return err
		}
		s.update(func() { s.Missing += int64(covered - len(records)) })
		if err := s.take(ctx, b); err != nil {
			return err
		}
		offsets, states = offsets[covered:], states[covered:]
	}
	return nil
}

// finish reads the partitions again, so as to count what was pruned meanwhile too.
func (sp *spillPlace) finish(ctx context.Context, s *scan) error {
	before := lo.SumBy(sp.parts, sp.pruned)
	if err := sp.refresh(ctx); err != nil || len(s.IDs) > 0 {
		return err
	}
	s.Pruned = lo.SumBy(sp.parts, sp.pruned)
	s.Missing = max(0, s.Missing-(s.Pruned-before))
	if len(s.States) == 0 {
		s.Expired = lo.SumBy(sp.parts, expired)
	}
	if s.Pruned > 0 {
		s.note("%s had been pruned from the store, and could not be read.", text.Plural(s.Pruned, "settled record"))
	}
	if s.Missing > 0 {
		s.note("The store has lost the rows of %s, which could not be read. Find the damage with: spillway verify", text.Plural(s.Missing, "record"))
	}
	if s.Expired > 0 {
		s.note("%s expired at the broker before they were staged, and could not be read.", text.Plural(s.Expired, "offset"))
	}
	return nil
}

// expired counts the offsets that were gone before a drain or a watch came to them. Both may have met the same ones.
func expired(p *store.Partition) int64 {
	watched := lo.FromPtr(p.Protection)
	return p.Lost.Len() + max(0, watched.Lost+watched.MaybeLost-p.Lost.Within(watched.LostIn).Len())
}

func (sp *spillPlace) partitionOf(id spillway.ID) *store.Partition {
	p, _ := lo.Find(sp.snap.Partitions, func(p *store.Partition) bool { return p.Partition == store.PartitionOf(id) })
	return p
}

func (sp *spillPlace) whyAbsent(id spillway.ID) string {
	switch p := sp.partitionOf(id); {
	case p == nil:
		names := lo.Map(sp.snap.Partitions, func(p *store.Partition, _ int) string { return p.String() })
		return fmt.Sprintf("Spill %s has no such partition. It has %s.", sp.spill.Name, text.List(lo.CoalesceSliceOrEmpty(names, []string{"none"}), 8))
	case p.Lost.Has(id.Offset):
		return "It expired at the broker before it was staged."
	case p.Pruned.Offsets.Has(id.Offset):
		return "The records around that offset were settled, and have been pruned from the store."
	case p.Read.Has(id.Offset):
		return "The store has no row for it, though the drain has read that offset. It held no record, as after compaction or a transaction, unless spillway verify finds damage."
	}
	return "It has not been staged: it lies outside what was drained."
}
