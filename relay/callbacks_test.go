package relay_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/relay"
	"github.com/spillway/spillway/replay"
	"github.com/spillway/spillway/replay/target"
)

func TestCallbacksNeverOverlap(t *testing.T) {
	src := backlog(t, 100)
	var inside, overlaps, drains, replays, notes atomic.Int32
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	enter := func(calls *atomic.Int32) {
		if inside.Add(1) > 1 {
			overlaps.Add(1)
		}
		time.Sleep(200 * time.Millisecond) // As long as between two reports, so that any two callers meet.
		inside.Add(-1)
		calls.Add(1)
		if drains.Load() >= 2 && replays.Load() >= 3 && notes.Load() >= 1 {
			cancel()
		}
	}
	_, _ = relay.Run(ctx, src, storetest.SQLite(t).Open(t), target.Func(func(context.Context, *target.Delivery) error { return nil }), relay.Options{
		MaxStore: 1, // The relay itself then has something to say.
		Drain:    drain.Options{Group: "order-service", Progress: func(drain.Progress) { enter(&drains) }, Notify: func(string) { enter(&notes) }},
		Replay:   replay.Options{Progress: func(replay.Progress) { enter(&replays) }, Notify: func(string) { enter(&notes) }},
	})
	if !errors.Is(ctx.Err(), context.Canceled) || overlaps.Load() > 0 {
		t.Errorf("%d overlaps, in %d and %d reports of progress and %d notes (%v)", overlaps.Load(), drains.Load(), replays.Load(), notes.Load(), ctx.Err())
	}
}
