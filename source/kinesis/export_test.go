package kinesis

import "time"

// CountingFor returns the Config with another bound on the time of a count.
func (c Config) CountingFor(d time.Duration) Config {
	c.countFor = d
	return c
}

// CountFor changes that bound between two counts.
func (s *Source) CountFor(d time.Duration) { s.countFor = d }
