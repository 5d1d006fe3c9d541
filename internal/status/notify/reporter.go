package notify

import (
	"context"
	"sync"
	"time"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/replay"
)

// Reporter gives a [run] its clock and its hook. Its methods may be called concurrently, and never
// wait for the hook. A nil Reporter tells nobody.
type Reporter struct {
	hook *Hook
	stop context.CancelFunc
	mu   sync.Mutex
	// run is nil after End.
	run *run
}

// Report begins to watch a piece of work. It has a clock of its own, since work that hangs reports no progress.
func Report(hook *Hook, w Work) *Reporter {
	ctx, stop := context.WithCancel(context.Background())
	r := &Reporter{hook: hook, stop: stop, run: &run{Work: w}}
	go func() {
		for concurrent.Sleep(ctx, min(time.Second, w.After/12)) == nil {
			r.with(func(run *run) { r.send(run.tick(time.Now())) })
		}
	}()
	return r
}

func (r *Reporter) with(change func(*run)) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.run != nil {
		change(r.run)
	}
}

func (r *Reporter) send(notices []Notice) {
	for _, n := range notices {
		r.hook.Send(n)
	}
}

// Describe adds what has become known of the work.
func (r *Reporter) Describe(change func(*Work)) { r.with(func(run *run) { change(&run.Work) }) }

// Drain takes a drain's progress, or that of a step of a recovery.
func (r *Reporter) Drain(p drain.Progress) { r.with(func(run *run) { run.onDrain(time.Now(), p) }) }

// Replay takes a replay's progress.
func (r *Reporter) Replay(p replay.Progress) { r.with(func(run *run) { run.onReplay(time.Now(), p) }) }

// Asking says whether a question waits on the terminal.
func (r *Reporter) Asking(asking bool) { r.with(func(run *run) { run.asking = asking }) }

// End sends the last notices.
func (r *Reporter) End(o Outcome) {
	r.with(func(run *run) {
		r.stop()
		r.send(run.end(time.Now(), o))
		r.run = nil
	})
}
