package store

import (
	"context"
	"fmt"

	"github.com/spillway/spillway"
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

	packs []*preparedPack
}

// Prepare does the part of staging the batches that needs no lock, which [Tx.Stage] would otherwise do under its own.
// Afterwards a batch may lose records at its end, and must not change in any other way. worker may be nil.
func (s *Spill) Prepare(ctx context.Context, worker *Worker, batches []Batch) error {
	var id int64
	if worker != nil {
		id = worker.ID
	}
	return s.content().prepare(ctx, id, batches)
}

// Unprepare follows the transaction for which the batches were prepared, however that has ended.
// It deletes what [Spill.Prepare] has stored in vain, as when a lease was lost or nothing was new.
func (s *Spill) Unprepare(ctx context.Context, batches []Batch) { s.content().unprepare(ctx, batches) }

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
	fresh := make([][]spillway.Record, len(batches))
	for i, batch := range batches {
		p := tx.Partition(batch.Part)
		fresh[i] = tx.markNew(p, batch.Records, codeOf(state))
		added += int64(len(fresh[i]))
		if batch.Lost {
			p.Lost = p.Lost.Add(p.Read.Missing(batch.Range)...)
		}
		p.Read = p.Read.Add(batch.Range)
	}
	if added == 0 {
		return 0, nil
	}
	return added, tx.spill.content().insert(tx, batches, fresh)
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
