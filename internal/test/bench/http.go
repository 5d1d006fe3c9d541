package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway"
)

// endpoint is the HTTP target. It costs little, since it shares the cores with what is measured.
type endpoint struct {
	*httptest.Server
	task    task
	latency time.Duration
	// slots, if set, limits the calls that it serves at once. refuses, if set, may answer a call itself.
	slots   chan struct{}
	refuses func(w http.ResponseWriter, r *http.Request, key int) bool
	// awaits is told of each order that is taken, and says whether it belongs in the tally. The others are checked for their order alone.
	awaits          func(key, number int) bool
	tally           *tally
	order           *keyOrder
	requests, spent atomic.Int64
}

func newEndpoint(t task, latency time.Duration) *endpoint {
	e := &endpoint{task: t, latency: latency, tally: newTally(t.Orders, true), order: newKeyOrder(t.Keys)}
	e.awaits = func(key, _ int) bool { return !t.Hot || key != 0 }
	e.Server = httptest.NewServer(e)
	return e
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	value := make([]byte, min(max(r.ContentLength, 0), 1<<20))
	if _, err := io.ReadFull(r.Body, value); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	key, sequence := e.order.begin(value)
	if e.refuses != nil && e.refuses(w, r, key) {
		return
	}
	if e.slots != nil {
		e.slots <- struct{}{}
		defer func() { <-e.slots }()
	}
	time.Sleep(e.latency)
	e.order.end(key, sequence)
	e.requests.Add(1)
	e.spent.Add(int64(time.Since(began)))
	if e.awaits(key, numberOf(value)) {
		e.tally.add(value)
	}
	w.WriteHeader(http.StatusNoContent)
}

// receive follows a process until all has come, from the first request on.
func (e *endpoint) receive(p *process) (sample, error) {
	s, err := p.follow(e.task.Want.Records, 10*time.Millisecond, func() (int64, error) { return e.tally.distinct.Load(), nil })
	s.Latency = time.Duration(e.spent.Load() / max(1, e.requests.Load())).Seconds()
	return s, err
}

func (e *endpoint) check() error { return errors.Join(e.order.check(), e.tally.check(e.task.Want)) }

// checkSoFar is check for a run that was stopped before all had come.
func (e *endpoint) checkSoFar() error {
	return errors.Join(e.order.check(), e.tally.check(content{e.tally.distinct.Load(), e.tally.checksum.Load()}))
}

func (b *bench) replayTo(ctx context.Context, t task, e *endpoint, flags ...string) (*process, error) {
	return b.spillway(ctx, t, append([]string{"replay", "--store", b.near().store, "--order", "key", "--to", e.URL}, flags...)...)
}

// replayOverHTTP is timed as a peer is. With a hot key it is stopped once the other keys are done.
func (b *bench) replayOverHTTP(latency time.Duration, flags ...string) runner {
	return b.staged(func(ctx context.Context, t task) (s sample, err error) {
		counted := t
		if t.Hot {
			counted.Others = true
			if counted.Want, err = b.produce(ctx, counted.data); err != nil {
				return s, err
			}
		}
		e := newEndpoint(counted, latency)
		defer e.Close()
		p, err := b.replayTo(ctx, t, e, flags...)
		if err != nil {
			return s, err
		}
		if s, err = e.receive(p); err != nil || t.Hot && !t.Others {
			s.Peak = p.stop(os.Interrupt).Peak
			return s, errors.Join(err, e.check())
		}
		whole, err := p.wait()
		s.Peak = whole.Peak
		return s, errors.Join(err, e.check(), checkLedger(ctx, b.near().store, spillway.Delivered, t))
	})
}

func (b *bench) posting(connections int) runner {
	return func(ctx context.Context, t task) (sample, error) {
		e := newEndpoint(t, 0)
		defer e.Close()
		s, err := b.child(ctx, job{Kind: "post", Task: t, URL: e.URL, Connections: connections})
		return s, errors.Join(err, e.tally.check(t.Want))
	}
}
