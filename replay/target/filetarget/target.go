// Package filetarget appends records to a file or a pipe as JSON Lines.
package filetarget

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/jsonl"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

const (
	batchSize   = 1000
	bufferBytes = 256 << 10
	// closeWait is how long Close waits for a pipe that nobody is reading.
	closeWait = 5 * time.Second
)

// Target is a file. A record is in it only once Sync has returned nil. After a
// failed write every call fails, as [spillway.Misconfigured], because records
// that Deliver had accepted are gone with the buffer.
type Target struct {
	path string
	// mutex is a lock that a context can give up waiting for. It guards all below.
	mutex *semaphore.Weighted

	out    *output
	buffer []byte
	// writing, if not nil, will carry the result of a write of buffer that is under way.
	writing chan error
	broken  error
}

var (
	_ target.Batcher   = (*Target)(nil)
	_ target.Syncer    = (*Target)(nil)
	_ target.Limiter   = (*Target)(nil)
	_ target.Checker   = (*Target)(nil)
	_ target.Previewer = (*Target)(nil)
)

// New returns a target. The first delivery creates the file, for its owner's
// eyes only, if there is none.
func New(path string) (*Target, error) {
	if strings.TrimSpace(path) == "" {
		return nil, errors.New("the file target has no path: write it like file:orders.jsonl")
	}
	return &Target{path: path, mutex: semaphore.NewWeighted(1)}, nil
}

// BatchSize returns the most records that DeliverBatch should get.
func (*Target) BatchSize() int { return batchSize }

// MaxWorkers returns 1: a file has one end.
func (*Target) MaxWorkers() int { return 1 }

// Check reports whether the file could be written. It creates and changes nothing.
func (t *Target) Check(context.Context) error {
	if err := check(t.path); err != nil {
		return t.failure(spillway.Misconfigured, err)
	}
	return nil
}

// Preview returns the lines that the deliveries would add. It opens nothing.
func (t *Target) Preview(_ context.Context, batch []*target.Delivery) (string, error) {
	lines := []string{"Append to " + text.Safe(t.path)}
	for _, d := range batch {
		lines = append(lines, shape.Shown(string(jsonl.AppendRecord(nil, &d.Record))))
	}
	return strings.Join(lines, "\n"), nil
}

// Deliver buffers one record.
func (t *Target) Deliver(ctx context.Context, d *target.Delivery) error {
	return shape.Only(t.DeliverBatch(ctx, []*target.Delivery{d}))
}

// DeliverBatch buffers records, in order.
func (t *Target) DeliverBatch(ctx context.Context, batch []*target.Delivery) []error {
	taken := 0
	err := t.locked(ctx, func() error {
		for _, d := range batch {
			if err := t.makeRoom(ctx); err != nil {
				if t.broken != nil {
					taken = 0
				}
				return err
			}
			t.buffer = append(jsonl.AppendRecord(t.buffer, &d.Record), '\n')
			taken++
		}
		return nil
	})
	if err == nil {
		return nil
	}
	errs := make([]error, len(batch))
	for i := taken; i < len(batch); i++ {
		errs[i] = err
	}
	return errs
}

// Sync writes the buffer and flushes the file to disk. A pipe has no disk: there,
// delivered means handed to the pipe.
func (t *Target) Sync(ctx context.Context) error {
	return t.locked(ctx, func() error { return t.sync(ctx) })
}

// Close is Sync, and then closes the file. A second Close does nothing.
func (t *Target) Close() error {
	_ = t.mutex.Acquire(context.Background(), 1) // Only a context that ends makes it fail.
	defer t.mutex.Release(1)
	var err error
	if t.out != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeWait)
		defer cancel()
		err = t.broken
		if err == nil {
			err = t.sync(ctx)
		}
		if closeErr := t.out.close(); err == nil {
			err = t.breakOn(closeErr)
		}
	}
	t.out, t.broken = nil, t.failure(spillway.Misconfigured, os.ErrClosed)
	return err
}

func (t *Target) locked(ctx context.Context, f func() error) error {
	free := t.mutex.TryAcquire(1) // A free lock is taken even with an ended context, so that a shutdown can still sync.
	if !free {
		if err := t.mutex.Acquire(ctx, 1); err != nil {
			return t.failure(spillway.Unavailable, err)
		}
	}
	defer t.mutex.Release(1)
	if t.broken != nil {
		return t.broken
	}
	return f()
}

func (t *Target) makeRoom(ctx context.Context) error {
	if t.out == nil {
		out, err := open(t.path)
		if errors.Is(err, errNoReader) {
			return t.failure(spillway.Unavailable, err)
		} else if err != nil {
			return t.failure(spillway.Misconfigured, err)
		}
		t.out = out
	}
	if len(t.buffer) < bufferBytes && t.writing == nil {
		return nil
	}
	return t.flush(ctx)
}

// flush writes the buffer. If the context ends while a pipe is full, the write
// goes on and the next flush waits for it, so no line is torn or repeated.
func (t *Target) flush(ctx context.Context) error {
	if len(t.buffer) == 0 {
		return nil
	}
	if t.writing == nil {
		t.writing = make(chan error, 1)
		go func(out *output, lines []byte, done chan<- error) { done <- out.write(lines) }(t.out, t.buffer, t.writing)
	}
	giveUp := ctx.Done()
	if t.out.regular {
		giveUp = nil
	}
	select {
	case <-giveUp:
		return t.failure(spillway.Unavailable, fmt.Errorf("its reader is not keeping up: %w", ctx.Err()))
	case err := <-t.writing:
		t.writing, t.buffer = nil, t.buffer[:0]
		if cap(t.buffer) > 4*bufferBytes {
			t.buffer = nil
		}
		return t.breakOn(err)
	}
}

func (t *Target) sync(ctx context.Context) error {
	if t.out == nil {
		return nil
	}
	if err := t.flush(ctx); err != nil {
		return err
	}
	// A failed fsync may have dropped the pages, and a second would then succeed.
	return t.breakOn(t.out.sync())
}

func (t *Target) breakOn(err error) error {
	if err != nil {
		t.broken = t.failure(spillway.Misconfigured, fmt.Errorf("%w; put that right, then run the same command again", text.WithoutPath(err)))
	}
	return t.broken
}

func (t *Target) failure(class spillway.Class, err error) error {
	return class.Wrap(fmt.Errorf("write to %s: %w", text.Safe(t.path), text.WithoutPath(err)))
}
