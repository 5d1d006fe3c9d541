package relay

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/errkind/outage"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
)

const (
	// shortRound is a round after which so little has arrived that the application can take it.
	shortRound = 5 * time.Second
	// stall is how long a round waits for records that do not settle.
	stall = 15 * time.Second
)

// catchUp drains in rounds, each to the end as it then stands, for as long as
// that gains on the producers. The last round's end is where the group is left.
func (r *run) catchUp(ctx context.Context, opts drain.Options) error {
	drainRound := r.drainRound
	for before := int64(math.MaxInt64); ; {
		began, earlier := time.Now(), r.result.Drain.Claimed
		err := drainRound(ctx, opts)
		round := r.result.Drain
		if err != nil || round.Blocked != "" {
			return err
		}
		drainRound = r.drainRoundWithRetry
		opts.Stop, opts.From = nil, drain.Position{} // Both have done their work.
		settling, err := r.awaitReplay(ctx)
		if errors.Is(err, errFreshFirst) {
			if err := r.followUntil(ctx, opts, r.awaitShortRound); err != nil || r.result.Drain.Blocked != "" {
				return err
			}
			before = math.MaxInt64
			continue
		}
		if err != nil || !settling || time.Since(began) < shortRound {
			return err
		}
		claimed := max(round.Claimed-earlier, round.States[spillway.Pending])
		if claimed >= before {
			r.Replay.Notify("The target is no faster than the producers, so the backlog cannot shrink further. Handing back now; the application starts with some lag.")
			return nil
		}
		before = claimed
	}
}

// drainRound runs one drain, and adds what it did to the result.
func (r *run) drainRound(ctx context.Context, opts drain.Options) error {
	round, err := drain.Run(ctx, r.src, r.store, opts)
	total := r.result.Drain
	round.Added, round.Claimed, round.Released = total.Added+round.Added, total.Claimed+round.Claimed, total.Released+round.Released
	round.Gaps = append(total.Gaps, round.Gaps...)
	// A later round's counts replace an earlier one's, unless those showed a loss.
	round.Counts = append(slices.DeleteFunc(total.Counts, func(c drain.Count) bool { return c.Verdict != drain.CountsMissing }), round.Counts...)
	r.result.Drain = round
	return err
}

// drainRoundWithRetry is for the rounds after the first. A drain does not wait for
// a broker that is away at its start, and by then the application is stopped.
func (r *run) drainRoundWithRetry(ctx context.Context, opts drain.Options) error {
	wait := outage.Wait{Since: time.Now(), Begin: r.Replay.Notify}
	return wait.Retry(ctx, func() error { return r.drainRound(ctx, opts) }, retry.DelayType(retry.FixedDelay), retry.Delay(time.Second))
}

// errFreshFirst ends the wait for a round, since new records must not wait for the next.
var errFreshFirst = errors.New("fresh records go first")

// awaitReplay waits until nothing is pending, or reports that what is left does not settle.
func (r *run) awaitReplay(ctx context.Context) (settling bool, err error) {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	least, since := int64(math.MaxInt64), time.Now()
	for {
		snap, err := r.snapshot(ctx)
		if err != nil || snap.Count(spillway.Pending) == 0 {
			return true, err
		}
		if snap.Settings.Priorities.FreshFirst && !r.followed {
			return true, errFreshFirst
		}
		pending := snap.Count(spillway.Pending)
		if p := r.progress.Load(); pending < least || p != nil && p.Breaker != "closed" && pending > int64(p.Failing) {
			least, since = min(least, pending), time.Now() // An outage is waited out.
		} else if time.Since(since) > stall {
			return false, nil
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-ticker.C:
		}
	}
}

// handBack starts the application, if all that is below its offsets is settled and nothing else will move them.
// Of the relays that work on a spill at one time, only one gets that far.
func (r *run) handBack(ctx context.Context) error {
	if r.result.Drain.Blocked != "" || r.result.Stopped != "" {
		return nil
	}
	if r.beforeHandBack != nil {
		ready := false
		if _, err := r.spill.HandBack(ctx, func(snap *store.Snapshot, skipped int64) (_ bool, err error) {
			ready, err = r.readyToHandBack(snap, skipped)
			return false, err // It only asks.
		}); !ready || err != nil {
			return err
		}
		if err := r.beforeHandBack(ctx); err != nil {
			return err
		}
	}
	handed, err := r.spill.HandBack(ctx, func(snap *store.Snapshot, skipped int64) (bool, error) {
		r.result.Overtaken = snap.Settings.Overtaken
		return r.readyToHandBack(snap, skipped)
	})
	if !handed {
		return err
	}
	if err := start(ctx, r.Drain.Start); err != nil {
		return err
	}
	r.result.HandedBack = true
	return nil
}

// start starts the application, if there is a way to. The hand-back stands in the store, so an interrupt must not leave it half started.
func start(ctx context.Context, application func(context.Context) error) error {
	if application == nil {
		return nil
	}
	if err := application(context.WithoutCancel(ctx)); err != nil {
		return fmt.Errorf("THE APPLICATION MAY STILL BE STOPPED: the backlog is worked off, but %w. Start it by hand", err)
	}
	return nil
}

func (r *run) readyToHandBack(snap *store.Snapshot, skipped int64) (bool, error) {
	if snap.Count(spillway.Pending, spillway.Forwarded, spillway.Dead, spillway.Held) > skipped {
		return false, nil
	}
	if others := snap.Live(store.Drainer); len(others) > 0 {
		return false, fmt.Errorf("the application has not been started, since another drain of spill %s is running (%s) and would claim more. Stop it, then run the same command again",
			r.spill.Name, text.Safe(others[0].Process.String()))
	}
	for _, p := range snap.Partitions {
		if p.Intent != nil {
			return false, fmt.Errorf("the application has not been started, since another process was interrupted while it committed the group's offset in %s, and the application might skip records there. Run the same command again",
				text.Safe(p.String()))
		}
	}
	return true, nil
}
