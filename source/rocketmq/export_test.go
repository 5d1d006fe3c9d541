package rocketmq

import "time"

// SetPollGap changes how long after its last request an unlisted consumer counts as live.
func SetPollGap(s *Source, gap time.Duration) { s.pollGap = gap }
