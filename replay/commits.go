package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// observeEvery is the least time between two looks at the group, and extentsEvery the most between two at its topics.
const observeEvery, extentsEvery = 100 * time.Millisecond, time.Second

// blindAfter is how long the group may go unseen before what was seen of it is out of date.
const blindAfter = 5 * time.Second

// groupState is what a forwarder has last seen of its group.
type groupState struct {
	members     int
	rebalancing bool
	// errLook is why the last look failed, if it did, and seen is when one last succeeded.
	errLook error
	seen    time.Time
	// handled counts the records that it has committed, and moved is when it last did.
	handled []sample
	moved   time.Time
	// toldStalled is how many stalled partitions a person was last told of, and when.
	toldStalled int
	toldAt      time.Time
	// toldBlind means that a person has been told that the group cannot be read.
	toldBlind bool
}

// watch follows the group until the session ends. It rides out an outage of the broker.
func (f *forwarder) watch() {
	var extents map[spillway.Partition]source.Partition
	var read time.Time
	for wait := observeEvery; concurrent.Sleep(f.callCtx, wait) == nil; {
		began := time.Now()
		if began.Sub(read) > extentsEvery {
			extents, read = nil, began
		}
		var err error
		extents, err = f.observe(f.callCtx, extents)
		wait = min(max(observeEvery, 2*time.Since(began)), extentsEvery)
		f.mu.Lock()
		if f.errLook = err; err != nil && f.callCtx.Err() == nil && !errors.Is(err, source.ErrUnavailable) {
			f.stopLocked(fmt.Errorf("cannot follow group %s, so the forwarded records stay unconfirmed: %w", text.Safe(f.to.Group()), err))
		}
		f.dispatch(time.Now())
		f.mu.Unlock()
	}
}

// observe reads the group, and gives it an offset where it lacks one. It reads the topics' extents again if the group has
// moved, or if none are given, and returns them. They must be the later, since a commit is proof only of what the log still had.
func (f *forwarder) observe(ctx context.Context, extents map[spillway.Partition]source.Partition) (map[spillway.Partition]source.Partition, error) {
	group, err := f.log.Group(ctx, f.to.Group())
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	written := lo.Map(f.all, func(p *targetPartition, _ int) int64 { return p.written })
	still := extents != nil && lo.EveryBy(f.all, func(p *targetPartition) bool {
		offset, has := group.Offsets[p.Partition]
		return has && offset == p.committed
	})
	f.mu.Unlock()
	if !still {
		all, err := f.log.Partitions(ctx, lo.Keys(f.topics))
		if err != nil {
			return nil, err
		}
		extents = lo.KeyBy(all, func(p source.Partition) spillway.Partition { return p.Partition })
	}
	f.mu.Lock()
	now, missing, handled := time.Now(), map[spillway.Partition]int64{}, 0
	changing := group.Rebalancing || len(group.Members) != f.members && !f.seen.IsZero()
	f.members, f.rebalancing = len(group.Members), group.Rebalancing
	for i, p := range f.all {
		offset, has := group.Offsets[p.Partition]
		extent := extents[p.Partition]
		valid := has && offset >= extent.Start && offset <= extent.Written
		if !still {
			f.noteExtent(p, extent, written[i])
			handled += f.noteCommit(p, extent, offset, valid, now)
		}
		if !valid {
			if p.Room = 0; p.proof.Kept.To == store.All.To {
				missing[p.Partition] = f.startOf(p, extent)
			}
			continue
		}
		if p.pace.Share(f.members, len(f.all)/len(f.topics)); changing {
			p.pace.Hold(now)
		} else if f.mayGrow(p) {
			p.pace.Grow(now)
		}
		p.Room = p.pace.Room()
	}
	if !f.seen.IsZero() && now.Sub(f.seen) > blindAfter { // What kept the broker from answering has kept the consumers from committing.
		for _, p := range f.all {
			p.pace.Excuse(now)
		}
	}
	f.seen = now
	f.countHandled(handled, now)
	f.mu.Unlock()
	switch {
	case len(missing) == 0 || !f.worker.Valid(now):
		return extents, nil
	case len(group.Members) > 0:
		return extents, errNoOffsets
	}
	if err = f.log.Commit(ctx, f.to.Group(), missing); errors.Is(err, source.ErrGroupActive) {
		err = errNoOffsets
	}
	return extents, err
}

// mayGrow reports whether a partition's window keeps records from a consumer that could want them.
func (f *forwarder) mayGrow(p *targetPartition) bool {
	delayed, _ := f.sched.Delayed() // Records that are let in and cannot be sent must not keep the others out.
	return p.pace.Room() <= 0 || p.Backlog() > 0 && p.Full() && delayed+f.sched.Failing() > 0 && !f.sched.Ready() && !f.main.open
}

// noteExtent notes a log that has lost its end, or has been made again. written must be older than the extent.
func (f *forwarder) noteExtent(p *targetPartition, extent source.Partition, written int64) {
	if extent.TopicID != f.topics[p.Topic].ID {
		p.proof.Kept.To = 0
	} else if extent.Written < written {
		p.proof.Kept.To = min(p.proof.Kept.To, extent.Written)
	}
}

// noteCommit notes what the group's offset proves, and returns how many records it has newly passed.
func (f *forwarder) noteCommit(p *targetPartition, extent source.Partition, offset int64, valid bool, now time.Time) (step int) {
	kept := extent.Start
	// A consumer whose next record is gone may jump to the end, and commit past records that are still there.
	if first, any := p.pace.First(); any && first < extent.Start {
		if valid {
			kept = offset
		} else if f.members > 0 {
			kept = p.written
		}
	}
	if kept > p.proof.Kept.From {
		p.proof.Kept.From, f.unconfirmed = kept, true
	}
	if !valid {
		return 0
	}
	if offset != p.committed {
		p.committed, p.stalledOn, f.unconfirmed = offset, "", true
	}
	p.proof.Committed = p.proof.Committed.Add(spillway.Range{From: p.proof.Kept.From, To: offset})
	return p.pace.Commit(offset, p.Backlog() > 0, now)
}

// startOf returns the offset that a group without one must start from: it skips nothing, and repeats nothing of the spill's.
func (f *forwarder) startOf(p *targetPartition, extent source.Partition) int64 {
	if f.isNew[p.Topic] && !f.wrote {
		return extent.Start
	}
	first, any := p.pace.First()
	return min(max(lo.Ternary(any, first, p.written), extent.Start), extent.Written)
}

// unfinished reports whether the group stands before the spill's last record there.
func (p *targetPartition) unfinished() bool { return p.committed < p.awaited }
