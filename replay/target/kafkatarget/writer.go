package kafkatarget

import (
	"context"
	"slices"
	"sync"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/replay/target"
)

// writer is an idempotent producer. The broker knows a batch by its sequence numbers alone, so one whose answer
// was lost must be sent again as it was, before any other: another of the same length would pass for it.
type writer struct {
	group *Group
	id    int64
	epoch int16

	mu        sync.Mutex
	sequences map[spillway.Partition]*sequence
	// landed has the offsets of deliveries that failed, and have since proved to be written.
	landed map[identity]int64
}

// identity is what a delivery has in common with itself when it is read again for a retry.
type identity struct {
	id             spillway.ID
	idempotencyKey string
}

func identityOf(d *target.Delivery) identity { return identity{d.ID(), d.IdempotencyKey} }

// sequence is how far a writer has come in one partition.
type sequence struct {
	next int32
	// open is the batch that has been sent, and has had no clear answer.
	open []*target.Delivery
}

func (w *writer) sequence(p spillway.Partition) *sequence {
	if w.sequences[p] == nil {
		w.sequences[p] = &sequence{}
	}
	return w.sequences[p]
}

func (w *writer) Append(ctx context.Context, batch []*target.Delivery) (offsets []int64, errs []error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	stuck := w.resend(ctx, batch)
	if len(stuck)+len(w.landed) == 0 {
		return w.write(ctx, batch)
	}
	offsets, errs = make([]int64, len(batch)), make([]error, len(batch))
	var rest []int
	for i, d := range batch {
		if offset, landed := w.landed[identityOf(d)]; landed {
			offsets[i] = offset
			delete(w.landed, identityOf(d))
		} else if errs[i] = stuck[*d.To]; errs[i] == nil {
			rest = append(rest, i)
		}
	}
	written, failed := w.write(ctx, pick(batch, rest))
	for i, at := range rest {
		offsets[at], errs[at] = written[i], failed[i]
	}
	return offsets, errs
}

// resend sends again what is open in the batch's partitions, and returns why those that stay open do.
func (w *writer) resend(ctx context.Context, batch []*target.Delivery) (stuck map[spillway.Partition]error) {
	var open []*target.Delivery
	for p, s := range w.sequences {
		if s.open != nil && slices.ContainsFunc(batch, func(d *target.Delivery) bool { return *d.To == p }) {
			open = append(open, s.open...)
		}
	}
	stuck = map[spillway.Partition]error{}
	offsets, errs := w.write(ctx, open)
	for i, d := range open {
		if errs[i] == nil {
			w.landed[identityOf(d)] = offsets[i]
		} else if slices.Contains(w.sequence(*d.To).open, d) {
			stuck[*d.To] = errs[i]
		}
	}
	return stuck
}

func (w *writer) write(ctx context.Context, batch []*target.Delivery) (offsets []int64, errs []error) {
	offsets = make([]int64, len(batch))
	return offsets, byTarget(batch, w.group.targetFor, func(t *Target, indexes []int) []error {
		c := &call{writer: w, given: pick(batch, indexes), offsets: make([]int64, len(indexes))}
		errs := t.deliver(ctx, c, nil)
		for i, offset := range c.offsets {
			offsets[indexes[i]] = offset
		}
		return errs
	})
}
