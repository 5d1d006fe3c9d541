package drain

import (
	"context"
	"fmt"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// logRun is a run on a [source.Log].
type logRun struct {
	*run
	log   source.Log
	spans []*span
	// waitEnds is zero until the run first waits for members to leave.
	waitEnds time.Time
	progress Progress
}

func (r *logRun) drain(ctx context.Context, stored []*store.Partition) error {
	if err := r.plan(ctx, stored); err != nil {
		return err
	}
	if err := r.enrol(ctx); err != nil {
		return err
	}
	return r.asWorker(ctx, r.copyAndClaim)
}

// enrol creates the spill if need be, and notes where each span comes from.
func (r *logRun) enrol(ctx context.Context) error {
	var names []spillway.Partition
	var parts []source.Partition
	for _, s := range r.spans {
		names, parts = append(names, s.part.Partition), append(parts, s.part)
	}
	rows, err := r.create(ctx, names)
	if err != nil {
		return err
	}
	for _, s := range r.spans {
		s.id = rows[s.part.Partition].ID
	}
	return r.spill.Update(ctx, store.Lock{Parts: idsOf(r.spans)}, func(tx *store.Tx) error {
		for _, s := range r.spans {
			p := tx.Partition(s.id)
			if p.TopicID == "" {
				p.TopicID = s.part.TopicID
			} else if s.part.TopicID != "" && s.part.TopicID != p.TopicID {
				return r.checkExtents([]*store.Partition{p}, parts)
			}
			if p.Origin == nil || s.origin < *p.Origin {
				p.Origin = new(s.origin)
			}
		}
		return nil
	})
}

func (r *logRun) copyAndClaim(ctx context.Context) error {
	for {
		if err := r.copy(ctx); err != nil || r.opts.Group == "" || r.opts.CopyOnly {
			return err
		}
		found, err := r.claim(ctx)
		switch {
		case err != nil:
			return err
		case found.rewound:
			continue
		case found.active:
			gone, err := r.awaitEmpty(ctx, found.members)
			if err != nil {
				return err
			} else if gone {
				continue
			}
			r.blocked, r.members = BlockedLiveMembers, found.members
		case len(found.movedBack) > 0:
			r.blocked = BlockedGroupMoved
			r.notify("Something moved group %s back in %s during the claim. Stop any consumer that assigns its partitions by hand, then run the same command again.",
				text.Safe(r.opts.Group), listOf(found.movedBack))
		case len(found.gaps) > 0:
			r.blocked = BlockedUnstagedGap
			r.notify("In %s, group %s stands before records that are not staged, and a claim would skip them. Drain again without --from and --max-records.",
				listOf(found.gaps), text.Safe(r.opts.Group))
		}
		return nil
	}
}

// awaitEmpty waits, for as long as Wait allows, until the group has no members.
func (r *logRun) awaitEmpty(ctx context.Context, members []source.Member) (gone bool, err error) {
	if r.opts.Wait == 0 {
		return false, nil
	}
	if r.waitEnds.IsZero() {
		r.waitEnds = time.Now().Add(r.opts.Wait)
		r.notify("All is staged. Waiting up to %s for the members of group %s to leave: stop the application now.",
			text.Duration(r.opts.Wait), text.Safe(r.opts.Group))
	}
	for time.Now().Before(r.waitEnds) {
		r.report(Progress{r.progress.Done, r.progress.Total, "waiting for " + text.Plural(int64(len(members)), "member") + " to leave"})
		if err := sleep(ctx, min(2*poll, time.Until(r.waitEnds))); err != nil {
			return false, err
		}
		group, err := r.readGroup(ctx)
		if members = group.Members; err != nil || len(members) == 0 {
			return err == nil, err
		}
	}
	return false, nil
}

func (r *logRun) readGroup(ctx context.Context) (group source.Group, err error) {
	err = r.patiently(ctx, func() error {
		group, err = r.log.Group(ctx, r.opts.Group)
		return err
	})
	return group, err
}

// fetch is Fetch that rides out an outage. It holds the source to its word,
// since a range that was passed over would be claimed as if it were empty.
func (r *logRun) fetch(ctx context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	return r.patiently(ctx, func() error {
		if want.Len() == 0 {
			return nil
		}
		from := want.From
		err := r.log.Fetch(ctx, p, want, func(b source.Batch) error {
			n := len(b.Records)
			if b.From != want.From || b.To < b.From || b.To > want.To || n > 0 && (b.Records[0].Offset < b.From || b.Records[n-1].Offset >= b.To) {
				return fmt.Errorf("cannot read %s: asked for offsets %d to %d, the source answered with others. Please report this as a bug", p.Partition, want.From, want.To)
			}
			want.From = b.To
			return emit(b)
		})
		if err == nil && want.From == from {
			return fmt.Errorf("cannot read %s at offset %d: %w (it sent nothing)", p.Partition, from, source.ErrUnavailable)
		}
		return err
	})
}

func idsOf(spans []*span) []int64 {
	ids := make([]int64, len(spans))
	for i, s := range spans {
		ids[i] = s.id
	}
	return ids
}
