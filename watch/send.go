package watch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
)

// The pause after a notice that was not delivered doubles from the first to the longest.
const firstPause, longestPause = time.Second, time.Minute

// sending is the state of the delivery of notices, one at a time.
type sending struct {
	busy  bool
	pause time.Duration
	// unsaved has, in its Outbox, the notices that do not wait for the store.
	unsaved group
}

func (w *watcher) tellAtOnce(n Notice) {
	w.unsaved.Tells = w.Tell != nil
	w.tell(&w.unsaved, w.broker.complete(n.Event, n))
}

// send begins to deliver the next notice. Each group's go in order, and one that the hook refuses holds up no other group's.
func (w *watcher) send(ctx context.Context) {
	if w.Tell == nil || w.busy {
		return
	}
	var waiting []*group
	if w.worker.Valid(time.Now()) {
		waiting = lo.Filter(w.entries(), func(g *group, _ int) bool { return g.Watched && !g.dirty && len(g.Outbox) > 0 })
	}
	if len(w.unsaved.Outbox) > 0 {
		waiting = append(waiting, &w.unsaved)
	}
	if len(waiting) == 0 {
		return
	}
	g := slices.MinFunc(waiting, func(a, b *group) int { return cmp.Or(a.failures-b.failures, a.Outbox[0].At.Compare(b.Outbox[0].At)) })
	n, pause := g.Outbox[0], min(max(firstPause, 2*w.pause), longestPause)
	w.busy = true
	w.inBackground(func() func() {
		err := w.Tell(ctx, n)
		if err == nil {
			return func() { w.sent(g, n) }
		}
		w.inBackground(func() func() {
			_ = concurrent.Sleep(ctx, pause) // At the end, nothing more is sent.
			return func() { w.busy = false }
		})
		return func() {
			g.failures++
			w.pause = pause
			if ctx.Err() == nil {
				w.say("hook", "A notice was not delivered, and is kept until it is: "+sentence(text.Safe(err.Error())))
			}
		}
	})
}

func (w *watcher) sent(g *group, n Notice) {
	w.busy, w.pause, g.failures, g.dirty = false, 0, 0, true
	g.Outbox = lo.Reject(g.Outbox, func(other Notice, _ int) bool { return sameNotice(other) == sameNotice(n) })
	if g != &w.unsaved {
		g.delivered = append(g.delivered, sameNotice(n))
	}
	w.sayOver("hook", "Notices are delivered again.")
}
