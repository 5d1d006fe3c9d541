package replay

import (
	"context"
	"time"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/replay/target"
)

// An automatic number of workers starts low, and climbs.
const firstWorkers, firstBatchWorkers, mostAutoWorkers = 8, 2, 1024

// destination is a target with what governs the calls to it: the replay's own, or its fallback.
type destination struct {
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

func newDestination(to target.Target, b *breaker.Breaker) *destination {
	d := &destination{target: to, size: 1, most: MaxWorkers, breaker: b}
	first := firstWorkers
	if batcher, ok := to.(target.Batcher); ok && batcher.BatchSize() > 1 {
		d.batcher, d.size, first = batcher, batcher.BatchSize(), firstBatchWorkers
	}
	if limiter, ok := to.(target.Limiter); ok {
		d.most = max(1, limiter.MaxWorkers())
	}
	if _, forwards := to.(target.Forwarder); forwards { // A partition's sequence numbers allow one call at a time.
		d.most, first = 1, 1
	}
	d.auto = breaker.NewConcurrency(first, min(d.most, mostAutoWorkers))
	return d
}

// workers returns how many calls may be in flight, where the spill's setting is fixed or 0.
func (d *destination) workers(fixed int) int {
	if fixed == 0 {
		return d.auto.Limit()
	}
	return min(fixed, d.most)
}

// begin returns a call without items, or nil if the breaker allows none.
func (d *destination) begin(now time.Time) *call {
	permit, allowed := d.breaker.Allow()
	if !allowed {
		return nil
	}
	d.busy++
	return &call{destination: d, permit: permit, began: now}
}

// tick ticks the breaker, and returns its status. A target
// that has just recovered is not met with all the calls that it took before.
func (d *destination) tick() breaker.Status {
	d.breaker.Tick()
	status := d.breaker.Status()
	if status.Trips != d.trips && status.State == breaker.Closed {
		d.trips = status.Trips
		d.auto.Restart(firstBatchWorkers)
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
