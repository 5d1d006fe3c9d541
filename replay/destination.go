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
	*health
	target  target.Target
	batcher target.Batcher // nil for a target that takes one record a call.
	size    int
	most    int
	auto    *breaker.Concurrency
	// Of the calls in flight, busy hold a worker and excused do not.
	busy, excused int
	// trips is how many of the breaker's trips auto has started afresh after.
	trips int64
}

func newDestination(to target.Target, g *health) *destination {
	d := &destination{target: to, size: 1, most: MaxWorkers, health: g}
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

// tick ticks the health, and returns the status that its breaker had before. A target
// that has just recovered is not met with all the calls that it took before.
func (d *destination) tick(now time.Time, slowCall time.Duration) (was breaker.Status) {
	was = d.health.tick(now, slowCall)
	if d.circuit.Trips != d.trips && !d.open {
		d.trips = d.circuit.Trips
		d.auto.Restart(firstBatchWorkers)
	}
	return was
}

// syncTarget makes durable what a target has buffered.
func syncTarget(ctx context.Context, to target.Target) error {
	if syncer, ok := to.(target.Syncer); ok {
		return syncer.Sync(ctx)
	}
	return nil
}
