package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// UndoOptions says what to give back.
type UndoOptions struct {
	// Spill may be left out where the store holds one.
	Spill string
	// Partitions limits the undo to these partitions of each topic.
	Partitions []int32
	// DryRun changes nothing.
	DryRun bool
	// Force goes ahead though the application will see records twice.
	Force bool
	// Confirm sees what would be done, before anything is. Its error ends the undo.
	Confirm func(UndoResult) error
	// Progress counts the records looked for at the broker. Notify hears of outages, and of the offsets' metadata.
	Progress func(Progress)
	Notify   func(message string)

	atStep func(step) error
	quiet  time.Duration
}

// UndoResult is the spill's ledger, and what an undo did or would do.
type UndoResult struct {
	staging.Ledger
	Group      string   `json:"group"`
	Partitions []Rewind `json:"partitions"`
	// Blocked is empty, or why nothing was given back: one of the Blocked constants.
	Blocked string          `json:"blocked"`
	Members []source.Member `json:"members"`
	// ToGroup, if not empty, is the group that some of the records are forwarded to. It may have handled them.
	ToGroup string `json:"to_group,omitempty"`
	// Undone means that the group has been moved, and the records are released.
	Undone bool `json:"undone"`
}

// Rewind is the undo of one partition.
type Rewind struct {
	Move
	// Undelivered counts the records that go back: pending, forwarded, held, dead and degraded ones.
	Undelivered int64 `json:"undelivered"`
	// Twice is at most how many the application will see that it or a replay has handled already. Forwarded ones count.
	Twice int64 `json:"twice"`
	// Dropped counts the filtered, superseded and discarded records that it will see as well.
	Dropped int64 `json:"dropped"`
	// Gone counts the undelivered records that the broker no longer has.
	Gone int64 `json:"gone"`

	id int64
	// sinceUndo is the part of Twice that the application may have consumed after an undo that was cut short.
	sinceUndo int64
	// metadata is what the consumer had committed with the offset After.
	metadata string
}

// Total adds up the partitions' counts.
func (r UndoResult) Total() (sum Rewind) {
	for _, p := range r.Partitions {
		sum.Undelivered, sum.Twice, sum.Dropped, sum.Gone = sum.Undelivered+p.Undelivered, sum.Twice+p.Twice, sum.Dropped+p.Dropped, sum.Gone+p.Gone
	}
	return sum
}

// Undo moves the group back to the lowest undelivered record of each partition,
// and then releases the undelivered records. Until the broker has confirmed the
// move they stay Spillway's, so a crash leaves a repeat, never a gap.
//
// If it may not go ahead, the error is nil and [UndoResult.Blocked] says why.
func Undo(ctx context.Context, src source.Source, st *staging.Store, opts UndoOptions) (UndoResult, error) {
	u := &undoRun{UndoResult: UndoResult{Partitions: []Rewind{}, Members: []source.Member{}}, opts: opts}
	r, snap, err := reopen(ctx, store.Of(st), src, Options{
		Spill: opts.Spill, Partitions: opts.Partitions, Progress: opts.Progress, Notify: opts.Notify, atStep: opts.atStep, quiet: opts.quiet,
	})
	switch {
	case err != nil:
		return u.UndoResult, err
	case r.log == nil && src != nil && r.opts.Group != "":
		return u.UndoResult, errkind.Usage("undo is impossible with %s: Spillway cannot move a group back on this kind of broker. Deliver the records with spillway replay", r.address)
	case r.log == nil && src != nil:
		return u.UndoResult, errkind.Usage("undo is impossible with %s: a queue forgets a message once it is claimed. Deliver the records with spillway replay", r.address)
	case r.log == nil || r.opts.Group == "":
		return u.UndoResult, errkind.Usage("spill %s has no group to give records back to, and has moved none", r.opts.Spill)
	}
	u.r, u.Group = r, r.opts.Group
	if u.Ledger, err = st.Ledger(ctx, r.spill.Name); err != nil {
		return u.UndoResult, err
	}
	if err := u.run(ctx, snap); err != nil || !u.Undone {
		return u.UndoResult, err
	}
	ctx, cancel := withGrace(ctx)
	defer cancel()
	u.Ledger, err = st.Ledger(ctx, r.spill.Name)
	return u.UndoResult, err
}

// undoRun is one call of Undo.
type undoRun struct {
	UndoResult
	opts     UndoOptions
	r        *logRun
	replayer *store.Worker // r.worker has the other leases
}

func (u *undoRun) run(ctx context.Context, snap *store.Snapshot) (err error) {
	if anyRunning(snap) {
		u.Blocked = BlockedRunning
		if !u.opts.DryRun {
			return nil
		}
	}
	if !u.opts.DryRun {
		for role, worker := range map[store.Role]**store.Worker{store.Drainer: &u.r.worker, store.Replayer: &u.replayer} {
			if *worker, err = u.r.spill.Join(ctx, role); err != nil {
				return err
			}
			defer (*worker).Leave()
		}
		if snap, err = u.leaseAll(ctx); err != nil || u.Blocked != "" {
			return err
		}
	}
	group, err := u.plan(ctx, snap)
	if err != nil || u.Blocked != "" || u.opts.DryRun || len(u.Partitions) == 0 {
		return err
	}
	if u.opts.Confirm != nil {
		if err := u.opts.Confirm(u.UndoResult); err != nil {
			return err
		}
	}
	return u.rewind(ctx, group, byName(snap.Partitions))
}

// leaseAll takes both leases of every partition, and returns the spill as it then stands.
func (u *undoRun) leaseAll(ctx context.Context) (*store.Snapshot, error) {
	for _, w := range []*store.Worker{u.r.worker, u.replayer} {
		snap, err := u.r.spill.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		taken, err := w.Take(ctx, snap, snap.Partitions)
		if err != nil {
			return nil, err
		}
		if len(taken) < len(snap.Partitions) {
			u.Blocked = BlockedRunning
		}
	}
	return u.r.spill.Snapshot(ctx)
}

// update runs fn for each partition, in one transaction under both leases, and then last.
func (u *undoRun) update(ctx context.Context, fn func(*store.Tx, *store.Partition, Rewind) error, last func(*store.Tx) error) error {
	lock := store.Lock{Spill: true, Worker: u.r.worker}
	for _, w := range u.Partitions {
		lock.Parts = append(lock.Parts, w.id)
	}
	return u.r.spill.Update(ctx, lock, func(tx *store.Tx) error {
		for _, w := range u.Partitions {
			p := tx.Partition(w.id)
			if !u.replayer.Holds(p) {
				return errkind.Errorf(store.ErrLeaseLost, "a replay has taken over %s", p.Partition)
			}
			if err := fn(tx, p, w); err != nil {
				return err
			}
		}
		return last(tx)
	})
}

// rewind makes the move: intent, commit, read back, release.
func (u *undoRun) rewind(ctx context.Context, planned source.Group, rows map[spillway.Partition]*store.Partition) error {
	r := u.r
	group, err := r.readGroup(ctx)
	if err != nil {
		return err
	}
	if len(group.Members) > 0 {
		u.Blocked, u.Members = BlockedLiveMembers, group.Members
		return nil
	}
	if !maps.Equal(group.Offsets, planned.Offsets) {
		u.Blocked = BlockedGroupMoved
		return nil
	}
	extents, err := r.extents(ctx)
	if err != nil {
		return err
	}
	if err := cmp.Or(u.stillThere(ctx, rows, extents), r.at(stepStaged), ctx.Err()); err != nil || u.Blocked != "" {
		return err
	}
	offsets, moves := map[spillway.Partition]int64{}, []Move{}
	for _, w := range u.Partitions {
		moves = append(moves, w.Move)
		if w.After != w.Before {
			offsets[w.Partition] = w.After
		}
	}
	commits, err := r.commitsFor(ctx, offsets, rows, extents)
	if err != nil {
		return err
	}
	for _, w := range u.Partitions {
		if c, ok := commits[w.Partition]; ok {
			c.Metadata = w.metadata
			commits[w.Partition] = c
		}
	}
	ctx, cancel := withGrace(ctx)
	defer cancel()
	if err := u.update(ctx, func(_ *store.Tx, p *store.Partition, w Rewind) error {
		keepMetadata(p, group)
		if from := max(w.Before, *p.Origin); from > w.After {
			p.Intent = &store.Intent{From: from, To: w.After}
		}
		return nil
	}, func(tx *store.Tx) error {
		_, err := tx.Audit("undo_begin", map[string]any{"group": u.Group, "moves": moves})
		return err
	}); err != nil {
		return err
	}
	if group, err = u.commit(ctx, commits); err == nil {
		err = u.watchMove(ctx)
	}
	if err != nil {
		return fmt.Errorf("the undo is not finished, and the records are still Spillway's: %w. Run undo again, or spillway drain to keep them", err)
	}
	return u.release(ctx, moves, group)
}

// commit moves the group, and returns it as read back. It fails unless no undelivered record is behind it.
func (u *undoRun) commit(ctx context.Context, commits map[spillway.Partition]source.Commit) (group source.Group, err error) {
	r := u.r
	if err := r.at(stepIntended); err != nil {
		return group, err
	}
	err = r.retry(ctx, func() error {
		if err := r.awaitValid(ctx); err != nil {
			return err
		}
		failed := r.commit(ctx, commits)
		if err := r.at(stepCommitted); err != nil {
			return err
		}
		if group, err = r.fetchGroup(ctx); err != nil {
			return err
		}
		if slices.ContainsFunc(u.Partitions, func(w Rewind) bool { return offsetOf(group, w.Partition) != w.After }) {
			return cmp.Or(failed, errors.New("something else moved group "+text.Safe(u.Group)+" at the same time"))
		}
		return r.at(stepReadBack)
	})
	return group, err
}

// watchMove returns nil if the move lasts. A consumer that assigns its partitions
// by hand ignores it and commits its own place again, past the records about to be released.
func (u *undoRun) watchMove(ctx context.Context) error {
	r := u.r
	for ends := time.Now().Add(r.opts.quiet); time.Now().Before(ends); {
		r.note(WaitingForOffsets, noteWatching)
		if err := sleep(ctx, min(2*poll, r.opts.quiet)); err != nil {
			return err
		}
		group, err := r.readGroup(ctx)
		if err != nil || len(group.Members) > 0 { // They joined after the move, and so began there.
			return err
		}
		if slices.ContainsFunc(u.Partitions, func(w Rewind) bool { return offsetOf(group, w.Partition) > w.After }) {
			return errors.New("group " + text.Safe(u.Group) + " has moved forward again without members, as under a consumer that assigns its partitions by hand. Stop that consumer")
		}
		if slices.ContainsFunc(u.Partitions, func(w Rewind) bool { return offsetOf(group, w.Partition) == noOffset }) {
			return errors.New("the offsets of group " + text.Safe(u.Group) + " have just expired or been deleted, so the application would not start at them")
		}
	}
	return nil
}

func (u *undoRun) release(ctx context.Context, moves []Move, group source.Group) error {
	var released int64
	err := u.update(ctx, func(tx *store.Tx, p *store.Partition, w Rewind) error {
		if w.id == u.Partitions[0].id {
			released = 0
		}
		n, err := tx.GiveBack(p, w.After)
		released += n
		p.Intent, p.Origin, p.Claim = nil, new(w.After), u.r.becameEmpty.claimOf(group, p.Partition, w.After, w.After != w.Before)
		return err
	}, func(tx *store.Tx) (err error) {
		tx.Settings.Recovery.Stopped = false // The application is a person's to start now.
		if released > 0 {                    // A transaction that runs again after its commit finds none.
			_, err = tx.Audit("undo", map[string]any{"group": u.Group, "moves": moves, "released": released, "twice": u.Total().Twice})
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the group has been moved back, but its records are not released, so a replay would repeat them: %w. Run undo again", err)
	}
	u.Undone = true
	return u.r.at(stepConfirmed)
}
