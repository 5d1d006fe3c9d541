package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/staging"
)

// GroupLag is a group's report, with the work that has left the broker.
type GroupLag struct {
	*lag.Report
	Staged []Staged `json:"staged,omitempty"`
	// Total is the lag and the staged work together.
	Total int64 `json:"total"`
}

// Staged is the records that a spill has claimed, and that are still to be delivered or discarded.
type Staged struct {
	Spill   string `json:"spill"`
	Broker  string `json:"broker"`
	Pending int64  `json:"pending"`
	// Forwarded are written for a catch-up group, which has not yet committed them.
	Forwarded int64  `json:"forwarded"`
	Held      int64  `json:"held"`
	Dead      int64  `json:"dead"`
	Next      string `json:"next"`
}

// AddStaged adds each group's spills to its report; for queues, those without a group. One cluster has many
// addresses, so a spill is matched by group and topic alone, and its broker is shown. st may be nil.
// A store that cannot be read leaves a note in the reports. flags are a [Suggester]'s.
func AddStaged(ctx context.Context, st *staging.Store, flags []string, reports ...*lag.Report) []GroupLag {
	var spills []*store.Spill
	var errSpills error
	if st != nil {
		spills, errSpills = store.Of(st).Spills(ctx)
	}
	groups := make([]GroupLag, len(reports))
	for i, r := range reports {
		g, failure := GroupLag{Report: r, Total: r.Lag}, errSpills
		for _, sp := range spills {
			if sp.Group == r.Group {
				failure = cmp.Or(failure, g.add(ctx, sp, Suggester{Spill: sp.Name, OnlySpill: len(spills) == 1, Flags: flags}))
			}
		}
		if failure != nil {
			r.Notes = append(r.Notes, StagedUnknown(failure))
		}
		groups[i] = g
	}
	return groups
}

// add counts a spill's records of the report's topics.
func (g *GroupLag) add(ctx context.Context, sp *store.Spill, suggest Suggester) error {
	snap, err := sp.Snapshot(ctx)
	if err != nil {
		return err
	}
	snap.Partitions = slices.DeleteFunc(snap.Partitions, func(p *store.Partition) bool {
		return !slices.ContainsFunc(g.Topics, func(t lag.Topic) bool { return t.Name == p.Topic })
	})
	pending, forwarded, held, dead := snap.Count(spillway.Pending), snap.Count(spillway.Forwarded), snap.Count(spillway.Held), snap.Count(spillway.Dead)
	if n := pending + forwarded + held + dead; n > 0 {
		g.Staged = append(g.Staged, Staged{sp.Name, sp.Address, pending, forwarded, held, dead, suggest.Command("status")})
		g.Total += n
	}
	return nil
}

// StagedUnknown says that staged work is left out, because reading the store gave err.
func StagedUnknown(err error) string {
	return "The store cannot be read, so staged work is not counted: " + text.Safe(err.Error())
}

// StagedSteps point to each spill's status.
func StagedSteps(staged []Staged) (steps []Step) {
	for _, s := range staged {
		waiting := text.Count(s.Pending) + " pending"
		if s.Forwarded > 0 {
			waiting += ", " + text.Count(s.Forwarded) + " forwarded"
		}
		steps = append(steps, Step{Why: fmt.Sprintf("Spill %s, from %s, has work that the broker no longer shows: %s, %s held, %s dead. For its next step:",
			text.Safe(s.Spill), text.Safe(s.Broker), waiting, text.Count(s.Held), text.Count(s.Dead)), Command: s.Next})
	}
	return steps
}
