package storetest

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/staging"
)

func awkward() []spillway.Record {
	every := lo.RangeFrom(byte(0), 256)
	now := time.UnixMilli(1_700_000_000_123)
	records := []spillway.Record{
		{Timestamp: time.UnixMilli(-1)},
		{Timestamp: time.UnixMilli(0), Key: []byte{}, Value: []byte{}},
		{Timestamp: time.UnixMilli(math.MaxInt64), Key: []byte{}},
		{Timestamp: time.UnixMilli(math.MinInt64), Value: []byte{}},
		{Timestamp: now, Key: []byte{0}, Value: []byte("\x00\xff\xfe\x00")},
		{Timestamp: now, Key: []byte("007"), Value: []byte("1e3"), NativeID: "1700000000123-0"},
		{Timestamp: now, Key: []byte(`'); DROP TABLE spillway_staged; -- ? $1 {now} \x00`), Value: every, NativeID: "007"},
		{Timestamp: now, Headers: []spillway.Header{
			{Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "", Value: []byte("no name")},
			{Key: "twice", Value: []byte("1")}, {Key: "twice", Value: []byte("2")},
			{Key: "nul\x00", Value: []byte("\x00")}, {Key: string(every), Value: every},
		}},
		{Timestamp: now, Key: []byte("large"), Value: bytes.Repeat(every, 10<<20/len(every))},
		{Timestamp: now, Key: []byte("after"), NativeID: "é\u2028😀"},
	}
	// Twice, since an adapter may write the last few rows in another way than the rest.
	records = append(records, records[:8]...)
	for i := range records {
		records[i].Topic, records[i].Partition, records[i].Offset = "orders", math.MaxInt32, int64(i)
	}
	records[len(records)-1].Offset = math.MaxInt64 - 1
	return records
}

// readAll reads a partition's pending records as a replay does.
func readAll(t testing.TB, sp *store.Spill, p *store.Partition, maxBytes int) (all []spillway.Record, pages int) {
	t.Helper()
	offsets, err := sp.Offsets(t.Context(), p.ID, store.All, 1<<20, spillway.Pending)
	check(t, err)
	for ; len(offsets) > 0; pages++ {
		records, covered, err := sp.Records(t.Context(), p, offsets, maxBytes)
		check(t, err)
		require.NotZero(t, covered, "reading from offset %d got no further", offsets[0])
		all, offsets = append(all, records...), offsets[covered:]
	}
	return all, pages
}

func wantRecords(t testing.TB, got, expected []spillway.Record) {
	t.Helper()
	want(t, "records", len(got), len(expected))
	for i := range got {
		if !got[i].Equal(&expected[i]) {
			t.Fatalf("record %s changed:\n got %.200q\nwant %.200q", expected[i].ID(), []any{got[i]}, []any{expected[i]})
		}
	}
}

func exactBytes(t *testing.T, open Opener) {
	Pending(t, open.Open(t), "spill", awkward()...)
	sp, err := store.Of(open.Open(t)).Spill(t.Context(), "")
	check(t, err)
	got, _ := readAll(t, sp, Partitions(t, sp)[0], 1<<20)
	wantRecords(t, got, awkward())

	if sp.Layout.Packed {
		want(t, "rows in the view", count(t, sp.Store(), "spillway_records"), 0)
		return
	}
	// Every column of the view must be readable, whatever a record holds.
	var key, value database.Blob
	var other any
	rows := 0
	query(t, sp.Store(), `SELECT r.key, r.value, r.timestamp, headers, native_id, state FROM spillway_records r ORDER BY r.offset`, nil,
		[]any{&key, &value, &other, &other, &other, &other}, func() {
			r := got[rows]
			r.Key, r.Value = key, value
			assert.True(t, r.Equal(&got[rows]), "the view changes record %s", r.ID())
			rows++
		})
	want(t, "rows in the view", rows, len(got))
}

func readsInPages(t *testing.T, open Opener) {
	records := Orders(0, 1000, 3000)
	sp := Pending(t, open.Open(t), "spill", records...)
	p := Partitions(t, sp)[0]
	got, pages := readAll(t, sp, p, 1500)
	wantRecords(t, got, records)
	if pages < 20 || pages > 25 {
		t.Fatalf("30,000 bytes came in %d pages of 1,500", pages)
	}

	for _, offsets := range [][]int64{{1000, 1002, 1003}, {5, 1023, 1024, 2999, 9000}} {
		got, covered, err := sp.Records(t.Context(), p, offsets, 1<<20)
		check(t, err)
		want(t, "offsets covered", covered, len(offsets))
		wantRecords(t, got, slices.DeleteFunc(slices.Clone(records), func(r spillway.Record) bool { return !slices.Contains(offsets, r.Offset) }))
	}
	offsets, err := sp.Offsets(t.Context(), p.ID, span(2046, 2999), 3, spillway.Pending)
	check(t, err)
	want(t, "the first three offsets", offsets, []int64{2046, 2047, 2048})
}

func stagingTwice(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	want(t, "new records", stage(t, sp, batch(p, 10, 1500)), 1490)
	update(t, sp, func(tx *store.Tx) error {
		_, err := tx.MoveRange(tx.Partition(p.ID), span(0, 100), spillway.Delivered, spillway.Unclaimed)
		return err
	})
	want(t, "the same again", stage(t, sp, batch(p, 10, 1500)), 0)
	want(t, "an overlap at both ends", stage(t, sp, batch(p, 0, 1600)), 110)
	want(t, "an overlap within a transaction", stage(t, sp, batch(p, 1600, 1610), batch(p, 1605, 1620)), 20)
	picked := store.Batch{Part: p.ID, Records: Orders(0, 1700, 1701)}
	want(t, "a record without a range", stage(t, sp, picked, picked), 1)
	want(t, "the checkpoint", Partitions(t, sp)[0].Read, ranges.Of(span(0, 1620)))
	want(t, "a range around that record", stage(t, sp, batch(p, 1699, 1702)), 2)
	WantLedger(t, sp, Counts{spillway.Delivered: 90, spillway.Unclaimed: 1533})

	other := Pending(t, open.Open(t), "other", Orders(0, 0, 20)...)
	WantLedger(t, other, Counts{spillway.Pending: 20})
}

func stagingIsAtomic(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	watcher, err := store.Of(open.Open(t)).Spill(t.Context(), sp.Name)
	check(t, err)
	wantNothing := func() {
		t.Helper()
		want(t, "rows", stored(t, watcher.Store()), 0)
		want(t, "the checkpoint", Partitions(t, watcher)[0].Read, nil)
		WantLedger(t, watcher, Counts{})
	}
	failure := errors.New("failed before the commit")
	wantError(t, sp.Update(t.Context(), store.Lock{Parts: []int64{p.ID}}, func(tx *store.Tx) error {
		_, err := tx.Stage([]store.Batch{batch(p, 0, 2000)}, spillway.Unclaimed)
		check(t, err)
		_, err = tx.Audit("stage", nil)
		check(t, err)
		wantNothing()
		return failure
	}), failure)
	wantNothing()
	want(t, "events", count(t, sp.Store(), "spillway_events"), 0)

	want(t, "new records", stage(t, sp, batch(p, 0, 2000)), 2000)
	want(t, "the checkpoint", Partitions(t, watcher)[0].Read, ranges.Of(span(0, 2000)))
	WantLedger(t, watcher, Counts{spillway.Unclaimed: 2000})
}

func lostRanges(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	compacted := store.Batch{Part: p.ID, Range: span(20, 40), Records: Orders(0, 25, 27)}
	lost := store.Batch{Part: p.ID, Range: span(10, 500), Lost: true}
	stage(t, sp, compacted, lost)
	stage(t, sp, lost, batch(p, 500, 503))
	ledger, err := store.Wrap[staging.Store](sp.Store()).Ledger(t.Context(), "")
	check(t, err)
	want(t, "lost", ledger.Lost, []staging.Lost{{Partition: p.Partition, Range: span(10, 20)}, {Partition: p.Partition, Range: span(40, 500)}})
	want(t, "the checkpoint", Partitions(t, sp)[0].Read, ranges.Of(span(10, 503)))
	WantLedger(t, sp, Counts{spillway.Unclaimed: 5})
}

func movesOverManyBlocks(t *testing.T, open Opener) {
	const blocks, apart = 700, 5000
	var records []spillway.Record
	for i := range int64(blocks) {
		records = append(records, Orders(0, i*apart, i*apart+1)...)
	}
	sp := Pending(t, open.Open(t), "spill", records...)
	p := Partitions(t, sp)[0]
	got, _ := readAll(t, sp, p, 1<<20)
	wantRecords(t, got, records)
	update(t, sp, func(tx *store.Tx) error {
		moved, err := tx.MoveRange(tx.Partition(p.ID), span(1, (blocks-1)*apart), spillway.Released, spillway.Pending)
		want(t, "moved", moved, blocks-2)
		return err
	})
	offsets, err := sp.Offsets(t.Context(), p.ID, store.All, 10, spillway.Pending)
	check(t, err)
	want(t, "still pending", offsets, []int64{0, (blocks - 1) * apart})
	WantLedger(t, sp, Counts{spillway.Pending: 2, spillway.Released: blocks - 2})
}

func forgetsCopies(t *testing.T, open Opener) {
	sp, p := empty(t, open)
	update(t, sp, func(tx *store.Tx) error {
		tx.Partition(p.ID).Protection = &store.Protection{Copies: ranges.Of(span(1000, 1100))}
		return nil
	})
	stage(t, sp, batch(p, 1000, 1100))
	update(t, sp, func(tx *store.Tx) error {
		_, _, err := tx.Forget(tx.Partition(p.ID), span(1000, 1090), 60)
		return err
	})
	WantLedger(t, sp, Counts{spillway.Unclaimed: 40})
	left := Partitions(t, sp)[0]
	want(t, "the checkpoint", left.Read, ranges.Of(span(1060, 1100)))
	want(t, "rows", stored(t, sp.Store()), 40)
	want(t, "blocks", count(t, sp.Store(), "spillway_blocks"), 1)
	bytes, err := sp.ProtectedBytes(t.Context())
	check(t, err)
	records := Orders(0, 1060, 1100)
	want(t, "the protected bytes", bytes, lo.SumBy(records, func(r spillway.Record) int64 { return int64(r.Size()) }))
	protecting, err := sp.Store().Protecting(t.Context())
	check(t, err)
	want(t, "protected spills", len(protecting), 1)
}
