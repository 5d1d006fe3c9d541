package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// commitsFor gives each offset the leader epoch of the record before it. The epoch that was staged comes
// first: the broker's may be a later leader's by now, and would hide a truncation from the consumer.
func (r *logRun) commitsFor(ctx context.Context, offsets map[spillway.Partition]int64, rows map[spillway.Partition]*store.Partition,
	extents map[spillway.Partition]source.Partition,
) (map[spillway.Partition]source.Commit, error) {
	commits := make(map[spillway.Partition]source.Commit, len(offsets))
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for p, offset := range offsets {
		group.Go(func() (err error) {
			commit, extent := source.Commit{Offset: offset}, extents[p]
			if last := rows[p].LastEpoch; last != nil && last.End == offset {
				commit.Epoch = &last.Number
			} else if at := max(offset-1, extent.Start); at < extent.End { // At the log's start, the first record's serves as well.
				commit.Epoch, err = r.epochAt(ctx, extent, at)
			}
			mu.Lock()
			defer mu.Unlock()
			commits[p] = commit
			return err
		})
	}
	return commits, group.Wait()
}

func (r *logRun) commit(ctx context.Context, commits map[spillway.Partition]source.Commit) error {
	if log, ok := r.log.(source.EpochLog); ok {
		return log.CommitWithEpochs(ctx, r.opts.Group, commits)
	}
	offsets := lo.MapValues(commits, func(c source.Commit, _ spillway.Partition) int64 { return c.Offset })
	return r.log.Commit(ctx, r.opts.Group, offsets)
}

// ownCommits returns the partitions whose commit is that of a claim or an undo, of any spill in the store.
// Only the store can tell: a mark in the metadata would reach consumers that parse it.
func (r *logRun) ownCommits(ctx context.Context, group source.Group) (map[spillway.Partition]bool, error) {
	spills, err := r.store.Spills(ctx)
	if err != nil {
		return nil, err
	}
	own := map[spillway.Partition]bool{}
	for _, spill := range spills {
		if spill.Group != r.opts.Group {
			continue
		}
		snap, err := spill.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		for _, p := range snap.Partitions {
			c, ok := group.Commits[p.Partition]
			claimed := p.Claim != nil && p.Claim.Offset == c.Offset && p.Claim.Epoch != nil && c.Epoch != nil && *p.Claim.Epoch == *c.Epoch
			if ok && (claimed || p.Intent != nil && p.Intent.To == c.Offset) {
				own[p.Partition] = true
			}
		}
	}
	return own, nil
}

// byHand reports whether a consumer that is no member, and not a claim, has left the epochs in the group's commits.
func (r *logRun) byHand(ctx context.Context, group source.Group) (bool, error) {
	if !group.ByHand || len(group.Commits) == 0 {
		return group.ByHand, nil
	}
	own, err := r.ownCommits(ctx, group)
	for p, c := range group.Commits {
		if c.Epoch != nil && !own[p] {
			return true, err
		}
	}
	return false, err
}

// applyTruncations moves group.Offsets back where a commit's epoch ends before its offset, as a consumer would on
// its start. A claim from the offset itself would skip what was written since the truncation, and erase the sign of it.
//
// Some clients go on committing an epoch that they once found, so another's commit needs [Options.IfTruncated].
func (r *logRun) applyTruncations(ctx context.Context, group source.Group, parts []spillway.Partition) error {
	epochs := map[spillway.Partition]int32{}
	for _, p := range parts {
		if c := group.Commits[p]; c.Epoch != nil && r.opts.IfTruncated != TruncatedIgnore {
			epochs[p] = *c.Epoch
		}
	}
	ends, err := r.epochEnds(ctx, epochs)
	maps.DeleteFunc(ends, func(p spillway.Partition, e source.EpochEnd) bool { return e.End >= group.Commits[p].Offset })
	if err != nil || len(ends) == 0 {
		return err
	}
	own, err := r.ownCommits(ctx, group)
	if err != nil {
		return err
	}
	var sure, unsure []string
	for _, p := range slices.SortedFunc(maps.Keys(ends), spillway.Partition.Compare) {
		place := fmt.Sprintf("%s from %d to %d", p, group.Commits[p].Offset, ends[p].End)
		if own[p] || r.opts.IfTruncated == TruncatedClaim {
			sure, group.Offsets[p] = append(sure, place), ends[p].End
		} else {
			unsure = append(unsure, place)
		}
	}
	name := text.Safe(r.opts.Group)
	if len(sure) > 0 {
		r.notifyOnce("truncation", "The log was truncated below the offsets of group %s, so the drain goes back as its consumers would: %s.", name, listOf(sure))
	}
	if len(unsure) == 0 {
		return nil
	}
	doubt := fmt.Sprintf("the leader epochs in the offsets of group %s say that the log was truncated, and that its consumers must go back: %s. "+
		"If there was an unclean leader election, drain from there with --if-truncated claim. If not, the application's client commits old epochs: give --if-truncated ignore", name, listOf(unsure))
	if r.opts.CopyOnly {
		r.notifyOnce("doubt", "A claim will need a choice, since %s.", doubt)
		return nil
	}
	return errkind.Usage("a claim could skip records, since %s", doubt)
}

// notifyOnce is notify for what each round of a run may come across again.
func (r *logRun) notifyOnce(subject, format string, args ...any) {
	if !slices.Contains(r.toldOf, subject) {
		r.toldOf = append(r.toldOf, subject)
		r.notify(format, args...)
	}
}
