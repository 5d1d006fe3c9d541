package drain

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// defaultQuiet outlasts the 5 s between the automatic commits of Kafka's clients.
var defaultQuiet = 6 * time.Second

const noteWatching = "watching for a consumer that assigns its partitions by hand"

// offsetWatch looks for a consumer that assigns its partitions by hand. It is no
// member, so the broker takes a claim that it will ignore: both then deliver.
// A group that gives no sign of one is claimed without delay.
type offsetWatch struct {
	quiet time.Duration
	// seen is where the group last stood without members.
	seen  map[spillway.Partition]int64
	signs int
	last  time.Time // of the last sign
}

func (w *offsetWatch) begin(group source.Group, quiet time.Duration) {
	*w = offsetWatch{quiet: quiet, seen: map[spillway.Partition]int64{}}
	if len(group.Members) == 0 {
		maps.Copy(w.seen, group.Offsets)
		if group.ByHand {
			w.sign()
		}
	}
}

func (w *offsetWatch) sign() { w.signs, w.last = w.signs+1, time.Now() }

// offsetsMoving reports whether the last sign is too recent for a claim.
func (w *offsetWatch) offsetsMoving() bool { return w.signs > 0 && time.Since(w.last) < w.quiet }

// observe notes moves that neither a member nor a drain made. The spans must be leased, and rows read under that lease.
func (w *offsetWatch) observe(group source.Group, spans []*span, rows map[spillway.Partition]*store.Partition) {
	if len(group.Members) > 0 {
		w.begin(group, w.quiet)
		return
	}
	moved := false
	for _, s := range spans {
		p, offset := rows[s.part.Partition], offsetOf(group, s.part.Partition)
		if p == nil {
			continue
		}
		ours := p.Intent != nil && p.Intent.To == offset || p.Claim != nil && p.Claim.Offset == offset
		if before, ok := w.seen[p.Partition]; ok && offset != before && offset != noOffset && !ours {
			moved = true
		}
		w.seen[p.Partition] = offset
	}
	if moved {
		w.sign()
	}
}

// keepWatching waits a moment before the next try of a claim. One sign may be
// the last commit of a consumer that has stopped; after two, only Wait goes on.
func (r *logRun) keepWatching(ctx context.Context) (again bool, err error) {
	if r.watch.signs > 1 {
		r.startWait("the offsets of group " + text.Safe(r.opts.Group) + " to stand still")
		if r.waitIsOver() {
			return false, nil
		}
	}
	r.note(WaitingForOffsets, noteWatching)
	return true, sleep(ctx, min(2*poll, r.watch.quiet))
}

// watchClaim sees whether the claim lasts, where there has been a sign. A
// consumer that is stuck commits the same offset each time, and shows only now.
func (r *logRun) watchClaim(ctx context.Context) error {
	if r.watch.signs == 0 || len(r.moves) == 0 {
		return nil
	}
	for ends := time.Now().Add(r.watch.quiet); time.Now().Before(ends); {
		r.note(WaitingForOffsets, noteWatching)
		if err := sleep(ctx, min(2*poll, r.watch.quiet)); err != nil {
			return err
		}
		group, err := r.readGroup(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(r.moves, func(m Move) bool {
			offset := offsetOf(group, m.Partition)
			return offset != noOffset && offset < m.After
		}) {
			r.blocked = BlockedGroupMoved
			break
		}
	}
	return nil
}
