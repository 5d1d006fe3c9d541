package notify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
)

const (
	// mostQueued bounds the notices that wait. The oldest gives way, since the newest says how things stand.
	mostQueued = 100
	// keepTrying is how long a notice is retried, with waits that double from firstWait to longestWait.
	keepTrying  = time.Hour
	firstWait   = time.Second
	longestWait = time.Minute
	// closeWait is the most that a hook adds to the end of a command.
	closeWait = 3 * time.Second
)

type queued struct {
	Notice
	at time.Time
}

// queue holds what Send was given. One goroutine, which the first notice starts, delivers it.
type queue struct {
	mu      sync.Mutex
	waiting []queued
	// closeBy is zero until Close.
	closeBy time.Time
	// dropped holds the events that were not delivered, and of which the log has not been told.
	dropped []string
	// wake tells the goroutine of a notice, and closing of Close. abort ends its last attempt.
	wake, closing, done chan struct{}
	abort               context.CancelFunc
}

// Send delivers n in the background, after the notices before it, and retries through an outage. It never blocks.
func (h *Hook) Send(n Notice) {
	if h == nil {
		return
	}
	q := &h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closeBy.IsZero() {
		return
	}
	if q.done == nil {
		var ctx context.Context
		ctx, q.abort = context.WithCancel(context.Background())
		q.wake, q.closing, q.done = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
		go h.deliverAll(ctx)
	}
	if len(q.waiting) == mostQueued {
		q.dropped, q.waiting = append(q.dropped, q.waiting[0].Event), slices.Delete(q.waiting, 0, 1)
	}
	q.waiting = append(q.waiting, queued{n, time.Now()})
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Close gives what is still queued up to three seconds, and tells the log what was not delivered.
func (h *Hook) Close() {
	if h == nil {
		return
	}
	q := &h.queue
	q.mu.Lock()
	running := q.done != nil && q.closeBy.IsZero()
	if q.closeBy.IsZero() {
		q.closeBy = time.Now().Add(closeWait)
	}
	q.mu.Unlock()
	if running {
		close(q.closing)
		defer q.abort()
		defer time.AfterFunc(closeWait, q.abort).Stop()
		<-q.done
	}
}

// next waits for a notice. It reports false once the hook is closed and none is left.
func (q *queue) next() (queued, bool) {
	for {
		q.mu.Lock()
		n, ok := lo.First(q.waiting)
		closed := !q.closeBy.IsZero()
		if ok {
			q.waiting = q.waiting[1:]
		}
		q.mu.Unlock()
		if ok || closed {
			return n, ok
		}
		select {
		case <-q.wake:
		case <-q.closing:
		}
	}
}

func (h *Hook) deliverAll(ctx context.Context) {
	q := &h.queue
	defer close(q.done)
	for n, ok := q.next(); ok; n, ok = q.next() {
		err := h.deliver(ctx, n)
		q.mu.Lock()
		lost := q.dropped
		q.dropped = nil
		if err != nil {
			lost = append(lost, n.Event)
		}
		if err != nil && !Refused(err) && !q.closeBy.IsZero() { // The others would fare no better.
			lost, q.waiting = append(lost, lo.Map(q.waiting, func(n queued, _ int) string { return n.Event })...), nil
		}
		q.mu.Unlock()
		switch {
		case len(lost) == 0:
			continue
		case err == nil:
			err = errors.New("too many were waiting for the hook")
		case ctx.Err() != nil:
			err = fmt.Errorf("the hook did not answer within %s of the command's end", text.Duration(closeWait))
		}
		count := int64(len(lost))
		h.config.Log(fmt.Sprintf("--notify: %s (%s) %s not delivered: %v.", text.Plural(count, "notice"), text.List(lo.Uniq(lost), 5), text.Verb(count, "was", "were"), err))
	}
}

// deliver posts n until it is accepted, refused or too old, or until the hook is closed and time is up.
func (h *Hook) deliver(ctx context.Context, n queued) error {
	q := &h.queue
	for wait, told := firstWait, false; ; wait = min(2*wait, longestWait) {
		err := h.post(ctx, n.Notice, n.at)
		f, ok := errors.AsType[*failure](err)
		if err == nil && told {
			h.config.Log("--notify: the hook answers again.")
		}
		if !ok || f.refused || time.Since(n.at) > keepTrying {
			return err
		}
		notBefore := time.Now().Add(f.retryAfter)
		select {
		case <-q.closing:
			if !f.answered { // A hook that is down must not hold up the command's end.
				return err
			}
			notBefore = time.Now().Add(max(f.retryAfter, firstWait))
		default:
			if !told {
				told = true
				h.config.Log(fmt.Sprintf("--notify: %v. The work goes on, and the notice (%s) is tried again.", err, n.Event))
			}
			select {
			case <-time.After(max(wait, f.retryAfter)):
				continue
			case <-q.closing:
			}
		}
		if !notBefore.Before(q.closeBy) || concurrent.Sleep(ctx, time.Until(notBefore)) != nil {
			return err
		}
	}
}
