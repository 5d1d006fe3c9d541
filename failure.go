package spillway

import (
	"context"
	"errors"
	"time"
)

// Class says whose fault a failed delivery is, and so what replay does next.
type Class string

// The classes of failure.
const (
	// Rejected means that the record can never succeed: it is a dead letter at once.
	Rejected Class = "rejected"
	// Failed means that the record may be to blame: it is a dead letter after its attempts.
	Failed Class = "failed"
	// Unavailable means that the target is to blame: the record is retried, and spends no attempt.
	Unavailable Class = "unavailable"
	// Misconfigured means that no record can succeed: replay stops, and nothing is dead-lettered.
	Misconfigured Class = "misconfigured"
)

// Failure is an error of a known class. A target or a handler returns one to
// tell replay what to do.
type Failure struct {
	Class Class
	Err   error
	// RetryAfter, if positive, is how long the target asked to be left alone.
	// Replay sends no record at all until then.
	RetryAfter time.Duration
}

func (f *Failure) Error() string {
	if f.Err == nil {
		return string(f.Class)
	}
	return f.Err.Error()
}

func (f *Failure) Unwrap() error { return f.Err }

// Wrap returns err as a Failure of this class, or nil if err is nil.
func (c Class) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return &Failure{Class: c, Err: err}
}

// ClassOf returns the class of a delivery's error, which is always one of the
// four. Without a Failure that names one, a time-out or a cancellation is
// Unavailable and any other error is Failed.
func ClassOf(err error) Class {
	if f, ok := errors.AsType[*Failure](err); ok {
		switch f.Class {
		case Rejected, Failed, Unavailable, Misconfigured:
			return f.Class
		}
		return ClassOf(f.Err)
	}
	// A connection's time-out is no context.DeadlineExceeded.
	if t, ok := errors.AsType[timeout](err); ok && t.Timeout() {
		return Unavailable
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return Unavailable
	}
	return Failed
}

type timeout interface {
	error
	Timeout() bool
}
