package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
)

// letterPrefix begins the names of the headers that a published dead letter gains.
const letterPrefix = "spillway.dead."

// publisher copies dead letters from the store to Options.DeadLetters. The
// store has each one first, so a failure here delays the copy and loses nothing.
type publisher struct {
	*session
	running atomic.Bool
	// The rest belongs to the goroutine that has set running.
	next    time.Time
	failure string
}

// start publishes, in the background, the new dead letters of the session's partitions.
func (p *publisher) start(snap *store.Snapshot) {
	if p.opts.DeadLetters == nil || snap.Count(spillway.Dead) == 0 || p.running.Load() {
		return
	}
	p.running.Store(true) // Only the session's loop sets it.
	p.background.Go(func() {
		defer p.running.Store(false)
		if time.Now().Before(p.next) {
			return
		}
		began := time.Now()
		err := p.publishAll(p.callCtx, slices.DeleteFunc(slices.Clone(snap.Partitions), func(part *store.Partition) bool { return !p.worker.Holds(part) }))
		p.next = time.Now().Add(max(time.Second, min(4*time.Since(began), 10*time.Second)))
		if err != nil && p.callCtx.Err() == nil && p.failure == "" {
			p.failure = text.Safe(err.Error())
			_, damaged := errors.AsType[*store.Damage](err)
			p.opts.Notify(lo.Ternary(damaged, "Dead letters cannot be published: ", "Dead letters are safe in the store, but not yet published: ") + p.failure)
		}
	})
}

// flush publishes what is left when the session ends, also from partitions that had nothing to replay.
func (p *publisher) flush(ctx context.Context) {
	if p.opts.DeadLetters == nil {
		return
	}
	snap, err := p.spill.Snapshot(ctx)
	if err == nil {
		parts := slices.DeleteFunc(slices.Clone(snap.Partitions), func(part *store.Partition) bool { return part.Count(spillway.Dead) == 0 })
		var taken []*store.Partition
		if taken, err = p.worker.Take(ctx, snap, parts); err == nil {
			err = p.publishAll(ctx, slices.DeleteFunc(append(parts, taken...), func(part *store.Partition) bool { return !p.worker.Holds(part) }))
		}
	}
	if err != nil {
		p.result.Unpublished = text.Safe(err.Error())
	}
}

func (p *publisher) publishAll(ctx context.Context, parts []*store.Partition) (refused error) {
	for _, part := range parts {
		if err := p.scanUnpublished(ctx, part, 500, func(records []spillway.Record, letters []*store.Letter) error {
			err := p.publish(ctx, part, records, letters)
			if err != nil && spillway.ClassOf(err) == spillway.Rejected { // A letter that the topic refuses must not keep the others from it.
				refused, err = err, nil
			}
			return err
		}); err != nil {
			return err
		}
	}
	return refused
}

// scanUnpublished calls each, up to limit at a time, with the records of a partition's
// dead letters that Options.DeadLetters has yet to get. The letters include theirs, in order.
func (r *run) scanUnpublished(ctx context.Context, p *store.Partition, limit int, each func([]spillway.Record, []*store.Letter) error) error {
	query := store.LetterQuery{Part: p.ID, Range: store.All, State: store.LetterDead, Unpublished: true, Limit: limit}
	for p.Count(spillway.Dead) > 0 {
		letters, err := r.spill.Letters(ctx, query)
		if err != nil || len(letters) == 0 {
			return err
		}
		offsets := store.OffsetsOf(letters)
		records, covered, err := r.spill.Records(ctx, p, offsets, readBytes)
		if err == nil && len(records) > 0 {
			err = each(records, letters)
		}
		if err != nil {
			return err
		}
		query.From = offsets[covered-1] + 1
	}
	return nil
}

// publish sends the records as dead letters, and marks those that were taken.
func (p *publisher) publish(ctx context.Context, part *store.Partition, records []spillway.Record, letters []*store.Letter) (err error) {
	batch := make([]*target.Delivery, len(records))
	for i, r := range records {
		at, _ := slices.BinarySearchFunc(letters, r.Offset, func(l *store.Letter, offset int64) int { return cmp.Compare(l.Offset, offset) })
		batch[i] = p.letter(r, letters[at])
	}
	errs := p.sendLetters(ctx, batch)
	var published []int64
	for i, d := range batch {
		if errs == nil || errs[i] == nil {
			published = append(published, d.Offset)
		} else if err == nil || spillway.ClassOf(err) == spillway.Rejected {
			err = errs[i]
		}
	}
	if len(published) > 0 {
		return cmp.Or(p.worker.MarkPublished(ctx, part.ID, published), err)
	}
	return err
}

func (p *publisher) sendLetters(ctx context.Context, batch []*target.Delivery) (errs []error) {
	ctx, cancel := context.WithTimeout(ctx, max(p.opts.Timeout, 10*time.Second))
	defer cancel()
	to := p.opts.DeadLetters
	if batcher, ok := to.(target.Batcher); ok && batcher.BatchSize() >= len(batch) {
		errs = deliverBatch(ctx, batcher, batch)
	} else {
		for _, d := range batch {
			errs = append(errs, deliver(ctx, to, d))
		}
	}
	if err := syncTarget(ctx, to); err != nil {
		return slices.Repeat([]error{err}, len(batch))
	}
	return errs
}

// letter returns the original record with its cause of death in headers, which replace those of an earlier death.
func (p *publisher) letter(r spillway.Record, l *store.Letter) *target.Delivery {
	r.Headers = slices.DeleteFunc(r.Headers, func(h spillway.Header) bool { return strings.HasPrefix(h.Key, letterPrefix) })
	for _, h := range [][2]string{
		{"spill", p.spill.Name},
		{"class", string(l.Class)},
		{"error", l.Error},
		{"attempts", strconv.Itoa(l.Attempts)},
		{"at", l.Last.Format(time.RFC3339Nano)},
	} {
		r.Headers = append(r.Headers, spillway.Header{Key: letterPrefix + h[0], Value: []byte(h[1])})
	}
	return &target.Delivery{Record: r, IdempotencyKey: p.evaluator.idempotencyKey(&r, 0)}
}
