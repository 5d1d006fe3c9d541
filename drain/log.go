package drain

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// logRun is a run on a [source.Log].
type logRun struct {
	*run
	log   source.Log
	spans []*span
	// partitionCounts is how many partitions each topic had when the spans were last worked out.
	partitionCounts map[string]int32
	// toldOf holds the subjects of notifyOnce.
	toldOf      []string
	becameEmpty emptyTime
	// waitEnds is zero until the run first waits for the application to stop.
	waitEnds time.Time
	watch    offsetWatch
	// whyNotClaiming says why Follow is not claiming, if it is not.
	whyNotClaiming string
	reader         fetch.Reader
	// openEvents are the events, by action, that Follow is still adding to.
	openEvents map[string]auditEvent
	// afterClaim, if set, ends each transaction that may have confirmed a claim. The spill is locked for it.
	afterClaim func(*store.Tx, source.Group) error
}

func (r *logRun) drain(ctx context.Context, stored []*store.Partition) error {
	if r.opts.Missed != "" {
		return r.settleMissed(ctx, stored)
	}
	err := r.planAndDrain(ctx, stored)
	if errors.Is(err, errReplaced) && ctx.Err() == nil {
		return r.settleTruncation(ctx, err)
	}
	return err
}

func (r *logRun) planAndDrain(ctx context.Context, stored []*store.Partition) error {
	if err := r.plan(ctx, stored); err != nil {
		return err
	}
	if err := r.lookAsWatch(ctx, stored); err != nil {
		return err
	}
	if err := r.register(ctx, r.spans); err != nil {
		return err
	}
	if blocked, err := r.blockBeforeStop(ctx); blocked || err != nil {
		return err
	}
	if r.opts.Follow {
		return r.asWorker(ctx, (&follower{logRun: r, checked: time.Now()}).follow)
	}
	return r.asWorker(ctx, r.copyAndClaim)
}

// register creates the spill if need be, and notes where each span comes from.
func (r *logRun) register(ctx context.Context, spans []*span) error {
	var names []spillway.Partition
	var parts []source.Partition
	for _, s := range spans {
		names, parts = append(names, s.part.Partition), append(parts, s.part)
	}
	rows, err := r.create(ctx, names)
	if err != nil {
		return err
	}
	for _, s := range spans {
		s.id = rows[s.part.Partition].ID
	}
	return r.spill.Update(ctx, store.Lock{Parts: idsOf(spans)}, func(tx *store.Tx) error {
		for _, s := range spans {
			p := tx.Partition(s.id)
			if p.Protection != nil {
				adoptTopic(p, s.part)
				p.Protection.Added = false
			}
			if p.TopicID == "" {
				p.TopicID = s.part.TopicID
			} else if s.part.TopicID != "" && s.part.TopicID != p.TopicID {
				return r.checkExtents([]*store.Partition{p}, parts)
			}
			p.PartitionCount = cmp.Or(p.PartitionCount, r.partitionCounts[p.Topic])
			// While a watch tracks the group, the origin moves only by its rule. This run's may be older than the watch's last look.
			if p.Origin == nil || s.origin < *p.Origin && (p.Protection == nil || !p.Protection.Tracking || p.Protection.Unplaced) {
				p.Origin = new(s.origin)
			}
		}
		return nil
	})
}

func (r *logRun) copyAndClaim(ctx context.Context) error {
	if r.opts.Stop != nil && !r.stopped {
		if err := r.copyAndStop(ctx); err != nil {
			return err
		}
	}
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
			gone, err := r.awaitEmpty(ctx)
			if err != nil {
				return err
			} else if gone {
				continue
			}
			r.blocked, r.members = BlockedLiveMembers, found.members
		case found.offsetsMoving:
			again, err := r.keepWatching(ctx)
			if err != nil {
				return err
			} else if again {
				continue
			}
			r.blocked = BlockedGroupMoved
		case len(found.movedBack) > 0:
			r.blocked = BlockedGroupMoved
		case len(found.gaps) > 0:
			r.blocked = BlockedUnstagedGap
		default:
			if len(found.expired) > 0 {
				r.blocked = BlockedExpired
			}
			return r.watchClaim(ctx)
		}
		return nil
	}
}

func (r *logRun) readGroup(ctx context.Context) (source.Group, error) {
	return withRetry(ctx, r.run, func() (source.Group, error) { return r.effectiveGroup(ctx) })
}

// effectiveGroup reads the group with the offsets from which the application would go on. Live members look for a truncation by themselves.
func (r *logRun) effectiveGroup(ctx context.Context) (source.Group, error) {
	group, err := r.fetchGroup(ctx)
	if err != nil || len(group.Members) > 0 {
		return group, err
	}
	return group, r.applyTruncations(ctx, group, namesOf(r.spans))
}

// fetch is Fetch that rides out an outage.
func (r *logRun) fetch(ctx context.Context, p source.Partition, want spillway.Range, emit func(source.Batch) error) error {
	return r.retry(ctx, func() error { return r.reader.Fetch(ctx, r.log, p, &want, emit) })
}

func namesOf(spans []*span) []spillway.Partition {
	return lo.Map(spans, func(s *span, _ int) spillway.Partition { return s.part.Partition })
}

func idsOf(spans []*span) []int64 {
	return lo.Map(spans, func(s *span, _ int) int64 { return s.id })
}
