package plan

import (
	"fmt"
	"math"

	"github.com/spillway/spillway/internal/text"
)

const (
	// unevenKeys is the room for keys that do not spread evenly over the catch-up partitions.
	unevenKeys            = 1.2
	mostCatchUpPartitions = 512
)

// recoverOption is a recovery through a wider topic, with one more copy of the application's consumer on each of its partitions.
func (s system) recoverOption(in Input, now Result) Option {
	width := float64(in.Partitions)
	if width == 0 {
		width = float64(max(in.Consumers, 1))
	}
	wanted := 4 * width
	if in.ConsumerRate > 0 {
		wanted = max(2*width, math.Ceil(float64(*now.NeededConsumers)*unevenKeys*(1-roundOff)))
	}
	n := int(min(wanted, mostCatchUpPartitions))

	// The backlog is staged, out of retention's reach, and the keys of a hot partition are spread anew.
	wide := in
	wide.Consumers, wide.Partitions, wide.Hottest, wide.Retention, wide.RetentionBytes = n, n, nil, 0, 0
	after := s.figures(wide)
	if in.Lag == 0 {
		return option("recover", after, "Nothing waits.")
	}
	detail := fmt.Sprintf("Run %s copies of the consumer on a wider topic, for the backlog and what still arrives: spillway recover --catchup-partitions %d. What they call must take the load", count(n), n)
	if in.ConsumerRate == 0 {
		return option("recover", after, "%s. Without a consumer's rate, that number is a guess.", detail)
	}
	detail += fmt.Sprintf(" of %s.", text.Rate(after.ConsumeRate))
	if *now.NeededConsumers > int64(n) {
		detail += fmt.Sprintf(" To end within %s would take %s.", text.Duration(in.Within), text.Count(*now.NeededConsumers))
	}
	if now.NetDrainRate < 0 {
		detail += " The application then falls behind again, unless it gets faster."
	}
	return option("recover", after, "%s", detail)
}
