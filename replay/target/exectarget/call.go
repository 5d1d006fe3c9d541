package exectarget

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/internal/shape"
)

// flushWait is how long a silent copy gets to show, by ending, that its answer was in a buffer.
const flushWait = 2 * time.Second

// errExited means that a copy ended after its last answer, and has not seen the record.
var errExited = errors.New("the copy has ended")

// call hands a record to one copy. It stops a copy that is not ready for the next.
func (t *Target) call(ctx context.Context, w *worker, d *target.Delivery) error {
	line := append(shape.AppendDelivery(nil, d), '\n')
	written := make(chan int, 1)
	go func() {
		n, _ := w.input.Write(line) // A copy that does not read it is seen to end, or to stay silent.
		written <- n
	}()
	select {
	case answer, ok := <-w.answers:
		if !ok {
			w.stop(closeWait)
			return t.ended(w, w.unread >= <-written)
		}
		outcome, understood := t.outcome(answer, d)
		if understood {
			w.answered = true
			t.works.Store(true)
		} else {
			w.stop(0)
		}
		return outcome
	case <-ctx.Done():
		return t.timedOut(ctx, w, d)
	}
}

// ended classes the end of a copy that owed an answer. Only a record that it has read can be to blame.
func (t *Target) ended(w *worker, unread bool) error {
	how := w.cmd.ProcessState.String()
	if last := excerpt(w.stderr.last); last != "" {
		how += "; its last words: " + last
	}
	switch {
	case !unread && w.cmd.ProcessState.Success() && !t.works.Load():
		return spillway.Misconfigured.Wrap(fmt.Errorf("%s read a record and ended without an answer (%s). %s", t.name, how, protocol))
	case !unread:
		return spillway.Failed.Wrap(fmt.Errorf("%s ended before it answered (%s)", t.name, how))
	case w.answered:
		return errExited
	case t.works.Load():
		return spillway.Unavailable.Wrap(fmt.Errorf("%s ended before it read a record (%s)", t.name, how))
	}
	return spillway.Misconfigured.Wrap(fmt.Errorf("%s ended before it read a record (%s). Run the command by hand, and see that it waits for lines on its standard input", t.name, how))
}

// timedOut classes a call that has run out of time.
func (t *Target) timedOut(ctx context.Context, w *worker, d *target.Delivery) error {
	defer w.stop(0)
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return spillway.Unavailable.Wrap(fmt.Errorf("%s: %w", t.name, ctx.Err()))
	}
	if !t.works.Load() {
		_ = w.input.Close() // It only asks the copy to end.
		select {
		case answer := <-w.answers:
			if _, understood := t.outcome(answer, d); understood && !t.works.Load() {
				return spillway.Misconfigured.Wrap(fmt.Errorf("%s answered only when its input was closed. Flush standard output after each answer; if it is just slow to start, raise --timeout", t.name))
			}
		case <-time.After(flushWait):
		}
	}
	return spillway.Unavailable.Wrap(fmt.Errorf("%s gave no answer in time, and was killed: %w", t.name, ctx.Err()))
}

const protocol = `It must answer each line with one such as {"id": "the record's id", "status": "ok"}, and print all else to standard error`

// outcome reads an answer. The ID must match, or one stray line would shift every later answer to another record.
func (t *Target) outcome(line []byte, d *target.Delivery) (outcome error, understood bool) { //nolint:staticcheck // The error is the result.
	var answer struct {
		ID, Status string
		Error      json.RawMessage
		RetryAfter float64 `json:"retry_after"`
	}
	id := strings.ToValidUTF8(d.ID().String(), "\uFFFD")
	err := json.Unmarshal(text.TrimBOM(line), &answer)
	why := "which is no answer for record " + text.Safe(id) + ". " + protocol
	if err == nil && answer.ID == id {
		switch class := spillway.Class(strings.ToLower(answer.Status)); class {
		case "ok":
			return nil, true
		case spillway.Rejected, spillway.Failed, spillway.Unavailable, spillway.Misconfigured:
			var message string
			if json.Unmarshal(answer.Error, &message) != nil {
				message = string(answer.Error)
			}
			failure := &spillway.Failure{Class: class, Err: errors.New(excerpt(cmp.Or(message, t.name+" answered "+string(class))))}
			if class != spillway.Rejected {
				failure.RetryAfter = time.Duration(min(max(answer.RetryAfter, 0), math.MaxInt32) * float64(time.Second))
			}
			return failure, true
		}
		why = "whose status must be ok, rejected, failed, unavailable or misconfigured"
	}
	return spillway.Misconfigured.Wrap(fmt.Errorf("%s printed `%s`, %s", t.name, excerpt(string(line)), why)), false
}

func excerpt(s string) string { return text.Safe(text.Clip(strings.TrimSpace(s), 300)) }
