package drain

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/store/ranges"
	"github.com/spillway/spillway/source"
)

const (
	// readers is how many fetches run at once. Each holds one answer of the broker, beside the budget.
	readers = fetch.Readers
	// budget bounds the bytes that are fetched for one writer and not yet written. They cost
	// several times as much in resident memory: the collector doubles them, and the driver copies them.
	budget = 16 << 20
	// writeBytes bounds one transaction, and leaves room to fetch the next meanwhile.
	writeBytes = budget / 2
	// smallBatch is the weight under which a batch may be a small part of the answer that it came in.
	smallBatch = 2 << 20
)

// errFull ends a fetch early: the rest of one answer can be tens of megabytes.
var errFull = errors.New("the store is full")

// pipeline copies partitions: a few readers take turns over them, and each hands
// what it fetches to its writer.
type pipeline struct {
	*logRun
	// stage commits what a writer has gathered.
	stage   func(context.Context, []store.Batch, map[int64]*store.Epoch) error
	ready   readQueue
	writers []*writer
	// stopping lets what is fetched be written, and starts no more.
	stopping atomic.Bool
	// discarding also drops what is fetched, for whoever gets its partition to read again.
	discarding atomic.Bool
}

// writer has a budget of its own, so that one large answer of the broker does not leave the others idle.
type writer struct {
	in   chan chunk
	room *semaphore.Weighted
}

// chunk is a batch, and its share of the budget.
type chunk struct {
	store.Batch
	from   *partitionCopy
	weight int64
	// epoch is that of the batch's last offset, if the broker gave one.
	epoch *store.Epoch
}

// partitionCopy is the copy of one partition.
type partitionCopy struct {
	*span
	missing ranges.Set
	writer  *writer
	// share, if set, is about how many bytes the pipeline may copy of it, and taken how many it has.
	share, taken int64
	// unwritten counts the chunks that the writer has yet to commit.
	unwritten atomic.Int32
}

func (c *partitionCopy) hasHadShare() bool { return c.share > 0 && c.taken >= c.share }

// withinShare ends a batch with the record that uses up the partition's share.
func (c *partitionCopy) withinShare(b source.Batch) source.Batch {
	for i := 0; c.share > 0 && i < len(b.Records); i++ {
		if c.hasHadShare() {
			b.To, b.Records, b.Epoch = b.Records[i].Offset, slices.Clone(b.Records[:i]), nil
			break
		}
		c.taken += int64(b.Records[i].Size())
	}
	return b
}

// readQueue holds the partitions that wait for a reader. They take turns, since it is the
// oldest records of each that retention takes first.
type readQueue struct {
	mu      sync.Mutex
	waiting []*partitionCopy
}

// take returns the next partition that w may write, or nil if none waits. A partition
// changes writers only when all its chunks are written, so its records commit in order.
func (t *readQueue) take(ctx context.Context, w *writer) (*partitionCopy, error) {
	for {
		if c, others := t.tryTake(w); c != nil || !others {
			return c, nil
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func (t *readQueue) tryTake(w *writer) (c *partitionCopy, others bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.waiting, func(c *partitionCopy) bool { return c.writer == w || c.unwritten.Load() == 0 })
	if i < 0 {
		return nil, len(t.waiting) > 0
	}
	c = t.waiting[i]
	c.writer, t.waiting = w, slices.Delete(t.waiting, i, i+1)
	return c, false
}

func (t *readQueue) putBack(c *partitionCopy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiting = append(t.waiting, c)
}

func (p *pipeline) run(ctx context.Context, copies []*partitionCopy) error {
	group, ctx := errgroup.WithContext(ctx)
	p.ready.waiting = copies
	for range min(len(copies), p.spill.Writers()) {
		w := &writer{in: make(chan chunk, 1024), room: semaphore.NewWeighted(budget)}
		p.writers = append(p.writers, w)
		group.Go(func() error { return p.write(ctx, w) })
	}
	group.Go(func() error {
		reading, ctx := errgroup.WithContext(ctx)
		for i := range readers {
			reading.Go(func() error { return p.read(ctx, p.writers[i%len(p.writers)]) })
		}
		err := reading.Wait()
		for _, w := range p.writers {
			close(w.in)
		}
		return err
	})
	return group.Wait()
}

// read takes turns until no partition is free. The partitions left then each have a reader.
func (p *pipeline) read(ctx context.Context, w *writer) error {
	for !p.stopping.Load() && !p.full() {
		if p.reader.SeenLarge() { // Each writer would hold such a record, however large.
			w = p.writers[0]
		}
		c, err := p.ready.take(ctx, w)
		if c == nil {
			return err
		}
		if err := p.fetch(ctx, c.part, c.missing[0], func(b source.Batch) error {
			b = c.withinShare(b)
			c.missing = c.missing.Without(ranges.Of(b.Range))
			if err := p.send(ctx, c, b); err != nil || !c.hasHadShare() && !p.full() {
				return err
			}
			return errFull
		}); err != nil && !errors.Is(err, errFull) {
			return err
		}
		if len(c.missing) > 0 && !c.hasHadShare() {
			p.ready.putBack(c)
		}
	}
	return nil
}

// send hands a batch to the partition's writer, in chunks that fit a transaction. It waits for room in the budget.
func (p *pipeline) send(ctx context.Context, c *partitionCopy, b source.Batch) error {
	if fetch.Weigh(b.Records) < smallBatch {
		fetch.Detach(b.Records)
	}
	for more := true; more; {
		next := chunk{Batch: store.Batch{Part: c.id, Range: b.Range, Records: b.Records, Lost: b.Lost}, from: c}
		more = len(b.Records) > p.opts.WriteBatch
		if more {
			next.Records, b.Records = b.Records[:p.opts.WriteBatch], b.Records[p.opts.WriteBatch:]
			next.To, b.From = b.Records[0].Offset, b.Records[0].Offset
		} else if b.Epoch != nil {
			next.epoch = &store.Epoch{Number: *b.Epoch, End: b.To}
		}
		next.weight = min(fetch.Weigh(next.Records), budget) // A larger record goes alone.
		if err := c.writer.room.Acquire(ctx, next.weight); err != nil {
			return err
		}
		c.unwritten.Add(1)
		select {
		case c.writer.in <- next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// write stages chunks until there are no more, as many at a time as are ready and fit.
func (p *pipeline) write(ctx context.Context, w *writer) error {
	next, open := <-w.in
	for open {
		var batches []store.Batch
		var copies []*partitionCopy
		var records int
		var weight int64
		epochs := map[int64]*store.Epoch{}
		ready := true
		for ready && open && (len(batches) == 0 || records+len(next.Records) <= p.opts.WriteBatch && weight+next.weight <= writeBytes) {
			batches, copies = append(batches, next.Batch), append(copies, next.from)
			records, weight = records+len(next.Records), weight+next.weight
			if next.epoch != nil {
				epochs[next.Part] = next.epoch
			}
			select {
			case next, open = <-w.in:
			default:
				next, ready = chunk{}, false
			}
		}
		if !p.discarding.Load() {
			if err := p.stage(ctx, batches, epochs); err != nil {
				return err
			}
		}
		for _, c := range copies {
			c.unwritten.Add(-1)
		}
		w.room.Release(weight)
		if !ready {
			next, open = <-w.in
		}
	}
	return nil
}

// stage commits records together with their checkpoints, and with the epochs of the partitions' last offsets, if there are any.
func (r *run) stage(ctx context.Context, batches []store.Batch, state spillway.State, epochs map[int64]*store.Epoch) error {
	lock := store.Lock{Parts: lo.UniqMap(batches, func(b store.Batch, _ int) int64 { return b.Part }), Worker: r.worker}
	var added int64
	var err error
	if r.opts.Intake != nil {
		added, err = r.opts.Intake.Add(ctx, lock, batches, func(tx *store.Tx) { advance(tx, batches, epochs) })
	} else if err = r.spill.Prepare(ctx, r.worker, batches); err == nil {
		defer r.spill.Unprepare(ctx, batches)
		err = r.spill.Update(ctx, lock, func(tx *store.Tx) error {
			advance(tx, batches, epochs)
			n, err := tx.Stage(batches, state)
			added = max(added, n) // A transaction that runs again after its commit finds nothing new.
			return err
		})
	}
	if err == nil {
		r.added.Add(added)
	}
	return err
}

// advance notes the last record and the last epoch of each partition.
func advance(tx *store.Tx, batches []store.Batch, epochs map[int64]*store.Epoch) {
	for _, b := range batches {
		if p, n := tx.Partition(b.Part), len(b.Records); n > 0 {
			p.Tail = max(p.Tail, b.Records[n-1].Offset+1)
		}
	}
	for part, epoch := range epochs {
		if p := tx.Partition(part); p.LastEpoch == nil || epoch.End > p.LastEpoch.End {
			p.LastEpoch = epoch
		}
	}
}
