package rabbitmq

import "time"

// flow makes running totals of the rates that the broker reports for a queue. The
// broker's own totals move in steps of seconds, which would make a short sample's rates false.
type flow struct {
	at                 time.Time
	produced, consumed float64
}

// advance adds the time since the last look. What the broker has no statistics of is nil.
func (f *flow) advance(now time.Time, d details) (produced, consumed *int64) {
	if !f.at.IsZero() {
		seconds := now.Sub(f.at).Seconds()
		f.produced, f.consumed = f.produced+seconds*d.Stats.Published.value(), f.consumed+seconds*d.consumed()
	}
	f.at = now
	if d.Stats.Published != nil { // Dead-lettered messages arrive without being published.
		produced = new(int64(f.produced + 0.5))
	}
	if produced != nil || d.Stats.Acknowledged != nil {
		consumed = new(int64(f.consumed + 0.5))
	}
	return produced, consumed
}
