package kinesis

import (
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway/source"
)

// workers watches the leases that have an owner. A worker that has stopped stays
// the owner, so only a leaseCounter that moves shows that one is alive.
type workers map[string]ownership

type ownership struct {
	owner   string
	counter int64
	// since is when the counter was first seen at this value, and looked when it was last.
	since, looked time.Time
	// renewed means that the lease was seen to change.
	renewed bool
}

func (w workers) note(leases map[string]lease) {
	now, first := time.Now(), len(w) == 0
	maps.DeleteFunc(w, func(id string, _ ownership) bool { _, kept := leases[id]; return !kept })
	for id, l := range leases {
		h, known := w[id]
		if !known || h.counter != l.counter || h.owner != l.owner {
			h = ownership{owner: l.owner, counter: l.counter, since: now, renewed: !first}
		}
		h.looked = now
		w[id] = h
	}
}

// classify sorts the owners into those that have renewed a lease within idle, those that
// have not been watched for so long, and those that have renewed none for so long.
func (w workers) classify(idle time.Duration) (live, unsure, stopped []string) {
	const isStopped, isUnsure, isLive = 0, 1, 2
	states := map[string]int{}
	for _, h := range w {
		state := isStopped
		if recent := h.looked.Sub(h.since) < idle; recent && h.renewed {
			state = isLive
		} else if recent {
			state = isUnsure
		}
		if h.owner != "" {
			states[h.owner] = max(states[h.owner], state)
		}
	}
	var lists [isLive + 1][]string
	for _, owner := range slices.Sorted(maps.Keys(states)) {
		lists[states[owner]] = append(lists[states[owner]], owner)
	}
	return lists[isLive], lists[isUnsure], lists[isStopped]
}

func members(owners []string) (all []source.Member) {
	for _, owner := range owners {
		all = append(all, source.Member{ID: owner, ClientID: owner})
	}
	return all
}
