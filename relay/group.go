package relay

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay"
)

const (
	// nearSeconds is how far behind the consumers may be when an end is fixed for them.
	nearSeconds = 3
	// gainOver is the time over which the consumers must gain on the producers, or be told of.
	gainOver  = 20 * time.Second
	pollEvery = 100 * time.Millisecond
)

// catchUpWithGroup is catchUp for consumers that are forwarded to. Rounds would leave most of them idle while the slowest
// ends each one, so it follows the source until they are near its end, and only then fixes where the group is left.
func (r *run) catchUpWithGroup(ctx context.Context, opts drain.Options) error {
	if err := r.drainRound(ctx, opts); err != nil || r.result.Drain.Blocked != "" {
		return err
	}
	opts.Stop, opts.From = nil, drain.Position{} // Both have done their work.
	for {
		if err := r.followUntil(ctx, opts, r.awaitNear); err != nil || r.result.Drain.Blocked != "" {
			return err
		}
		if err := r.drainRoundWithRetry(ctx, opts); err != nil || r.result.Drain.Blocked != "" {
			return err
		}
		why := "The consumers have caught up."
		if c := lo.FromPtr(r.progress.Load()).Consumers; c != nil && commitsNoTail(c) {
			why = "All is forwarded, and the consumers have stopped committing."
		}
		r.Replay.Notify(why + " What arrives from now on is left to the application; waiting for their last commits.")
		if again, err := r.awaitCommits(ctx); !again {
			return err
		}
		r.Replay.Notify("A partition does not move, so the others get what has arrived meanwhile. The hand-back waits for it.")
	}
}

// tally is how much had arrived at one time, and how much of that was still to be handled.
type tally struct {
	at            time.Time
	arrived, left int64
}

// awaitNear waits until the consumers are within seconds of the source's end.
func (r *run) awaitNear(ctx context.Context, unstaged *atomic.Int64) error {
	for before := (tally{}); ; {
		if err := concurrent.Sleep(ctx, pollEvery); err != nil {
			return err
		}
		snap, err := r.snapshot(ctx)
		if err != nil {
			return err
		}
		p, untaken := r.progress.Load(), unstaged.Load()+snap.Untaken()
		if p == nil || p.Consumers == nil {
			continue
		}
		if isNear(p, untaken+max(0, snap.Count(spillway.Pending)-p.Pending)) {
			return nil
		}
		now := tally{time.Now(), snap.Count(spillway.States()...) + unstaged.Load(), untaken + snap.Count(spillway.Pending, spillway.Forwarded)}
		if before.at.IsZero() || p.Consumers.HandledRate == 0 {
			before = now
		} else if now.at.Sub(before.at) >= gainOver {
			r.tellOfGain(p, before, now)
			before = now
		}
	}
}

// isNear reports whether waiting longer would not shorten the hand-back. unseen counts records that the progress does not.
func isNear(p *replay.Progress, unseen int64) bool {
	c := p.Consumers
	switch {
	case p.Pending == int64(p.Failing) && (c.Forwarded == 0 && unseen == 0 || commitsNoTail(c)):
		return true
	case c.BehindSeconds == nil:
		return false
	}
	return *c.BehindSeconds <= nearSeconds && float64(unseen) <= c.HandledRate*(nearSeconds-*c.BehindSeconds)
}

// commitsNoTail reports whether the group as a whole has stopped committing, and not one consumer at one record.
// It may commit only every so many records, so that its last commit needs an end.
func commitsNoTail(c *replay.Consumers) bool {
	return c.Members > 0 && !c.Rebalancing && 2*c.StalledCount > c.Unfinished+c.Finished
}

// tellOfGain says how many consumers it would take, if these have not gained on the producers.
func (r *run) tellOfGain(p *replay.Progress, before, now tally) {
	c, seconds := p.Consumers, now.at.Sub(before.at).Seconds()
	arrive := float64(now.arrived-before.arrived) / seconds
	handled, working := arrive+float64(before.left-now.left)/seconds, min(c.Members, c.Partitions)
	if now.left < before.left || handled <= 0 || working == 0 || c.StalledCount > 0 || p.LimitedBy == replay.LimitedByPause {
		return
	}
	message := fmt.Sprintf("The consumers do not gain: they handle %s, and %s arrive. ", text.Rate(handled), text.Rate(arrive))
	needed := int64(math.Ceil(1.25 * arrive / handled * float64(working)))
	switch {
	case p.LimitedBy == replay.LimitedByRate:
		message += "They are held to --rate: raise it with spillway tune --rate."
	case needed <= int64(c.Partitions):
		message += fmt.Sprintf("About %s would, in the place of %d: start more, if what they call can take the load.", text.Plural(needed, "consumer"), working)
	default:
		message += fmt.Sprintf("About %s would, in the place of %d, and that takes as many partitions, where there are %d. To widen: run spillway pause, wait until nothing is forwarded, "+
			"stop this and the consumers, run spillway resume, and start again with more partitions (recover --catchup-partitions %d).", text.Plural(needed, "consumer"), working, c.Partitions, needed)
	}
	r.Replay.Notify(message)
}

// awaitCommits waits until all below the fixed end is committed, or is left to the replay to judge.
// It reports whether a few stalled partitions hold up the others, which should then go on.
func (r *run) awaitCommits(ctx context.Context) (again bool, err error) {
	for {
		ledger, err := r.store.Ledger(ctx, r.Replay.Spill)
		if err != nil {
			return false, err
		}
		p := cmp.Or(r.progress.Load(), &replay.Progress{})
		switch c := p.Consumers; {
		case ledger.States[spillway.Forwarded] == 0 && ledger.States[spillway.Pending] <= int64(p.Failing):
			return false, nil
		case c != nil && c.StalledCount > 0 && c.StalledCount == c.Unfinished && c.Members > 0 && !c.Rebalancing && !commitsNoTail(c):
			return true, nil
		}
		if err := concurrent.Sleep(ctx, pollEvery); err != nil {
			return false, err
		}
	}
}
