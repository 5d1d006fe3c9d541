package storetest

import (
	"errors"
	"slices"
	"testing"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
)

func restore(t testing.TB, sp *store.Spill, o store.Originals) store.Restored {
	t.Helper()
	o.Part = Partitions(t, sp)[0].ID
	return Must(sp.Restore(t.Context(), o, func(*store.Tx, int64) error { return nil }))
}

// restoresWhatIsGone has lost a whole block's content, and then has no proof but the caller's.
func restoresWhatIsGone(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	stage(t, sp, batch(p, 1000, 2100))
	before := Partitions(t, sp)[0]
	Exec(t, sp.Store(), "DELETE FROM spillway_packs WHERE first_offset = 1024")
	Exec(t, sp.Store(), "DELETE FROM spillway_staged WHERE record_offset BETWEEN 1024 AND 2047")
	if page := Must(sp.Scan(t.Context(), p.ID, store.All)); sp.Layout.Packed {
		want(t, "unreadable", lo.Map(page.Unreadable, func(d store.Damage, _ int) string { return d.Pack() }), []string{"orders:0:1024-2047"})
	}
	originals := Orders(0, 990, 2200) // Some were never staged, and some can be read and differ.
	originals[15].Value, originals[1070].Value = nil, nil

	failure := errors.New("killed")
	_, err := sp.Restore(t.Context(), store.Originals{Part: p.ID, Records: originals, SizesFit: true}, func(*store.Tx, int64) error { return failure })
	wantError(t, err, failure)
	want(t, "up to 2040", restore(t, sp, store.Originals{Records: originals, SameLogBefore: 2040}), store.Restored{Records: 1016, Refused: lo.RangeFrom[int64](2040, 8)})
	want(t, "the rest", restore(t, sp, store.Originals{Records: originals, SizesFit: true}), store.Restored{Records: 8})
	want(t, "again", restore(t, sp, store.Originals{Records: originals, SizesFit: true}), store.Restored{})
	wantContent(t, sp, Orders(0, 1000, 2100), []int64{0})
	want(t, "the partition", Partitions(t, sp)[0], before)
}

func restoresHeaders(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", Orders(0, 0, 5)...)
	Exec(t, sp.Store(), "UPDATE spillway_staged SET headers = '[' WHERE record_offset IN (1, 3)")
	originals := Orders(0, 0, 5)
	originals[3].Value = []byte("of another log")
	want(t, "restored", restore(t, sp, store.Originals{Records: originals, SizesFit: true}), store.Restored{Records: 1, Refused: []int64{3}})
	setAside(t, sp, 3)
	got, _ := readAll(t, sp, Partitions(t, sp)[0], 1<<20)
	wantRecords(t, got, slices.Delete(Orders(0, 0, 5), 3, 4))
}

func setAside(t *testing.T, sp *store.Spill, offsets ...int64) {
	t.Helper()
	update(t, sp, func(tx *store.Tx) error {
		_, _, _, err := tx.SetAsideUnreadable(tx.Partitions[0], offsets)
		return err
	})
}

func restoresPacks(t *testing.T, open Opener) {
	all := Orders(0, 0, 3072)
	sp := Pending(t, open.Open(t), "spill", all...)
	Exec(t, sp.Store(), "UPDATE spillway_packs SET length = length - 1 WHERE first_offset = 1024")
	Exec(t, sp.Store(), "UPDATE spillway_packs SET data = NULL, object = 'lost' WHERE first_offset = 0")
	Exec(t, sp.Store(), "UPDATE spillway_packs SET records = 7, bytes = 7 WHERE first_offset = 2048")
	for name, change := range map[string]func(*spillway.Record){
		"longer":    func(r *spillway.Record) { r.Value = append(r.Value, ' ') },
		"later":     func(r *spillway.Record) { r.Timestamp = r.Timestamp.AddDate(0, 0, 1) },
		"only byte": func(r *spillway.Record) { r.Value[len(r.Value)-1] = ']' },
	} {
		others := Orders(0, 0, 1024)
		change(&others[1023])
		want(t, name, restore(t, sp, store.Originals{Records: others, SizesFit: true}), store.Restored{Refused: lo.RangeFrom[int64](0, 1024)})
	}

	// Of the second pack, retention has taken the start, and compaction one more.
	kept := slices.Concat(all[:1024], all[1100:1500], all[1501:])
	want(t, "restored", restore(t, sp, store.Originals{Records: kept}), store.Restored{Records: int64(len(kept))})
	p := Partitions(t, sp)[0]
	page := Must(sp.Scan(t.Context(), p.ID, store.All))
	wantRecords(t, page.Rows, kept)
	want(t, "unreadable", lo.Map(page.Unreadable, func(d store.Damage, _ int) spillway.Range { return d.Range }), []spillway.Range{span(1024, 1100), span(1500, 1501)})
	want(t, "the bytes of all rows", lo.SumBy(Packs(t, sp.Store()), func(r database.PackRow) int64 { return r.Bytes }), p.Bytes)

	setAside(t, sp, lo.RangeFrom[int64](1024, 76)...)
	p = Partitions(t, sp)[0]
	want(t, "dead letters", p.Count(spillway.Dead), 76)
	got, _, err := sp.Records(t.Context(), p, []int64{1023, 1024, 1100}, 1<<20)
	check(t, err)
	wantRecords(t, got, []spillway.Record{all[1023], all[1100]})
	_, _, err = sp.Records(t.Context(), p, []int64{1024, 1500}, 1<<20)
	wantError(t, err, nil, "pack orders:0:1500-1500 is damaged")

	// What is left of the pack is read again once it is whole. In the database, only its first piece keeps the bytes.
	Exec(t, sp.Store(), "UPDATE spillway_packs SET length = length + 1 WHERE first_offset IN (1024, 1500)")
	got, _, err = sp.Records(t.Context(), p, []int64{1024}, 1<<20)
	check(t, err)
	wantRecords(t, got, all[1024:1025])
}

// restoresCopies deletes from within a watch's pack, before and after a part of it is restored.
func restoresCopies(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	watch(t, sp)
	stage(t, sp, batch(p, 0, 200))
	forget(t, sp, span(0, 5))
	Exec(t, sp.Store(), "UPDATE spillway_packs SET checksum = 7")
	want(t, "restored", restore(t, sp, store.Originals{Records: Orders(0, 50, 200)}), store.Restored{Records: 150})
	forget(t, sp, span(5, 20))
	forget(t, sp, span(20, 60))
	wantContent(t, sp, Orders(0, 60, 200), []int64{0})
}
