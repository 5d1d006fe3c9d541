package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/internal/schedule"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/source"
)

// The choices of Options.IfInDoubt.
const (
	// InDoubtResend makes the records pending again. Later ones of their keys may have been handled, so it gives up order.
	InDoubtResend = "resend"
	// InDoubtAccept counts them as delivered, on a person's word.
	InDoubtAccept = "accept"
)

// errStartOver ends a session whose routes no longer hold, or that has found what the next one deals with at its start.
var errStartOver = errors.New("the target has changed")

var errNoOffsets = fmt.Errorf("%w: its group has members, and a partition without an offset to go on from", errStartOver)

// forwarder is a session's work for a [target.Forwarder]. One session of a spill forwards at a time, with all its partitions.
type forwarder struct {
	*session
	*routes
	log    source.Log
	writer target.Writer
	// parts are the spill's partitions.
	parts []*store.Partition

	// The session's lock guards the rest.
	groupState
	// wrote means that the writer has been accepted, and unconfirmed that a look at the proofs may settle records.
	wrote, unconfirmed bool
	// failed has the records whose last write failed. The writer may find that they landed all the same.
	failed map[spillway.ID]bool
}

// newForwarder waits until no other replay forwards, and takes over. It returns nil if there is nothing to do, or the result says why it must not.
func (s *session) newForwarder(ctx context.Context, to target.Forwarder) (f *forwarder, err error) {
	f = &forwarder{session: s, unconfirmed: true, failed: map[spillway.ID]bool{}}
	if f.log, err = to.Log(ctx); err != nil {
		return nil, err
	}
	snap, err := f.lead(ctx)
	if snap == nil {
		return nil, err
	}
	f.parts = snap.Partitions
	if f.routes, err = s.findRoutes(ctx, snap); err != nil {
		return nil, err
	}
	if found, err := f.saveUnsaved(ctx); found || err != nil {
		return nil, cmp.Or(err, errStartOver)
	}
	byName, now := lo.KeyBy(f.all, func(p *targetPartition) spillway.Partition { return p.Partition }), time.Now()
	if err := s.spill.EachForward(ctx, nil, func(to spillway.Partition, some []store.Forward) {
		for _, forward := range some {
			if p := byName[to]; !forward.InDoubt {
				p.pace.Found(forward.At, now)
				p.awaited = max(p.awaited, forward.At+1)
			}
		}
	}); err != nil {
		return nil, err
	}
	_, errLook := f.observe(ctx, nil)
	if errLook != nil && !errors.Is(errLook, errNoOffsets) {
		return nil, errLook
	}
	if s.result.Stopped, err = f.checkPast(errLook != nil); err != nil || s.result.Stopped != "" {
		return nil, err
	}
	return f, f.beginEpoch(ctx, snap.Settings.Forwarding)
}

// checkPast settles what earlier sessions have forwarded, and returns why this one must not go on, or "".
func (f *forwarder) checkPast(noOffsets bool) (stopped string, err error) {
	errConfirm := f.confirm()
	if errConfirm != nil && !errors.Is(errConfirm, errStartOver) {
		return "", errConfirm
	}
	snap, err := f.spill.Snapshot(f.storeCtx)
	choice := f.opts.IfInDoubt
	f.opts.IfInDoubt = "" // It was made for the records that a person has been told of, and for no later ones.
	switch past := snap.Settings.Forwarding; {
	case err != nil:
		return "", err
	case past.InDoubt > 0 && choice == "":
		return StoppedInDoubt, nil
	case past.InDoubt > 0:
		return "", cmp.Or(f.resolveDoubts(choice), errStartOver)
	case errConfirm == nil && noOffsets:
		return StoppedNoOffsets, nil
	case past.Undone && slices.ContainsFunc(f.all, func(p *targetPartition) bool { return !f.isNew[p.Topic] && p.committed < p.written }):
		return "", errkind.Usage("group %s has yet to read records that spillway undo has given back, and would handle them after later ones. Forward to a new topic, or first move that group to the end of its topics",
			text.Safe(past.Group))
	}
	return "", errConfirm
}

// lead returns the spill as it stands once this session holds all of it. It returns nil if nothing is left to do.
func (f *forwarder) lead(ctx context.Context) (*store.Snapshot, error) {
	for leads := false; ; {
		fed := f.feeding()
		snap, err := f.spill.Snapshot(ctx)
		switch {
		case err != nil:
			return nil, err
		case leads && lo.EveryBy(snap.Partitions, f.worker.Holds):
			return snap, nil
		case !leads:
			leads, err = f.worker.Lead(ctx, snap)
		}
		if leads {
			_, err = f.worker.Take(ctx, snap, snap.Partitions)
		} else if !fed && snap.Count(spillway.Pending, spillway.Forwarded) == 0 {
			return nil, err
		} else {
			f.standBy(snap)
		}
		if err := cmp.Or(err, concurrent.Sleep(ctx, lo.Ternary(leads, tickEvery, saveEvery))); err != nil {
			return nil, err
		}
	}
}

// standBy passes on the progress of the replay that forwards.
func (f *forwarder) standBy(snap *store.Snapshot) {
	var p Progress
	if other, live := lo.Find(snap.Workers, func(w store.WorkerInfo) bool { return w.ID == snap.Settings.Forwarding.Worker }); live {
		_ = json.Unmarshal(other.Report, &p) // It has none at first.
	}
	f.stats.count(snap)
	p.Died = 0 // They are the other's.
	p.Settled, p.Pending, p.LimitedBy, p.Note = f.stats.settled, f.stats.pending, LimitedByOthers, "standing by, since another replay forwards"
	f.opts.Progress(p)
}

// beginEpoch saves the routes, and makes a writer that fences all earlier ones.
func (f *forwarder) beginEpoch(ctx context.Context, old store.Forwarding) (err error) {
	id, epoch := old.Writer, old.Epoch+1
	// An identity is one cluster's, which only a topic that is known shows this to be.
	if old.Epoch == 0 || epoch == math.MaxInt16 || len(f.isNew) == len(f.topics) {
		if id, err = f.to.NewWriterID(ctx); err != nil {
			return err
		}
		epoch = 1
	}
	f.writer = f.to.Writer(id, epoch)
	return f.spill.Update(ctx, store.Lock{Spill: true, Worker: f.worker, Parts: store.IDs(f.parts)}, func(tx *store.Tx) error {
		now := &tx.Settings.Forwarding
		now.Group, now.Address, now.Topics, now.Writer, now.Epoch, now.Undone = f.to.Group(), f.log.Address(), f.topics, id, epoch, false
		return nil
	})
}

// write sends the items, and sets the At of those that it gives no error.
func (f *forwarder) write(ctx context.Context, items []*schedule.Item, batch []*target.Delivery) []error {
	offsets, errs := f.writer.Append(ctx, batch)
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, it := range items {
		if errs != nil && errs[i] != nil {
			f.failed[it.ID()] = true
			f.noteRefusal(errs[i])
			continue
		}
		it.At, f.wrote = offsets[i], true
		if p := f.partitionOf(it); it.At < p.written && !f.failed[it.ID()] { // The log has lost what was there.
			p.proof.Kept.To = min(p.proof.Kept.To, it.At)
		}
		delete(f.failed, it.ID())
	}
	return errs
}

// noteRefusal lets a session start over where its writer has been fenced, unless a new one would only be fenced again.
func (f *forwarder) noteRefusal(err error) {
	if errors.Is(err, target.ErrFenced) && (f.wrote || !f.worker.Valid(time.Now())) {
		f.stopLocked(errkind.Errorf(store.ErrLeaseLost, "%v", target.ErrFenced))
	}
}

func (f *forwarder) partitionOf(it *schedule.Item) *targetPartition {
	return f.bySource[it.Topic][it.To.Number]
}

// noteWritten follows the end of a call that has written the item. The caller holds mu.
func (f *forwarder) noteWritten(it *schedule.Item, now time.Time) {
	p := f.partitionOf(it)
	p.pace.Wrote(it.At, now)
	p.written, p.awaited = max(p.written, it.At+1), max(p.awaited, it.At+1)
}

// take leases the partitions that are new, and returns those that the scheduler lacks.
func (f *forwarder) take(snap *store.Snapshot) ([]*store.Partition, error) {
	if !lo.Every(lo.Keys(f.bySource), snap.Topics()) || snap.Settings.Forwarding.InDoubt > 0 {
		return nil, errStartOver
	}
	taken, err := f.worker.Take(f.storeCtx, snap, snap.Partitions)
	f.parts = append(f.parts, taken...)
	return append(taken, lo.Filter(snap.Partitions, func(p *store.Partition, _ int) bool { return f.worker.Holds(p) && f.leases[p.ID] == nil })...), err
}

// confirm settles the forwarded records by what has been seen of the group and the log.
func (f *forwarder) confirm() error {
	f.mu.Lock()
	due, truncated := f.unconfirmed, false
	proofs := lo.SliceToMap(f.all, func(p *targetPartition) (spillway.Partition, store.Proof) {
		truncated = truncated || p.proof.Kept.To < store.All.To
		return p.Partition, store.Proof{Committed: p.proof.Committed.Within(spillway.Range{To: p.proof.Kept.To}), Kept: p.proof.Kept}
	})
	f.unconfirmed = false
	f.mu.Unlock()
	if !due && !truncated {
		return nil
	}
	delivered, err := f.worker.Confirm(f.storeCtx, f.parts, proofs)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.result.Delivered += delivered
	if err == nil && truncated {
		return errStartOver
	}
	return err
}

// resolveDoubts does to the records in doubt what Options.IfInDoubt says.
func (f *forwarder) resolveDoubts(choice string) error {
	var n int64
	if err := f.spill.Update(f.storeCtx, store.Lock{Spill: true, Worker: f.worker, Parts: store.IDs(f.parts)}, func(tx *store.Tx) (err error) {
		to := lo.Ternary(choice == InDoubtResend, spillway.Pending, spillway.Delivered)
		if n, err = tx.EndForwards(to, func(f store.Forward) bool { return f.InDoubt }); err == nil && n > 0 {
			_, err = tx.Audit("in_doubt", map[string]any{"choice": choice, "records": n})
		}
		return err
	}); err != nil {
		return err
	}
	if choice == InDoubtResend {
		f.opts.Notify("Sending again " + text.Plural(n, "record") + " in doubt. Later records of their keys may have been handled already.")
	} else {
		f.opts.Notify("Counting " + text.Plural(n, "record") + " in doubt as delivered, on your word.")
	}
	return nil
}
