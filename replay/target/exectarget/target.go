// Package exectarget delivers to copies of a program, which run for as long as
// the target does. Each reads a line of JSON from its standard input: a record's
// JSON Lines form, with its idempotency_key. It answers with one line:
//
//	{"id": "orders:3:1042", "status": "ok"}
//	{"id": "orders:3:1042", "status": "rejected", "error": "no such product"}
//
// The status is ok or the name of a [spillway.Class], and retry_after may give
// seconds to wait. No shell is involved.
package exectarget

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

const (
	defaultWorkers = 8
	maxWorkers     = 256
)

// Config says what to run.
type Config struct {
	// Command is the program and its arguments, with quotes around any that hold a space.
	Command string
	// Workers is the most copies at a time, each started when it is needed. The default is 8, and the limit 256.
	Workers int
	// Stderr, if set, gets each line that a copy writes to its standard error, fit for a terminal.
	Stderr func(line string)
}

// Target is a program.
type Target struct {
	words []string
	// name stands for the command in errors. It has no arguments, which may hold a secret.
	name   string
	stderr func(string)
	// slots holds a token for each call in flight.
	slots chan struct{}
	// works is whether any copy has ever answered.
	works atomic.Bool

	mu     sync.Mutex
	idle   []*worker
	all    map[*worker]bool
	closed bool
}

var (
	_ target.Checker   = (*Target)(nil)
	_ target.Limiter   = (*Target)(nil)
	_ target.Previewer = (*Target)(nil)
)

// New returns a target. It starts nothing.
func New(c Config) (*Target, error) {
	words, err := splitCommand(c.Command)
	if err != nil {
		return nil, err
	}
	if c.Workers < 0 || c.Workers > maxWorkers {
		return nil, fmt.Errorf("each worker is a copy of the program: keep --workers within %d", maxWorkers)
	}
	return &Target{
		words: words, name: "the program " + text.Safe(words[0]), stderr: c.Stderr,
		slots: make(chan struct{}, cmp.Or(c.Workers, defaultWorkers)), all: map[*worker]bool{},
	}, nil
}

// MaxWorkers is the most copies of the program.
func (t *Target) MaxWorkers() int { return cap(t.slots) }

// Check finds the program. It does not run it.
func (t *Target) Check(context.Context) error {
	if _, err := exec.LookPath(t.words[0]); err != nil {
		return t.cannotStart(err)
	}
	return nil
}

// Preview returns the lines that the program would read.
func (t *Target) Preview(_ context.Context, batch []*target.Delivery) (string, error) {
	shown := "To " + t.name
	for _, d := range batch {
		shown += "\n" + shape.Shown(string(shape.AppendDelivery(nil, d)))
	}
	return shown, nil
}

// Deliver hands d to a copy that is free, and waits for its answer.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	select {
	case t.slots <- struct{}{}:
		defer func() { <-t.slots }()
	case <-ctx.Done():
		return spillway.Unavailable.Wrap(fmt.Errorf("%s: every copy is busy: %w", t.name, ctx.Err()))
	}
	for {
		w, err := t.acquire()
		if err != nil {
			return err
		}
		err = t.call(ctx, w, d)
		t.release(w)
		if !errors.Is(err, errExited) {
			return err
		}
	}
}

// acquire returns the copy that answered last, so that no more are kept warm than the load needs.
func (t *Target) acquire() (*worker, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, spillway.Misconfigured.Wrap(fmt.Errorf("%s: the target is closed", t.name))
	}
	if n := len(t.idle); n > 0 {
		w := t.idle[n-1]
		t.idle = t.idle[:n-1]
		return w, nil
	}
	w, err := start(t.words, t.stderr)
	if err != nil {
		return nil, t.cannotStart(err)
	}
	t.all[w] = true
	return w, nil
}

func (t *Target) release(w *worker) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.stopped.Load() {
		delete(t.all, w)
	} else {
		t.idle = append(t.idle, w)
	}
}

// Close closes each copy's input, and kills those that have not ended a few seconds later.
func (t *Target) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var ending sync.WaitGroup
	for w := range t.all {
		ending.Go(func() { w.stop(closeWait) })
	}
	ending.Wait()
	t.closed, t.idle = true, nil
	return nil
}
