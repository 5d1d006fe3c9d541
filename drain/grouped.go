package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/fetch"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
)

// groupReceiver receives from a [source.Grouped], which hands out nothing while the group has live consumers.
type groupReceiver struct {
	baseReceiver
	*groupShared
	grouped source.Grouped
	dedup   deduplicator
	// leftAtLeast is the batch's, until a call of next has returned it.
	leftAtLeast int64
	// endHold, unless nil, ends the hold on the group that Take keeps between calls.
	endHold func()
}

// groupShared is what the receivers of a run have in common.
type groupShared struct {
	// notes are those that the user has been told.
	notes []string
	// blockedSince is when live consumers were first in the way.
	blockedSince time.Time
}

func newGroupReceiver(q *queueState, grouped source.Grouped, shared *groupShared) *groupReceiver {
	return &groupReceiver{
		baseReceiver: baseReceiver{q}, groupShared: shared, grouped: grouped,
		dedup:       deduplicator{run: q.run, maxBatch: max(q.opts.WriteBatch, defaultWriteBatch)},
		leftAtLeast: q.left + 1, // A loss may lie past the last message that was counted.
	}
}

// beginTurn does not count yet: only a Take shows that the consumers have gone.
func (g *groupReceiver) beginTurn(context.Context) {}

func (g *groupReceiver) release() {
	if g.endHold != nil {
		g.endHold()
		g.endHold = nil
	}
}

func (g *groupReceiver) count(ctx context.Context) (brokerCount, error) {
	c, err := g.countBacklog(ctx)
	c.inFlight = 0        // A group's backlog includes what is in flight.
	if g.endHold != nil { // This drain is among the consumers, and only Take tells of the others.
		c.consumers = 0
	}
	return c, err
}

// next also gives offsets to the messages that the broker has lost, so that the ledger counts them.
func (g *groupReceiver) next(ctx context.Context, p *store.Partition, limit int) (batch, error) {
	b := batch{leftAtLeast: g.leftAtLeast}
	g.leftAtLeast = 0
	for {
		t, err := g.grouped.Take(ctx, g.opts.Group, g.topic, limit)
		if err != nil {
			return b, err
		}
		if t.Release != nil {
			g.endHold = t.Release
		}
		for _, note := range t.Notes {
			if len(g.notes) < 20 && !slices.Contains(g.notes, note) {
				g.notes = append(g.notes, note)
				g.notify("%s", note)
			}
		}
		if len(t.Members) > 0 {
			g.shared, g.precounted = g.shared || g.begun, nil
			if again, err := g.waitForMembers(ctx, t); !again {
				return b, err
			}
			continue
		}
		for _, gap := range t.Gaps {
			if err := g.recordGap(ctx, gap); err != nil {
				return b, err
			}
		}
		empty := len(t.Records) == 0 && t.Lost == 0
		if t.More {
			b.leftAtLeast = max(b.leftAtLeast, int64(len(t.Records))+1)
			if empty {
				continue
			}
		}
		g.countBefore(ctx)
		if empty {
			return b, nil
		}
		taken := g.track(t.Records, t.Acknowledge)
		g.lost += t.Lost
		if t.Lost > 0 {
			lost := store.Batch{Part: p.ID, Range: spillway.Range{From: g.nextOffset, To: g.nextOffset + t.Lost}, Lost: true}
			if err := g.stage(ctx, []store.Batch{lost}, spillway.Pending, nil); err != nil {
				return b, err
			}
			g.nextOffset += t.Lost
		}
		// Where nothing is left to stage, the next batch is larger, as far as the sizes seen allow.
		room := 64
		if t.Unique && len(t.Records) > 0 {
			room = int(writeBytes / (fetch.Weigh(t.Records)/int64(len(t.Records)) + 1))
			if taken, err = g.dedup.drop(ctx, p, g.nextOffset, taken); err != nil {
				return b, err
			}
		}
		if len(taken.records) > 0 {
			taken.leftAtLeast = b.leftAtLeast
			return taken, nil
		}
		if err := g.retry(ctx, func() error { return taken.acknowledge(ctx) }); err != nil && !errors.Is(err, source.ErrGroupActive) {
			return b, err
		}
		limit = g.withinMaxRecords(max(limit, min(4*limit, g.opts.WriteBatch, room)))
	}
}

// waitForMembers waits a little for live consumers to stop, if the options allow it.
func (g *groupReceiver) waitForMembers(ctx context.Context, t source.Taken) (again bool, err error) {
	if g.opts.Follow { // Its next turn comes anyway.
		return false, nil
	}
	if g.blockedSince.IsZero() {
		g.blockedSince = time.Now()
	}
	wait := g.opts.Wait
	if g.stopped {
		wait = max(wait, 2*t.Timeout)
	}
	if time.Since(g.blockedSince) >= wait {
		g.blocked, g.members = BlockedLiveMembers, append(g.members, t.Members...)
		return false, nil
	}
	g.note(WaitingForMembers, "waiting for the group's consumers to fall silent")
	err = sleep(ctx, poll)
	return err == nil, err
}
