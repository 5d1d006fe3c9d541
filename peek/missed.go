package peek

import (
	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
)

// missed is what status calls some unclaimed records. It is no state.
const missed spillway.State = "missed"

func missedIsNoState() error {
	return errkind.Usage("--state: missed records are among the unclaimed ones. Give --state unclaimed, which says of each whether it is missed. spillway status counts them")
}

// whyUnclaimed tells a copy that the application will still get from one that it will not.
func whyUnclaimed(p *store.Partition, offset int64) string {
	const deliver = " A replay delivers it once it is claimed: spillway status gives both commands."
	switch g := p.Protection; {
	case g == nil:
	case g.Skipped.Has(offset):
		return "It is missed: the group passed it from an offset that was gone, as a reset does, or its log was replaced. Unless the application consumed it just in time, it will never get it from the broker." + deliver
	case p.Missed().Has(offset):
		return "It is missed: it expired before the group had committed it, so the application will never get it from the broker." + deliver
	case g.Tracking && *p.Origin < g.Start:
		return "It is copied, and the group's offset has expired, so the application may jump over it." + deliver
	}
	return "It is copied, but no drain has claimed it, so a replay leaves it to the application."
}
