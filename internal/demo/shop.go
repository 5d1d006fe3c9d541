package demo

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/concurrent"
)

// longestRush ends the rush for a machine that cannot gain on it.
const longestRush = time.Minute

// shop is what runs beside the commands: the orders that keep coming, and the deployments that handle them.
type shop struct {
	producer, deployments errgroup.Group
	stopOrders, stopAll   context.CancelFunc
}

// orderEvery is the time between two orders in the rush, which brings half as many again as the application can handle.
func (in *incident) orderEvery() time.Duration { return in.orderCost() / (partitions * 3 / 2) }

// openShop starts the shop. A part of it that fails ends the story.
func (in *incident) openShop(ctx context.Context) {
	running, stopAll := context.WithCancel(ctx)
	ordering, stopOrders := context.WithCancel(running)
	in.shop = &shop{stopOrders: stopOrders, stopAll: stopAll}
	watched := func(err error) error {
		if err != nil {
			in.fail(err)
		}
		return err
	}
	in.shop.producer.Go(func() error { return watched(in.keepOrdering(ctx, ordering)) })
	for _, d := range []*deployment{&in.application, &in.catchup} {
		in.shop.deployments.Go(func() error { return watched(in.deploy(ctx, running, d)) })
	}
}

// keepOrdering produces until ordering ends. The rush lasts until the catch-up consumers have handled as much as the backlog was.
func (in *incident) keepOrdering(ctx, ordering context.Context) error {
	every, rush := in.orderEvery(), true
	for began, until := time.Now(), time.Now(); concurrent.Sleep(ordering, 50*time.Millisecond) == nil; {
		if rush && (in.catchup.handled.Load() >= in.Records || time.Since(began) > longestRush) {
			every, rush = 10*every, false
			in.narrator.interject(">> The sale is over, and fewer orders arrive.")
		}
		due := time.Since(until) / every
		if err := in.topic.Produce(ctx, int64(due), nil); err != nil {
			return err
		}
		until = until.Add(due * every)
	}
	return nil
}

// endOrders returns once no more are produced.
func (s *shop) endOrders() error {
	s.stopOrders()
	return s.producer.Wait()
}

// close returns once all consumers have left. The shop may be nil.
func (s *shop) close() error {
	if s == nil {
		return nil
	}
	s.stopAll()
	return cmp.Or(s.producer.Wait(), s.deployments.Wait())
}

// awaitApplied waits until the service has applied all that was produced, or has stood still for long enough to say that it never will.
func (in *incident) awaitApplied(ctx context.Context) error {
	applied, moved := int64(0), time.Now()
	for applied < in.topic.Orders.Tally().Orders && time.Since(moved) < 30*time.Second {
		if err := concurrent.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
		if now := in.service.Counts().Orders; now > applied {
			applied, moved = now, time.Now()
		}
	}
	return nil
}
