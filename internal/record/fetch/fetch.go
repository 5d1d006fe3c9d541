// Package fetch reads the records of a log, checks what the source answers, and bounds the memory of several readers.
package fetch

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/source"
)

const (
	// Readers is how many fetches should run at once. Each holds one answer of the broker.
	Readers = 3
	// largeRecord is the weight from which the answers of several readers would take too much memory.
	largeRecord = 4 << 20
	// What a record and a header weigh in memory beside their bytes.
	recordWeight = 144
	headerWeight = 40
)

// Reader is shared by those who read one log side by side. Its zero value is ready for use.
type Reader struct {
	large  atomic.Bool
	single sync.Mutex
}

// SeenLarge reports whether a record of several megabytes has come. Fetches then take turns.
func (r *Reader) SeenLarge() bool { return r.large.Load() }

// Fetch is [source.Log.Fetch] that moves want.From past each batch, so that a call which has failed can be made
// again. It checks the ranges that the source returns, since one that was passed over would be taken for empty.
func (r *Reader) Fetch(ctx context.Context, log source.Log, p source.Partition, want *spillway.Range, emit func(source.Batch) error) error {
	if want.Len() == 0 {
		return nil
	}
	if r.large.Load() {
		r.single.Lock()
		defer r.single.Unlock()
	}
	from := want.From
	err := log.Fetch(ctx, p, *want, func(b source.Batch) error {
		n := len(b.Records)
		if b.From != want.From || b.To < b.From || b.To > want.To || n > 0 && (b.Records[0].Offset < b.From || b.Records[n-1].Offset >= b.To) {
			return fmt.Errorf("cannot read %s: asked for offsets %d to %d, the source answered with others. Please report this as a bug", p.Partition, want.From, want.To)
		}
		if n > 0 && max(Weigh(b.Records[:1]), Weigh(b.Records[n-1:])) >= largeRecord {
			r.large.Store(true)
		}
		want.From = b.To
		return emit(b)
	})
	if err == nil && want.From == from {
		return fmt.Errorf("cannot read %s at offset %d: %w (it sent nothing)", p.Partition, from, source.ErrUnavailable)
	}
	return err
}

// Weigh returns about the memory that records take.
func Weigh(records []spillway.Record) (weight int64) {
	for i := range records {
		weight += int64(records[i].Size() + recordWeight + headerWeight*len(records[i].Headers))
	}
	return weight
}

// Detach gives the records bytes of their own. A few records would otherwise keep the broker's whole answer in memory.
func Detach(records []spillway.Record) {
	size := 0
	for i := range records {
		size += records[i].Size()
	}
	own := make([]byte, 0, size)
	move := func(b *[]byte) {
		if *b != nil {
			start := len(own)
			own = append(own, *b...)
			*b = own[start:len(own):len(own)]
		}
	}
	for i := range records {
		r := &records[i]
		move(&r.Key)
		move(&r.Value)
		for j := range r.Headers {
			move(&r.Headers[j].Value)
		}
	}
}
