package store

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/pack"
)

// nameGaps takes the offsets that have a state, and are in no pack, for a pack whose row is gone.
func (l packs) nameGaps(p *Partition, page *Page) {
	var gone []Damage
	records, damaged, joins := page.Rows, page.Unreadable, false
	for _, cell := range page.Cells {
		for len(records) > 0 && records[0].Offset < cell.Offset {
			records = records[1:]
		}
		for len(damaged) > 0 && damaged[0].To <= cell.Offset {
			damaged = damaged[1:]
		}
		switch {
		case len(records) > 0 && records[0].Offset == cell.Offset, len(damaged) > 0 && damaged[0].From <= cell.Offset:
			joins = false
		case joins && gone[len(gone)-1].From/blockSize == cell.Offset/blockSize:
			gone[len(gone)-1].To = cell.Offset + 1
		default:
			gone, joins = append(gone, Damage{
				Partition: p.Partition, Range: spillway.Range{From: cell.Offset, To: cell.Offset + 1}, Why: "its row is gone from spillway_packs",
				Gone: true, spill: l.Name, earliest: math.MinInt64, latest: math.MaxInt64,
			}), true
		}
	}
	page.Unreadable = append(page.Unreadable, gone...)
	slices.SortFunc(page.Unreadable, func(a, b Damage) int { return cmp.Compare(a.From, b.From) })
}

// Identity is equal for the pieces of one pack. A page's end can cut one that is Gone, and a repair leaves the pieces that the broker lacks.
func (d *Damage) Identity() [2]int64 { return [2]int64{d.From / blockSize, d.checksum} }

// MayHold reports whether a record's time is among those of the pack's records.
func (d *Damage) MayHold(r *spillway.Record) bool {
	return d.earliest <= r.Timestamp.UnixMilli() && r.Timestamp.UnixMilli() <= d.latest
}

// patch puts originals in the place of a damaged row, or of none, within one block.
type patch struct {
	spillway.Range
	// old has the damaged row, if there is one.
	old []database.PackRow
	// cells are the offsets within the range that have a state.
	cells   []int64
	records []spillway.Record
	// batches are the records in runs that no other record comes between.
	batches []Batch
}

// restore deletes no object, which may hold another pack's bytes, or be mended by hand. That is left to pruning and purge.
func (l packs) restore(ctx context.Context, o Originals) (restoration, error) {
	var p *Partition
	offsets, blocks := offsetsOfRecords(o.Records), map[blockKey]*block{}
	if err := l.db.Read(ctx, func(c *database.Conn) (err error) {
		clear(blocks)
		if p, err = l.readPartition(c, o.Part); err != nil {
			return err
		}
		return load(c, blocks, Refs(o.Part, offsets))
	}); err != nil {
		return nil, err
	}
	patches, refused, err := l.plan(ctx, p, o, blocks)
	if err != nil {
		return nil, err
	}
	batches := lo.FlatMap(patches, func(m *patch, _ int) []Batch { return m.batches })
	if err := l.prepare(ctx, 0, batches); err != nil {
		return nil, err
	}
	for _, m := range patches {
		m.batches, batches = batches[:len(m.batches)], batches[len(m.batches):]
	}
	return func(tx *Tx) (stored []int64, _ []int64, err error) {
		if err := load(tx.Conn, tx.blocks, Refs(p.ID, offsets)); err != nil {
			return nil, nil, err
		}
		var fresh []Batch
		for _, m := range patches {
			if cleared, err := m.clear(tx, p.ID); err != nil {
				return nil, nil, err
			} else if cleared {
				fresh, stored = append(fresh, m.batches...), append(stored, offsetsOfRecords(m.records)...)
			}
		}
		if len(fresh) == 0 {
			return nil, refused, nil
		}
		return stored, refused, l.insert(tx, fresh, lo.Map(fresh, func(b Batch, _ int) []spillway.Record { return b.Records }))
	}, nil
}

// plan reads the packs once more, and returns in order the patches for those that are damaged or gone.
func (l packs) plan(ctx context.Context, p *Partition, o Originals, blocks map[blockKey]*block) (patches []*patch, refused []int64, err error) {
	records := lo.Filter(o.Records, func(r spillway.Record, _ int) bool {
		return blocks[keyOf(p.ID, r.Offset)].cells[r.Offset%blockSize] != 0
	})
	offsets, next := offsetsOfRecords(records), 0
	withoutRow := func(end int) {
		sure := next
		for sure < end && o.vouched(offsets[sure]) {
			sure++
		}
		for _, b := range runs(p, blocks, records[next:sure]) {
			patches = append(patches, &patch{Range: b.Range, cells: offsetsOfRecords(b.Records), records: b.Records, batches: []Batch{b}})
		}
		refused, next = append(refused, offsets[sure:end]...), end
	}
	for next < len(offsets) {
		found, covered, err := l.listFor(ctx, p, offsets[next:], false)
		if err != nil {
			return nil, nil, err
		}
		end := next + covered
		for loaded, err := range l.load(ctx, p, found, nil) {
			if err != nil {
				return nil, nil, err
			}
			from, to := within(offsets, loaded.Range)
			withoutRow(max(next, from))
			if loaded.damage != nil && next < to {
				m := &patch{Range: loaded.Range, old: found[:1], cells: cellsIn(blocks, p.ID, loaded.Range), records: records[next:to]}
				if m.fits(p, m.To <= o.SameLogBefore) {
					m.batches, patches = runs(p, blocks, m.records), append(patches, m)
				} else {
					refused = append(refused, offsets[next:to]...)
				}
			}
			found, next = found[1:], max(next, to)
		}
		withoutRow(max(next, end))
	}
	return patches, refused, nil
}

// cellsIn returns the offsets that have a state in a range within one block.
func cellsIn(blocks map[blockKey]*block, part int64, r spillway.Range) (offsets []int64) {
	blocks[keyOf(part, r.From)].each(r, stateSetOf(states[1:]), func(offset int64) bool {
		offsets = append(offsets, offset)
		return true
	})
	return offsets
}

// runs cuts records wherever a block ends, or another record is or may yet be staged between them.
func runs(p *Partition, blocks map[blockKey]*block, records []spillway.Record) (batches []Batch) {
	for len(records) > 0 {
		n := 1
		for ; n < len(records) && records[n].Offset/blockSize == records[0].Offset/blockSize; n++ {
			gap := spillway.Range{From: records[n-1].Offset + 1, To: records[n].Offset}
			if gap.Len() > 0 && (p.Read.Reach(gap.From) < gap.To || len(cellsIn(blocks, p.ID, gap)) > 0) {
				break
			}
		}
		batches = append(batches, Batch{Part: p.ID, Range: spillway.Range{From: records[0].Offset, To: records[n-1].Offset + 1}, Records: records[:n]})
		records = records[n:]
	}
	return batches
}

// fits reports whether the records agree with what the damaged row remembers. Its checksum proves that they do. Another
// checksum proves nothing, since a pack may hold more than its row stands for, and compression differs between processors.
func (m *patch) fits(p *Partition, sameLog bool) bool {
	old, now := m.old[0], describe(database.PackRow{}, p, m.records)
	agrees := old.Records == int64(len(m.cells)) && old.Earliest <= now.Earliest && now.Latest <= old.Latest
	if len(m.records) < len(m.cells) {
		return agrees && now.Bytes <= old.Bytes
	}
	// The row of a watch's copies keeps its times when some of them are deleted.
	agrees = agrees && now.Bytes == old.Bytes && (p.Protection != nil || now.Earliest == old.Earliest && now.Latest == old.Latest)
	if agrees && sameLog {
		return true
	}
	data, checksum := pack.Encode(m.records)
	// A pack of just the same length was made from as many records in the same way, so its checksum does count.
	return checksum == old.Checksum || agrees && int64(len(data)) != old.Length
}

// clear makes room for the patch, unless the store has changed there since it was planned.
func (m *patch) clear(tx *Tx, part int64) (cleared bool, err error) {
	now, err := listPacks(tx.Conn, part, m.Range, "")
	same := func(a, b database.PackRow) bool {
		return a.Range == b.Range && a.Records == b.Records && a.Checksum == b.Checksum && a.Object == b.Object && a.At == b.At
	}
	if err != nil || !slices.EqualFunc(now, m.old, same) || !slices.Equal(cellsIn(tx.blocks, part, m.Range), m.cells) {
		return false, err
	}
	if len(now) == 0 {
		return true, nil
	}
	old, partial := now[0], len(m.records) < len(m.cells)
	if err := readSizesAndData(tx.Conn, &old); err != nil {
		return false, err
	}
	// Another repair leaves a row in the database just as it was, but for its bytes.
	if again := (storedPack{PackRow: old}); old.Object == "" && again.decode() && again.holdsItsRecords() {
		return false, nil
	}
	if _, err := tx.Conn.Exec("DELETE FROM spillway_packs WHERE part = ? AND first_offset = ?", part, old.From); err != nil || !partial {
		return err == nil, err
	}
	return true, tx.Conn.CopyPacks(m.remains(old))
}

// remains returns the rows that go on leading to the damaged pack, for the records that have no original.
// Where their sizes are not known, they share the bytes that are left, so that the ledger still adds up.
func (m *patch) remains(old database.PackRow) (rows []database.PackRow) {
	records, bytes, left, joins := m.records, old.Bytes, int64(len(m.cells)-len(m.records)), false
	for _, offset := range m.cells {
		if len(records) > 0 && records[0].Offset == offset {
			records, bytes, joins = records[1:], bytes-int64(records[0].Size()), false
			continue
		}
		if !joins {
			rows, joins = append(rows, old), true
			rows[len(rows)-1].From, rows[len(rows)-1].Records = offset, 0
		}
		last := &rows[len(rows)-1]
		last.To, last.Records = offset+1, last.Records+1
	}
	sized := hasSizes(old)
	for i := range rows {
		row := &rows[i]
		if sized {
			*row = narrow(old, row.Range)
		} else {
			row.Sizes, row.Bytes = nil, bytes*row.Records/left
			bytes, left = bytes-row.Bytes, left-row.Records
		}
		if i > 0 { // One copy of the damaged bytes is enough.
			row.Data = nil
		}
	}
	return rows
}
