package drain

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/ranges"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

const (
	// readers is how many fetches run at once. Each holds one answer of the broker, beside the budget.
	readers = 3
	// budget bounds the bytes that are fetched and not yet written. They cost several
	// times as much in resident memory: the collector doubles them, and the driver copies them.
	budget = 24 << 20
	// writeBytes bounds one transaction, and leaves room to fetch the next meanwhile.
	writeBytes = budget / 3
	// heavyRecord is the size from which the answers that several readers hold would outweigh the budget.
	heavyRecord = 4 << 20
	// smallBatch is the weight under which a batch may be a small part of the answer that it came in.
	smallBatch = 2 << 20
	// What a record and a header weigh in memory beside their bytes.
	recordWeight = 144
	headerWeight = 40
)

// errFull ends a fetch early: the rest of one answer can be tens of megabytes.
var errFull = errors.New("the store is full")

// pipeline copies partitions: a few readers take turns over them, and hand what
// they fetch to writers. A partition has one reader at a time and always the same
// writer, so its records commit in order.
type pipeline struct {
	*logRun
	state spillway.State
	room  *semaphore.Weighted
	// stopping lets what is fetched be written, and starts no more.
	stopping atomic.Bool
}

// lane is a partition in the pipeline.
type lane struct {
	*span
	missing ranges.Set
	writer  chan<- parcel
}

// parcel is a batch, and its share of the budget.
type parcel struct {
	store.Batch
	weight int64
}

func newPipeline(r *logRun, state spillway.State) *pipeline {
	return &pipeline{logRun: r, state: state, room: semaphore.NewWeighted(budget)}
}

func (p *pipeline) run(ctx context.Context, lanes []*lane) error {
	group, ctx := errgroup.WithContext(ctx)
	writers := make([]chan parcel, min(len(lanes), max(1, p.store.DB().Dialect().Writers)))
	for i := range writers {
		writers[i] = make(chan parcel, 1024)
		group.Go(func() error { return p.write(ctx, writers[i]) })
	}
	turns := make(chan *lane, len(lanes))
	for i, l := range lanes {
		l.writer = writers[i%len(writers)]
		turns <- l
	}
	group.Go(func() error {
		reading, ctx := errgroup.WithContext(ctx)
		for range readers {
			reading.Go(func() error { return p.read(ctx, turns) })
		}
		err := reading.Wait()
		for _, w := range writers {
			close(w)
		}
		return err
	})
	return group.Wait()
}

// read takes turns until no lane is free. The lanes left then each have a reader.
func (p *pipeline) read(ctx context.Context, turns chan *lane) error {
	for !p.stopping.Load() && !p.full() {
		var l *lane
		select {
		case l = <-turns:
		default:
			return nil
		}
		if err := p.fetch(ctx, l.part, l.missing[0], func(b source.Batch) error {
			l.missing = l.missing.Without(ranges.Of(b.Range))
			if err := p.send(ctx, l, b); err != nil || !p.full() {
				return err
			}
			return errFull
		}); err != nil && !errors.Is(err, errFull) {
			return err
		}
		if len(l.missing) > 0 {
			turns <- l
		}
	}
	return nil
}

// send hands a batch to the lane's writer, in parcels that fit a transaction. It waits for room in the budget.
func (p *pipeline) send(ctx context.Context, l *lane, b source.Batch) error {
	if weigh(b.Records) < smallBatch {
		detach(b.Records)
	}
	for more := true; more; {
		next := parcel{Batch: store.Batch{Part: l.id, Range: b.Range, Records: b.Records, Lost: b.Lost}}
		if more = len(b.Records) > p.opts.WriteBatch; more {
			next.Records, b.Records = b.Records[:p.opts.WriteBatch], b.Records[p.opts.WriteBatch:]
			next.To, b.From = b.Records[0].Offset, b.Records[0].Offset
		}
		next.weight = min(weigh(next.Records), budget) // A larger record goes alone.
		if err := p.room.Acquire(ctx, next.weight); err != nil {
			return err
		}
		select {
		case l.writer <- next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// write stages parcels until there are no more, as many at a time as are ready and fit.
func (p *pipeline) write(ctx context.Context, in <-chan parcel) error {
	next, open := <-in
	for open {
		var batches []store.Batch
		var records int
		var weight int64
		ready := true
		for ready && open && (len(batches) == 0 || records+len(next.Records) <= p.opts.WriteBatch && weight+next.weight <= writeBytes) {
			batches, records, weight = append(batches, next.Batch), records+len(next.Records), weight+next.weight
			select {
			case next, open = <-in:
			default:
				next, ready = parcel{}, false
			}
		}
		if err := p.stage(ctx, batches, p.state); err != nil {
			return err
		}
		p.room.Release(weight)
		if !ready {
			next, open = <-in
		}
	}
	return nil
}

// stage commits records together with their checkpoints.
func (r *run) stage(ctx context.Context, batches []store.Batch, state spillway.State) error {
	var parts []int64
	for _, b := range batches {
		parts = append(parts, b.Part)
	}
	slices.Sort(parts)
	var added int64
	err := r.spill.Update(ctx, store.Lock{Parts: slices.Compact(parts), Worker: r.worker}, func(tx *store.Tx) error {
		for _, b := range batches {
			if p, n := tx.Partition(b.Part), len(b.Records); n > 0 {
				p.Tail = max(p.Tail, b.Records[n-1].Offset+1)
			}
		}
		n, err := tx.Stage(batches, state)
		added = max(added, n) // A transaction that runs again after its commit finds nothing new.
		return err
	})
	if err == nil {
		r.added.Add(added)
	}
	return err
}

func weigh(records []spillway.Record) (weight int64) {
	for i := range records {
		weight += int64(records[i].Size() + recordWeight + headerWeight*len(records[i].Headers))
	}
	return weight
}

// detach gives the records bytes of their own. A few records would otherwise
// keep the broker's whole answer in memory, unseen by the budget.
func detach(records []spillway.Record) {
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
