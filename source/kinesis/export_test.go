package kinesis

import "time"

// CountFor changes the bound on the time of a count.
func (s *Source) CountFor(d time.Duration) { s.countFor = d }
