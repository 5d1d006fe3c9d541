package breaker

import "time"

// Outcome is how a call ended.
type Outcome int

// The outcomes of a call.
const (
	// Success counts for the target, unless the call was slow.
	Success Outcome = iota
	// Failure counts against the target.
	Failure
	// Ignored says nothing of the target's health, as when the request was at
	// fault or was cancelled. An ignored probe frees the place for another.
	Ignored
)

// Call is one call that a Breaker has allowed.
type Call struct {
	breaker    *Breaker
	start      time.Duration
	prev, next *Call // Its neighbours in flight, or nil once it no longer counts.
}

// Done reports how the call ended. It does nothing if the call has already
// been counted, or if the breaker has opened since the call began.
func (c *Call) Done(o Outcome) {
	b := c.breaker
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.next == nil {
		return
	}
	now := b.now()
	switch {
	case o == Ignored:
		b.count(c, uncounted, now)
	case o == Failure:
		b.count(c, failed, now)
	case now-c.start > b.slowCall:
		b.count(c, slow, now)
	default:
		b.count(c, quick, now)
	}
}

func (c *Call) linkBefore(next *Call) {
	c.prev, c.next = next.prev, next
	c.prev.next, next.prev = c, c
}

func (c *Call) unlink() {
	c.prev.next, c.next.prev = c.next, c.prev
	c.prev, c.next = nil, nil
}
