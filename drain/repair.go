package drain

import (
	"context"
	"fmt"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// repairBytes and asideRecords bound a repair's transactions.
	repairBytes  = 4 << 20
	asideRecords = 8192
)

// Repair is what [VerifyOptions.Repair] has done. What it could not do is in the result's Unreadable and Faults.
type Repair struct {
	// Restored counts the records that were read from the broker, and stored again.
	Restored int64 `json:"restored"`
	// DeadLetters counts those that were set aside as dead letters of the class "unreadable".
	DeadLetters int64 `json:"dead_letters"`
	// Freed counts the records that were held by a dead letter that is unreadable, and are held no longer.
	Freed int64 `json:"freed"`
}

// repairEvent is the detail of the one event that a repair adds for a partition.
type repairEvent struct {
	ID       string `json:"id"`
	Restored int64  `json:"restored"`
	Letters  int64  `json:"letters"`
	Freed    int64  `json:"freed"`
}

// repairer reads the unreadable records of one partition again.
type repairer struct {
	*logRun
	setAside bool
	advance  func(records int64)
	// originals wait for the next transaction, and weigh so much. Those from the index open on share the damage last,
	// and wait for the rest of it.
	originals store.Originals
	weight    int64
	open      int
	last      *store.Damage
	// lost are the offsets, since the last transaction, that cannot be restored.
	lost     []int64
	unproven ranges.Set

	done  repairEvent
	event int64
}

// repair deals with all that an inspection has found unreadable. It asks afresh how the log stands, since that may have taken long.
func (m *repairer) repair(ctx context.Context, found *inspection) error {
	p := found.p
	m.done.ID = p.String()
	m.originals = store.Originals{Part: p.ID, SameLogBefore: found.lastMatched, SizesFit: found.bytes+found.originalBytes == p.Kept()}
	extents, err := m.extents(ctx)
	if err != nil {
		return err
	}
	extent, exists := extents[p.Partition]
	var kept spillway.Range
	if exists {
		if kept, _, err = m.sameLog(ctx, p, extent); err != nil {
			return err
		}
		verdicts, err := m.askEpochs(ctx, []*store.Partition{p}, []source.Partition{extent})
		if err != nil {
			return err
		}
		if v := verdicts[p.Partition]; p.TopicID != "" && p.TopicID == extent.TopicID && (v.intact || v.truncated && v.exact) {
			m.originals.SameLogBefore = kept.To
		}
	}
	for _, hole := range ranges.Of(found.holes...) {
		if err := m.readHole(ctx, extent, kept, hole); err != nil {
			return err
		}
	}
	if err := m.restore(ctx, len(m.originals.Records)); err != nil {
		return err
	}
	return m.setAsideLost(ctx)
}

// readHole goes through a hole in order, with the broker where that has kept it.
func (m *repairer) readHole(ctx context.Context, extent source.Partition, kept, hole spillway.Range) (err error) {
	for hole.Len() > 0 && err == nil {
		take := func(b source.Batch) error {
			hole.From = b.To
			return m.take(ctx, b)
		}
		switch step := hole.From + min(hole.Len(), asideRecords); {
		case hole.From >= kept.From && hole.From < kept.To:
			err = m.fetch(ctx, extent, spillway.Range{From: hole.From, To: min(hole.To, kept.To)}, take)
		case hole.From < kept.From:
			err = take(source.Batch{Range: spillway.Range{From: hole.From, To: min(kept.From, step)}, Lost: true})
		default:
			err = take(source.Batch{Range: spillway.Range{From: hole.From, To: step}, Lost: true})
		}
	}
	return err
}

func (m *repairer) take(ctx context.Context, b source.Batch) error {
	before, lost := len(m.originals.Records), len(m.lost)
	if err := m.scan(ctx, m.originals.Part, b, m.see); err != nil {
		return err
	}
	added := m.originals.Records[before:]
	fetch.Detach(added)
	m.advance(int64(len(added) + len(m.lost) - lost))
	if m.weight += fetch.Weigh(added); m.weight >= repairBytes {
		if err := m.restore(ctx, m.open); err != nil {
			return err
		}
	}
	if len(m.lost) < asideRecords {
		return nil
	}
	return m.setAsideLost(ctx)
}

func (m *repairer) see(s comparison) {
	switch {
	case !s.lacksContent():
	case s.original == nil:
		m.lost = append(m.lost, s.offset)
	default:
		d := s.unreadable
		if d == nil || d.Gone || m.last == nil || m.last.Range != d.Range {
			m.open = len(m.originals.Records)
		}
		m.last, m.originals.Records = d, append(m.originals.Records, *s.original)
	}
}

// restore stores the first n of the originals.
func (m *repairer) restore(ctx context.Context, n int) error {
	some, total := m.originals, m.done
	some.Records = some.Records[:n]
	restored, err := m.spill.Restore(ctx, some, func(tx *store.Tx, records int64) error {
		total.Restored = m.done.Restored + records
		return m.audit(tx, total)
	})
	if err != nil {
		return err
	}
	m.done, m.originals.Records, m.open = total, slices.Clone(m.originals.Records[n:]), 0
	m.weight, m.lost = fetch.Weigh(m.originals.Records), append(m.lost, restored.Refused...)
	m.unproven = m.unproven.Add(ranges.OfOffsets(restored.Refused)...)
	return nil
}

func (m *repairer) setAsideLost(ctx context.Context) error {
	lost := m.lost
	if m.lost = nil; !m.setAside {
		return nil
	}
	slices.Sort(lost)
	for some := range slices.Chunk(lost, asideRecords) {
		total := m.done
		if err := m.spill.Update(ctx, store.Lock{Parts: []int64{m.originals.Part}}, func(tx *store.Tx) error {
			letters, freed, changed, err := tx.SetAsideUnreadable(tx.Partitions[0], some)
			if err != nil || !changed { // A second try finds nothing to do if the first was committed.
				return err
			}
			total.Letters, total.Freed = m.done.Letters+letters, m.done.Freed+freed
			return m.audit(tx, total)
		}); err != nil {
			return err
		}
		m.done = total
	}
	return nil
}

// audit keeps the partition's event true wherever the repair stops. The event of a try that was rolled back does not exist.
func (m *repairer) audit(tx *store.Tx, total repairEvent) error {
	exists, err := tx.Audited(m.event, m.done)
	if err != nil {
		return err
	}
	if exists {
		return tx.Amend(m.event, total)
	}
	m.event, err = tx.Audit("repair", total)
	return err
}

// repairAndInspect returns the inspection of the partition as the repair leaves it.
func (c *inspection) repairAndInspect(ctx context.Context, r *logRun, setAside bool) (*inspection, error) {
	r.notify("Repairing %s, where %s cannot be read.", text.Safe(c.p.String()), text.Plural(c.unreadable.Records, "record"))
	// The progress goes back over the records that each further pass reads, so that it never stands still.
	counted := c.seen
	advance := func(n int64) {
		counted += n
		c.advance(n)
	}
	advance(-c.unreadable.Records)
	m := &repairer{logRun: r, setAside: setAside, advance: advance}
	if err := m.repair(ctx, c); err != nil {
		return nil, fmt.Errorf("repair %s: %w", text.Safe(c.p.String()), err)
	}
	snap, err := r.spill.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	p := byName(snap.Partitions)[c.p.Partition]
	if p == nil {
		return nil, r.purged()
	}
	extents, err := r.extents(ctx)
	if err != nil {
		return nil, err
	}
	advance(-counted)
	again := newInspection(p, c.advance)
	again.unproven, again.repaired = m.unproven, m.done
	return again, again.run(ctx, r, extents)
}
