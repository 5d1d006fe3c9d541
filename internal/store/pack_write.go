package store

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/store/pack"
)

const (
	// packBytes bounds a pack before compression, unless it has one record.
	packBytes = 1 << 20
	// packWriters keeps the database busy while the next packs are compressed and stored.
	packWriters = 3
)

// packs is the layout with a row of spillway_packs for each run of records within one block.
//
// A row stands for the records of its pack from first_offset up to end_offset, and no two rows overlap. The pack may hold
// further records, which were staged already or have been deleted. So a pack is made before its transaction knows
// what is new, and is never written again.
type packs struct{ *Spill }

// preparedPack is the pack of a batch's records up to an offset. Of its row, only what finds its bytes is filled in.
type preparedPack struct {
	row database.PackRow
	end int64
	// in is nil where packs have no place.
	in *preparedObject
}

// preparedObject is the object that has the packs of one call of prepare.
type preparedObject struct {
	name string
	// offered means that a transaction has written rows for it, and may have been committed.
	offered bool
}

// object returns the one that has the batch's packs, or nil.
func (b *Batch) object() *preparedObject {
	if len(b.packs) == 0 {
		return nil
	}
	return b.packs[0].in
}

// prepare compresses the batches. Where packs have a place, it puts them all there as one object.
func (l packs) prepare(ctx context.Context, worker int64, batches []Batch) (err error) {
	var made []*preparedPack
	for i := range batches {
		b := &batches[i]
		if b.packs != nil {
			continue
		}
		defer func() {
			if err != nil { // No row may lead to an object that was not stored.
				b.packs = nil
			}
		}()
		for rest := b.Records; len(rest) > 0; {
			n := packLength(rest)
			p := &preparedPack{end: rest[n-1].Offset + 1}
			p.row.Data, p.row.Checksum = pack.Encode(rest[:n])
			p.row.Length = int64(len(p.row.Data))
			b.packs, made, rest = append(b.packs, p), append(made, p), rest[n:]
		}
	}
	if l.Layout.PackTo == "" || len(made) == 0 {
		return nil
	}
	// The spill's folder is named by its UUID. With the random part, not even a copy of the store can repeat a name.
	name := fmt.Sprintf("%d-%s.packs", worker, rand.Text())
	pieces, object := make([][]byte, len(made)), &preparedObject{name: name}
	var at int64
	for i, p := range made {
		pieces[i], p.in = p.row.Data, object
		p.row.Data, p.row.Object, p.row.At = nil, name, at
		at += p.row.Length
	}
	return l.putObject(ctx, name, slices.Concat(pieces...))
}

// unprepare needs no look at the database, since no row can lead to an object that was never offered.
func (l packs) unprepare(ctx context.Context, batches []Batch) {
	var names []string
	for i := range batches {
		if o := batches[i].object(); o != nil && !o.offered {
			names = append(names, l.objectPath(o.name))
		}
		batches[i].packs = nil
	}
	if len(names) > 0 {
		l.store.tidy(ctx, l.Layout.PackTo, func(ctx context.Context, place objects.Place) { _ = place.Delete(ctx, lo.Uniq(names)) })
	}
}

// packLength returns how many of the records go into the first pack.
func packLength(records []spillway.Record) int {
	size := 0
	for i := range records {
		if size += pack.Length(&records[i]); i > 0 && (size > packBytes || records[i].Offset/blockSize != records[0].Offset/blockSize) {
			return i
		}
	}
	return len(records)
}

// PackedBytes returns the room that records of one partition would take as packs, without their rows.
func PackedBytes(records []spillway.Record) (total int64) {
	for len(records) > 0 {
		n := packLength(records)
		data, _ := pack.Encode(records[:n])
		total, records = total+int64(len(data)), records[n:]
	}
	return total
}

func (l packs) insert(tx *Tx, batches []Batch, fresh [][]spillway.Record) error {
	for i := range batches {
		// An earlier try may have been committed, and a watch may since have deleted its rows, and with them the object.
		if b := &batches[i]; len(fresh[i]) > 0 && b.object() != nil && b.object().offered && tx.Partition(b.Part).Protection != nil {
			tx.freed, b.packs = append(tx.freed, b.object().name), nil
		}
	}
	if err := l.prepare(tx.ctx, 0, batches); err != nil {
		return err
	}
	var made []database.PackRow
	for i, b := range batches {
		if o := b.object(); o != nil && len(fresh[i]) > 0 {
			o.offered = true
		}
		for rest := fresh[i]; len(rest) > 0; {
			for b.Records[0].Offset < rest[0].Offset {
				b.Records = b.Records[1:]
			}
			for b.packs[0].end <= rest[0].Offset {
				b.packs = b.packs[1:]
			}
			n := 1
			for n < len(rest) && rest[n].Offset < b.packs[0].end && rest[n].Offset == b.Records[n].Offset && tx.staysEmpty(b, rest[n-1].Offset+1, rest[n].Offset) {
				n++
			}
			made, rest = append(made, describe(b.packs[0].row, tx.Partition(b.Part), rest[:n])), rest[n:]
		}
	}
	return tx.Conn.CopyPacks(made)
}

// staysEmpty reports whether some offsets within a block have no record, and will get none once the batch is in the checkpoint.
func (tx *Tx) staysEmpty(b Batch, from, to int64) bool {
	return from == to || b.From <= from && to <= b.To &&
		!slices.ContainsFunc(tx.blocks[keyOf(b.Part, from)].cells[from%blockSize:to%blockSize], func(cell byte) bool { return cell != 0 })
}

// describe returns a pack's row for some of its records.
func describe(row database.PackRow, p *Partition, records []spillway.Record) database.PackRow {
	row.Part, row.Records, row.Earliest, row.Latest = p.ID, int64(len(records)), math.MaxInt64, math.MinInt64
	row.From, row.To = records[0].Offset, records[len(records)-1].Offset+1
	next := row.From
	for i := range records {
		r := &records[i]
		size, millis := r.Size(), r.Timestamp.UnixMilli()
		row.Bytes, row.Earliest, row.Latest = row.Bytes+int64(size), min(row.Earliest, millis), max(row.Latest, millis)
		if p.Protection != nil { // Only a watch's copies are deleted from within a pack.
			row.Sizes = binary.AppendUvarint(append(row.Sizes, make([]byte, r.Offset-next)...), uint64(size)+1)
			next = r.Offset + 1
		}
	}
	return row
}
