package metrics

import (
	"testing"

	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

func TestRebalancesAreChangesOfMembers(t *testing.T) {
	var g group
	of := func(ids ...string) *lag.Report {
		r := &lag.Report{}
		for _, id := range ids {
			r.Members = append(r.Members, source.Member{ID: id})
		}
		return r
	}
	for _, report := range []*lag.Report{of("a", "b"), of("b", "a"), nil, of("a", "b"), of("a"), of()} {
		g.record(report)
	}
	if g.rebalances != 2 {
		t.Fatalf("got %d rebalances, want 2: neither a new order nor a failed look is one", g.rebalances)
	}
}
