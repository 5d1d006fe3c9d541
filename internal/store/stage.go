package store

import (
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/database"
)

// Batch is all the records that a partition has in a range of offsets, in order.
type Batch struct {
	Part int64
	// Range joins the checkpoint. It is empty for records that were picked from
	// here and there, which say nothing of the offsets between them.
	spillway.Range
	Records []spillway.Record
	// Lost means that the range expired before it was read.
	Lost bool
}

// Stage adds records in the given state, and their ranges to the checkpoints.
// It passes over what is staged already, and returns how many records were new.
func (tx *Tx) Stage(batches []Batch, state spillway.State) (added int64, err error) {
	var refs []Ref
	for _, batch := range batches {
		last := int64(-1)
		for i := range batch.Records {
			offset := batch.Records[i].Offset
			if offset < 0 {
				return 0, fmt.Errorf("record %s cannot be staged: its offset is negative", batch.Records[i].ID())
			}
			if offset/blockSize != last {
				last, refs = offset/blockSize, append(refs, Ref{batch.Part, offset})
			}
		}
	}
	if err := load(tx.Conn, tx.blocks, refs); err != nil {
		return 0, err
	}
	var rows []database.Rows
	for _, batch := range batches {
		p := tx.Partition(batch.Part)
		if fresh := tx.markNew(p, batch.Records, codeOf(state)); len(fresh) > 0 {
			rows = append(rows, database.Rows{Part: p.ID, Records: fresh})
			added += int64(len(fresh))
		}
		if batch.Lost {
			p.Lost = p.Lost.Add(p.Read.Missing(batch.Range)...)
		}
		p.Read = p.Read.Add(batch.Range)
	}
	if added == 0 {
		return 0, nil
	}
	return added, tx.Conn.Copy(rows)
}

// markNew gives the new records their state, and returns them. It copies the slice only if some are not new.
func (tx *Tx) markNew(p *Partition, records []spillway.Record, code byte) []spillway.Record {
	fresh, all := records, true
	var b *block
	for i := range records {
		r := &records[i]
		if key := keyOf(p.ID, r.Offset); b == nil || b.blockKey != key {
			b = tx.blocks[key]
		}
		if b.cells[r.Offset%blockSize] != 0 || p.Read.Has(r.Offset) {
			if all {
				fresh, all = records[:i:i], false
			}
			continue
		}
		if !all {
			fresh = append(fresh, *r)
		}
		p.set(b, r.Offset, code)
		p.Staged++
		p.Bytes += int64(r.Size())
	}
	return fresh
}
