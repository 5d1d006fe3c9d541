package storetest

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/staging"
)

// Packed returns the opener of the same store, whose new spills have packs: at an address, or in the database if that is empty.
func (o Opener) Packed(packTo string) Opener {
	return func(ctx context.Context) (*staging.Store, error) {
		s, err := o(ctx)
		if err != nil {
			return nil, err
		}
		packing, err := store.Of(s).Packing(ctx, true, packTo)
		return store.Wrap[staging.Store](packing), err
	}
}

// RunPacked is [Run] for stores whose opener is [Opener.Packed], and adds what only packs must do.
func RunPacked(t *testing.T, place func(testing.TB) Opener) {
	run(t, place, lo.Assign(recordTests, map[string]func(*testing.T, Opener){
		"PacksAreBounded":    packsAreBounded,
		"DamagedPacks":       damagedPacks,
		"RestoresPacks":      restoresPacks,
		"RestoresCopies":     restoresCopies,
		"RemembersItsLayout": remembersItsLayout,
		"PrunesObjects":      prunesObjects,
		"StagesAgain":        stagesAgain,
		"StagesAfterAPurge":  stagesAfterAPurge,
	}))
}

// Packs returns the rows of all the store's packs, without their bytes.
func Packs(t testing.TB, s *store.Store) (rows []database.PackRow) {
	t.Helper()
	var r database.PackRow
	query(t, s, "SELECT part, first_offset, end_offset, records, bytes, length, coalesce(object, ''), object_at FROM spillway_packs ORDER BY part, first_offset", nil,
		[]any{&r.Part, &r.From, &r.To, &r.Records, &r.Bytes, &r.Length, &r.Object, &r.At}, func() { rows = append(rows, r) })
	return rows
}

func packsAreBounded(t *testing.T, open Opener) {
	records := Orders(0, 1000, 3100)
	for i := range records[2050:] {
		records[2050+i].Value = bytes.Repeat([]byte("large"), 100_000)
	}
	sp := Pending(t, open.Open(t), "spill", records[:2055]...)
	spans := lo.Map(Packs(t, sp.Store()), func(r database.PackRow, _ int) spillway.Range { return r.Range })
	want(t, "packs", spans, []spillway.Range{span(1000, 1024), span(1024, 2048), span(2048, 3052), span(3052, 3054), span(3054, 3055)})
	want(t, "rows of records", count(t, sp.Store(), "spillway_staged"), 0)
	want(t, "rows that have their pack", count(t, sp.Store(), "spillway_packs WHERE data IS NOT NULL"), lo.Ternary[int64](sp.Layout.PackTo == "", 5, 0))
}

func damagedPacks(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", Orders(0, 0, 5*1024)...)
	p := Partitions(t, sp)[0]
	Exec(t, sp.Store(), "UPDATE spillway_packs SET checksum = 7 WHERE first_offset = 1024")
	Exec(t, sp.Store(), "UPDATE spillway_packs SET records = 1000 WHERE first_offset = 2048")
	Exec(t, sp.Store(), "UPDATE spillway_packs SET data = NULL, object = 'lost' WHERE first_offset = 3072")
	for offset, name := range map[int64]string{1024: "orders:0:1024-2047", 2500: "orders:0:2048-3071", 4095: "orders:0:3072-4095"} {
		_, _, err := sp.Records(t.Context(), p, []int64{0, offset}, 1<<20)
		wantError(t, err, nil, "pack "+name+" is damaged", "spillway verify --repair")
		_, err = sp.MayHaveKey(t.Context(), p, []int64{offset}, []byte("k"))
		_, named := errors.AsType[*store.Damage](err)
		require.True(t, named, "a search passes over damage: %v", err)
	}
	got, _, err := sp.Records(t.Context(), p, []int64{1023, 4096}, 1<<20)
	check(t, err)
	wantRecords(t, got, append(Orders(0, 1023, 1024), Orders(0, 4096, 4097)...))

	Exec(t, sp.Store(), "UPDATE spillway_packs SET length = length - 1 WHERE first_offset = 4096") // This process has read it whole.
	page, err := sp.Scan(t.Context(), p.ID, store.All)
	check(t, err)
	wantRecords(t, page.Rows, Orders(0, 0, 1024))
	want(t, "states", len(page.Cells), 5*1024)
	want(t, "unreadable packs", lo.Map(page.Unreadable, func(d store.Damage, _ int) int64 { return d.From }), []int64{1024, 2048, 3072, 4096})
}

func remembersItsLayout(t *testing.T, open Opener) {
	first := Pending(t, open.Open(t), "spill", Orders(0, 0, 3)...)
	elsewhere := open.Packed(t.TempDir()).Open(t)
	again := Pending(t, elsewhere, "spill", Orders(0, 3, 6)...)
	want(t, "the layout", again.Layout, first.Layout)
	wantError(t, again.CheckLayout(), spillway.ErrUsage, first.Layout.String(), "leave --pack-to out")
	check(t, first.CheckLayout())
	got, _ := readAll(t, first, Partitions(t, first)[0], 1<<20)
	wantRecords(t, got, Orders(0, 0, 6))
}

// prunesObjects has one object for two partitions, and one whose transaction never came.
func prunesObjects(t *testing.T, open Opener) {
	sp := Pending(t, open.Open(t), "spill", slices.Concat(Orders(0, 0, 10), Orders(1, 0, 10))...)
	other := Pending(t, open.Open(t), "other", Orders(0, 0, 10)...)
	parts, shared := Partitions(t, sp), Packs(t, sp.Store())[0].Object
	check(t, sp.Prepare(t.Context(), nil, []store.Batch{batch(parts[0], 2000, 2010)}))
	for i, p := range parts {
		update(t, sp, func(tx *store.Tx) error {
			_, err := tx.MoveRange(tx.Partition(p.ID), store.All, spillway.Delivered, spillway.Pending)
			return err
		})
		want(t, "pruned", Must(sp.Prune(t.Context(), 0)), 10)
		if sp.Layout.PackTo != "" {
			_, err := Must(sp.Store().OpenPlace(t.Context(), sp.Layout.PackTo)).Get(t.Context(), "spillway-"+sp.UUID+"/"+shared, 0, 1)
			want(t, "the object is gone", err != nil, i == 1)
		}
	}
	check(t, sp.Remove(t.Context(), func(*store.Snapshot) (any, error) { return map[string]string{"spill": "spill"}, nil }))
	Must(sp.Store().DeletePurged(t.Context(), func(int64, int64) {}))
	want(t, "a purge without its objects is unfinished", Must(sp.Store().PurgeUnfinished(t.Context())), sp.Layout.PackTo != "")
	want(t, "objects without a row", Must(sp.Store().ClearPurged(t.Context(), false)).Objects, lo.Ternary[int64](sp.Layout.PackTo == "", 0, 1))
	want(t, "unfinished", Must(sp.Store().PurgeUnfinished(t.Context())), false)
	got, _ := readAll(t, other, Partitions(t, other)[0], 1<<20)
	wantRecords(t, got, Orders(0, 0, 10))
}

// stagesAgain has a watch's transaction run again after its commit, and after another has deleted what it staged.
func stagesAgain(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	watch(t, sp)
	batches := []store.Batch{batch(p, 0, 10)}
	check(t, sp.Prepare(t.Context(), nil, batches))
	stage(t, sp, batches...)
	forget(t, sp, span(0, 10))
	stage(t, sp, batches...)
	sp.Unprepare(t.Context(), batches)
	wantContent(t, sp, Orders(0, 0, 10), []int64{0})
}

func stagesAfterAPurge(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	check(t, sp.Remove(t.Context(), func(*store.Snapshot) (any, error) { return map[string]string{"spill": "spill"}, nil }))
	Must(sp.Store().ClearPurged(t.Context(), false))
	batches := []store.Batch{batch(p, 0, 10)}
	if err := sp.Prepare(t.Context(), nil, batches); err != nil { // Only a place without folders takes the object.
		wantError(t, err, store.ErrNoSpill)
	}
	sp.Unprepare(t.Context(), batches)
	if sp.Layout.PackTo != "" {
		left, _, err := Must(sp.Store().OpenPlace(t.Context(), sp.Layout.PackTo)).Clear(t.Context(), "spillway-"+sp.UUID)
		check(t, err)
		want(t, "objects", left, 0)
	}
}

// watch makes the spill's first partition one whose records can be forgotten.
func watch(t *testing.T, sp *store.Spill) {
	t.Helper()
	update(t, sp, func(tx *store.Tx) error {
		tx.Partitions[0].Protection = &store.Protection{}
		return nil
	})
}

func forget(t *testing.T, sp *store.Spill, r spillway.Range) {
	t.Helper()
	update(t, sp, func(tx *store.Tx) error {
		_, _, err := tx.Forget(tx.Partitions[0], r, 10_000)
		return err
	})
}

// randomContent stages, forgets and reads overlapping ranges of a compacted log, and compares each way of reading with a map.
func randomContent(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	random, staged := rand.New(rand.NewPCG(3, 4)), map[int64]spillway.Record{}
	log := slices.DeleteFunc(Orders(0, 900, 2200), func(spillway.Record) bool { return random.IntN(3) == 0 })
	for i := range log {
		log[i].Key = []byte{byte(i % 7)}
	}
	watch(t, sp)
	for step := range 40 {
		from := 900 + random.Int64N(1200)
		r := span(from, from+1+random.Int64N(lo.Ternary[int64](step%3 == 2, 60, 300)))
		inside := lo.Filter(log, func(record spillway.Record, _ int) bool { return r.From <= record.Offset && record.Offset < r.To })
		if step%3 == 2 {
			forget(t, sp, r)
			staged = lo.OmitBy(staged, func(offset int64, _ spillway.Record) bool { return r.From <= offset && offset < r.To })
		} else {
			if step%4 == 0 { // Records that are picked leave room for others between them.
				r, inside = spillway.Range{}, slices.DeleteFunc(inside, func(spillway.Record) bool { return random.IntN(8) > 0 })
			}
			batches := []store.Batch{{Part: p.ID, Range: r, Records: inside}}
			check(t, sp.Prepare(t.Context(), nil, batches))
			stage(t, sp, batches...)
			for _, record := range inside {
				staged[record.Offset] = record
			}
		}
		all := lo.Filter(log, func(record spillway.Record, _ int) bool { return lo.HasKey(staged, record.Offset) })
		offsets := lo.Filter(lo.RangeFrom[int64](890, 1400), func(int64, int) bool { return random.IntN(1+step%5) == 0 })
		if readsBack(sp, step) {
			wantContent(t, sp, all, offsets)
		}
	}
}

func wantContent(t *testing.T, sp *store.Spill, all []spillway.Record, offsets []int64) {
	t.Helper()
	p := Partitions(t, sp)[0]
	want(t, "the ledger's bytes", p.Bytes, lo.SumBy(all, func(r spillway.Record) int64 { return int64(r.Size()) }))
	wantRecords(t, Must(sp.Scan(t.Context(), p.ID, store.All)).Rows, all)
	wanted := lo.Filter(all, func(r spillway.Record, _ int) bool { return slices.Contains(offsets, r.Offset) })
	got, covered, err := sp.Records(t.Context(), p, offsets, 1<<20)
	check(t, err)
	want(t, "offsets covered", covered, len(offsets))
	wantRecords(t, got, wanted)
	require.ElementsMatch(t, Must(sp.MayHaveKey(t.Context(), p, offsets, []byte{3})), lo.Filter(offsets, func(offset int64, _ int) bool {
		r, stored := lo.Find(wanted, func(r spillway.Record) bool { return r.Offset == offset })
		return stored && r.Key[0] == 3 || !stored && sp.Layout.Packed // There an offset without a record may have lost its pack.
	}))
	require.ElementsMatch(t, Must(sp.OffsetsOutside(t.Context(), p, offsets, 1_700_000_000_950, 1_700_000_002_100)),
		lo.FilterMap(wanted, func(r spillway.Record, _ int) (int64, bool) { return r.Offset, r.Offset < 950 || r.Offset > 2100 }))
}
