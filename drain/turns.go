package drain

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/store/ranges"
)

// lane is a partition in the pipeline.
type lane struct {
	*span
	missing ranges.Set
	writer  *writer
	// unwritten counts the parcels that the writer has yet to commit.
	unwritten atomic.Int32
}

// turns is the lanes that wait for a reader. They take turns, since it is the
// oldest records of each that retention takes first.
type turns struct {
	mu      sync.Mutex
	waiting []*lane
}

// take returns the next lane that w may write, or nil if none waits. A lane
// changes writers only when all its parcels are written, so its records commit in order.
func (t *turns) take(ctx context.Context, w *writer) (*lane, error) {
	for {
		if l, others := t.tryTake(w); l != nil || !others {
			return l, nil
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func (t *turns) tryTake(w *writer) (l *lane, others bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.waiting, func(l *lane) bool { return l.writer == w || l.unwritten.Load() == 0 })
	if i < 0 {
		return nil, len(t.waiting) > 0
	}
	l = t.waiting[i]
	l.writer, t.waiting = w, slices.Delete(t.waiting, i, i+1)
	return l, false
}

func (t *turns) putBack(l *lane) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiting = append(t.waiting, l)
}
