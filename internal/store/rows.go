package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/record/jsonl"
)

// rows is the layout with a row of spillway_staged for each record.
type rows struct{ *Spill }

const rowsInRange = " FROM spillway_staged WHERE part = ? AND record_offset >= ? AND record_offset < ?"

func (rows) prepare(context.Context, int64, []Batch) error { return nil }
func (rows) unprepare(context.Context, []Batch)            {}
func (rows) committed(context.Context, *Tx)                {}

func (rows) insert(tx *Tx, batches []Batch, fresh [][]spillway.Record) error {
	return tx.Conn.Copy(lo.Map(batches, func(b Batch, i int) database.Rows { return database.Rows{Part: b.Part, Records: fresh[i]} }))
}

func (rows) remove(tx *Tx, p *Partition, r spillway.Range) (int64, error) {
	bytes, err := rowBytes(tx.Conn, p.ID, r)
	if err == nil {
		_, err = tx.Conn.Exec("DELETE"+rowsInRange, p.ID, r.From, r.To)
	}
	return bytes, err
}

// rowBytes adds up the sizes of the records in a range as staging counted them. Only headers leave the database for that.
func rowBytes(c *database.Conn, part int64, r spillway.Range) (total int64, err error) {
	args := []any{part, r.From, r.To}
	var keys, values, withHeaders int64
	if _, err := c.Row("SELECT COALESCE(SUM(length(record_key)), 0), COALESCE(SUM(length(record_value)), 0), COUNT(headers)"+rowsInRange, args, &keys, &values, &withHeaders); err != nil {
		return 0, err
	}
	if withHeaders > 0 {
		var stored []byte
		err = c.Query("SELECT headers"+rowsInRange+" AND headers IS NOT NULL", args, []any{&stored}, func() bool {
			headers, _ := jsonl.ParseHeaders(stored) // Damaged ones leave the count short, which verify then reports.
			total += int64((&spillway.Record{Headers: headers}).Size())
			return true
		})
	}
	return total + keys + values, err
}

func (l rows) records(ctx context.Context, p *Partition, offsets []int64, maxBytes int) (records []spillway.Record, covered int, err error) {
	var damaged error
	err = l.db.readUnchecked(ctx, func(c *database.Conn) error {
		records, covered = make([]spillway.Record, 0, len(offsets)), len(offsets)
		where, args := atOffsets(p.ID, offsets)
		next, size := 0, 0
		return c.Staged(where, args, func(row *database.StagedRow) bool {
			for offsets[next] < row.Offset {
				next++
			}
			if offsets[next] != row.Offset {
				return true
			}
			r, err := p.record(row)
			if err != nil && p.SetAside.Has(r.Offset) {
				return true
			} else if err != nil {
				damaged = fmt.Errorf("store %s: the headers of record %s are damaged (%w). Read it from the broker again with: spillway verify --repair", l.db.Location(), r.ID(), err)
				return false
			}
			records = append(records, r)
			size += Weight(&r)
			if size >= maxBytes {
				covered = next + 1
			}
			return size < maxBytes
		})
	})
	return records, covered, cmp.Or(err, damaged)
}

// record returns a row as a record with bytes of its own. An error means that its headers are damaged.
func (p *Partition) record(row *database.StagedRow) (r spillway.Record, err error) {
	r = spillway.Record{Topic: p.Topic, Partition: p.Number, Offset: row.Offset, Timestamp: time.UnixMilli(row.Millis), NativeID: string(row.NativeID)}
	own, cut := append(append(make([]byte, 0, len(row.Key)+len(row.Value)), row.Key...), row.Value...), len(row.Key)
	if row.Key != nil {
		r.Key = own[:cut:cut]
	}
	if row.Value != nil {
		r.Value = own[cut:]
	}
	r.Headers, err = jsonl.ParseHeaders(row.Headers)
	return r, err
}

// mayHaveKey lets no other row leave the database.
func (l rows) mayHaveKey(ctx context.Context, p *Partition, offsets []int64, key []byte) ([]int64, error) {
	where, args := atOffsets(p.ID, offsets)
	found, err := l.findAmong(ctx, offsets, " FROM spillway_staged WHERE record_key = ? AND "+where, append([]any{database.Bytes(key)}, lo.ToAnySlice(args)...)...)
	return append(found, lo.Filter(offsets, func(offset int64, _ int) bool { return p.SetAside.Has(offset) })...), err
}

// outside has the database read every row from the first offset to the last, and send none of their bytes.
func (l rows) outside(ctx context.Context, p *Partition, offsets []int64, from, to int64) ([]int64, error) {
	return l.findAmong(ctx, offsets, rowsInRange+" AND record_time NOT BETWEEN ? AND ?", p.ID, offsets[0], offsets[len(offsets)-1]+1, from, to)
}

// findAmong returns, in order, those of the ascending offsets whose rows a query finds.
func (l rows) findAmong(ctx context.Context, offsets []int64, from string, args ...any) ([]int64, error) {
	found, err := database.Get(ctx, l.db.Read, func(c *database.Conn) ([]int64, error) { return c.Numbers("SELECT record_offset"+from, args...) })
	slices.Sort(found)
	return slices.DeleteFunc(found, func(offset int64) bool {
		_, wanted := slices.BinarySearch(offsets, offset)
		return !wanted
	}), err
}

func (l rows) scan(ctx context.Context, page *Page, begin func(*database.Conn) (*Partition, error)) error {
	return l.db.Snapshot(ctx, func(c *database.Conn) error {
		p, err := begin(c)
		if err != nil {
			return err
		}
		limit := min(scanBlocks*blockSize, scanBytes/(max(0, p.Bytes)/max(1, p.Staged)+1)+1)
		size := 0
		return c.Staged("part = ? AND record_offset >= ? AND record_offset < ? ORDER BY record_offset LIMIT ?",
			[]int64{p.ID, page.From, page.To, limit}, func(row *database.StagedRow) bool {
				r, err := p.record(row)
				if err != nil {
					page.Damaged[r.Offset] = true
				}
				page.Rows = append(page.Rows, r)
				size += Weight(&r)
				if size < scanBytes && int64(len(page.Rows)) < limit {
					return true
				}
				page.To = r.Offset + 1
				return false
			})
	})
}
