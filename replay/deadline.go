package replay

import (
	"context"
	"time"
)

// deadline is the time limit that the calls of one moment share. A timer for
// each would cost more than all else that a quick call does. The caller holds mu.
type deadline struct {
	ctx    context.Context
	cancel context.CancelFunc
	// closes is when calls stop joining it. Each has its whole time, and at most a hundredth more.
	closes time.Time
	// users are its calls, and the session while new ones may join.
	users int
}

// joinDeadline returns the limit for a call that begins now, which must leave it.
func (s *session) joinDeadline(now time.Time) *deadline {
	if d := s.deadline; d == nil || now.After(d.closes) {
		if d != nil {
			d.leave()
		}
		s.deadline = &deadline{closes: now.Add(min(tickEvery, s.opts.Timeout/100)), users: 1}
		s.deadline.ctx, s.deadline.cancel = context.WithDeadline(s.callCtx, s.deadline.closes.Add(s.opts.Timeout))
	}
	s.deadline.users++
	return s.deadline
}

func (d *deadline) leave() {
	d.users--
	if d.users == 0 {
		d.cancel()
	}
}
