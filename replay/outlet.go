package replay

import (
	"context"
	"time"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/replay/target"
)

// An automatic number of workers starts low, and climbs.
const firstWorkers, firstBatchWorkers, mostAutoWorkers = 8, 2, 1024

// outlet is a target with what governs the calls to it: the replay's own, or its fallback.
type outlet struct {
	target  target.Target
	batcher target.Batcher // nil for a target that takes one record a call.
	size    int
	most    int
	breaker *breaker.Breaker
	auto    *breaker.Concurrency
	busy    int // Calls in flight.
	// trips is how many of the breaker's trips auto has started afresh after.
	trips int64
}

func newOutlet(to target.Target, b *breaker.Breaker) *outlet {
	o := &outlet{target: to, size: 1, most: MaxWorkers, breaker: b}
	first := firstWorkers
	if batcher, ok := to.(target.Batcher); ok && batcher.BatchSize() > 1 {
		o.batcher, o.size, first = batcher, batcher.BatchSize(), firstBatchWorkers
	}
	if limiter, ok := to.(target.Limiter); ok {
		o.most = max(1, limiter.MaxWorkers())
	}
	o.auto = breaker.NewConcurrency(first, min(o.most, mostAutoWorkers))
	return o
}

// workers returns how many calls may be in flight, where the spill's setting is fixed or 0.
func (o *outlet) workers(fixed int) int {
	if fixed == 0 {
		return o.auto.Limit()
	}
	return min(fixed, o.most)
}

// begin returns a call without items, or nil if the breaker allows none.
func (o *outlet) begin(now time.Time) *call {
	ticket, allowed := o.breaker.Allow()
	if !allowed {
		return nil
	}
	o.busy++
	return &call{outlet: o, ticket: ticket, began: now}
}

// tick passes the time on to the breaker, and returns its status. A target
// that has just recovered is not met with all the calls that it took before.
func (o *outlet) tick() breaker.Status {
	o.breaker.Tick()
	status := o.breaker.Status()
	if status.Trips != o.trips && status.State == breaker.Closed {
		o.trips = status.Trips
		o.auto.Restart(firstBatchWorkers)
	}
	return status
}

// syncTarget makes durable what a target has buffered.
func syncTarget(ctx context.Context, to target.Target) error {
	if syncer, ok := to.(target.Syncer); ok {
		return syncer.Sync(ctx)
	}
	return nil
}
