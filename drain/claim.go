package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// step is a moment of a claim after which a crash leaves something different behind.
type step string

const (
	stepStaged    step = "staged"    // all is staged, and the group has been read again
	stepIntended  step = "intended"  // the intents are in the store
	stepCommitted step = "committed" // the broker has answered the commit
	stepReadBack  step = "read-back" // the group has been read back
	stepConfirmed step = "confirmed" // the store knows the outcome
	stepStopped   step = "stopped"   // a skip has stopped the consumers
	stepDead      step = "dead"      // a skip has made a forwarded record dead
)

// promptRefusal is too short for a client to have timed a commit out and sent it again.
const promptRefusal = 2 * time.Second

func (r *run) at(s step) error {
	if r.opts.atStep == nil {
		return nil
	}
	return r.opts.atStep(s)
}

// obstacles is what kept partitions from being claimed.
type obstacles struct {
	// rewound means that a span has grown downward, and must be copied first.
	rewound bool
	// active means that the group has members. Some may have come and gone unseen.
	active  bool
	members []source.Member
	// offsetsMoving means that the group must be watched for longer: see [offsetWatch].
	offsetsMoving bool
	// gaps, movedBack and expired name partitions.
	gaps, movedBack, expired []string
}

// claim takes each span's partition in its turn, and claims what it can.
func (r *logRun) claim(ctx context.Context) (found obstacles, err error) {
	for left := slices.Clone(r.spans); len(left) > 0; {
		snap, err := r.spill.Snapshot(ctx)
		if err != nil {
			return found, err
		}
		rows := byName(snap.Partitions)
		var wanted []*store.Partition
		for _, s := range left {
			if rows[s.part.Partition] == nil {
				return found, r.purged()
			}
			wanted = append(wanted, rows[s.part.Partition])
		}
		taken, err := r.worker.Take(ctx, snap, wanted)
		if err != nil {
			return found, err
		}
		var mine []*span
		held := byName(taken)
		left = slices.DeleteFunc(left, func(s *span) bool {
			ours := held[s.part.Partition] != nil || r.worker.Holds(rows[s.part.Partition])
			if ours {
				mine = append(mine, s)
			}
			return ours
		})
		if len(mine) == 0 {
			r.note(WaitingForOthers, "waiting for another drain's partitions")
			if err := sleep(ctx, poll); err != nil {
				return found, err
			}
			continue
		}
		if err := r.claimWithRetry(ctx, mine, &found); err != nil {
			return found, err
		}
		if len(left) > 0 || found.active || found.offsetsMoving { // Another drain may be waiting for these.
			if err := r.worker.Release(ctx, idsOf(mine)); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

func (r *logRun) claimWithRetry(ctx context.Context, spans []*span, found *obstacles) error {
	before := *found
	return r.retry(ctx, func() error {
		*found = before
		return r.claimLeased(ctx, spans, found)
	})
}

// claimLeased makes one claim: intent, commit, read back, confirm.
func (r *logRun) claimLeased(ctx context.Context, spans []*span, found *obstacles) error {
	snap, err := r.checkAgain(ctx)
	if err != nil {
		return err
	}
	group, err := r.effectiveGroup(ctx)
	if err != nil {
		return err
	}
	rows := byName(snap.Partitions)
	if err := r.readStarts(ctx, spans, group, rows); err != nil {
		return err
	}
	r.watch.observe(group, spans, rows)
	if err := cmp.Or(r.at(stepStaged), ctx.Err()); err != nil {
		return err
	}
	// An interrupt from here on would leave an intent open for no good reason.
	ctx, cancel := withGrace(ctx)
	defer cancel()
	intended, err := r.intend(ctx, spans, group, found)
	if err != nil || len(intended) == 0 {
		return err
	}
	if err := r.at(stepIntended); err != nil {
		return err
	}
	offsets, extents := map[spillway.Partition]int64{}, map[spillway.Partition]source.Partition{}
	for _, m := range intended {
		offsets[m.Partition] = m.After
	}
	for _, s := range spans {
		extents[s.part.Partition] = s.part
	}
	r.warnOfMetadata(group, slices.SortedFunc(maps.Keys(offsets), spillway.Partition.Compare))
	commits, err := r.commitsFor(ctx, offsets, rows, extents)
	if err != nil {
		return inDoubt(err)
	}
	if err := r.awaitValid(ctx); err != nil {
		return err
	}
	sent := time.Now()
	failed := r.commit(ctx, commits)
	refused := errors.Is(failed, source.ErrGroupActive)
	// The refusal may be that of a second try, and the first may still take effect.
	surelyRefused := refused && !errors.Is(failed, source.ErrUnavailable) && time.Since(sent) < promptRefusal
	if err := r.at(stepCommitted); err != nil {
		return err
	}
	if group, err = r.readGroup(ctx); err != nil {
		return inDoubt(cmp.Or(failed, err))
	}
	if err := r.at(stepReadBack); err != nil {
		return err
	}
	short, err := r.conclude(ctx, intended, group, surelyRefused)
	if errors.Is(err, spillway.ErrCommitsLost) {
		return withMovesToRevert(err, intended)
	} else if err != nil {
		return inDoubt(err)
	}
	switch {
	case len(short) == 0:
	case refused || failed == nil && len(group.Members) > 0:
		found.active, found.members = true, group.Members
	case failed == nil:
		found.movedBack = append(found.movedBack, short...)
		r.watch.sign()
	case errors.Is(failed, source.ErrUnavailable):
		return failed
	default:
		return inDoubt(failed)
	}
	return r.at(stepConfirmed)
}

// withMovesToRevert adds the moves to the error of a store that has lost commits, and may no longer know of them.
func withMovesToRevert(err error, intended []intendedMove) error {
	var moves []string
	for _, m := range intended {
		moves = append(moves, fmt.Sprintf("%s from %d to %d", m.Partition, m.Before, m.After))
	}
	return fmt.Errorf("%w. This drain has just asked the broker to move the group, which you must move back: %s", err, strings.Join(moves, ", "))
}

func inDoubt(err error) error {
	return fmt.Errorf("the records are staged, but their claim is not confirmed, and stays open until this drain is run again: %w", err)
}

// checkAgain makes sure that the offsets about to be committed still name the staged records.
func (r *logRun) checkAgain(ctx context.Context) (*store.Snapshot, error) {
	snap, err := r.spill.Snapshot(ctx)
	if err != nil || r.opts.Follow { // Each of its rounds begins with the same checks.
		return snap, err
	}
	now, err := r.log.Partitions(ctx, r.opts.Topics)
	if err != nil {
		return nil, err
	}
	if added := r.unseen(now); len(added) > 0 {
		r.notifyOnce("added", "The broker has gained %s meanwhile, which this drain leaves to the application. To take that too, run it again.", listOf(added))
	}
	return snap, r.checkLog(ctx, snap.Partitions, now, true)
}

// awaitValid returns once no other drain can have taken this one's leases. The broker does not check them.
func (r *run) awaitValid(ctx context.Context) error {
	for !r.worker.Valid(time.Now()) {
		if err := cmp.Or(r.worker.Err(), sleep(ctx, poll)); err != nil {
			return err
		}
	}
	return nil
}
