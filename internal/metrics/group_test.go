package metrics

import (
	"slices"
	"testing"

	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

func TestRetentionUsedIsOnlyWhatWasMeasured(t *testing.T) {
	parts := []lag.Partition{
		{Topic: "orders", AgeSeconds: new(60.0), Lag: new(int64(50)), Start: new(int64(100)), End: new(int64(200)), StoredBytes: new(int64(800))},
		{Topic: "other", AgeSeconds: new(1e6)},
	}
	for name, c := range map[string]struct {
		topic lag.Topic
		want  []float64
	}{
		"by time and size": {lag.Topic{RetentionSeconds: new(100.0), RetentionBytes: new(int64(1000))}, []float64{0.6, 0.4}},
		"unlimited":        {lag.Topic{RetentionSeconds: new(float64(lag.Unlimited)), RetentionBytes: new(int64(lag.Unlimited))}, []float64{0}},
		"unknown":          {lag.Topic{}, nil},
	} {
		c.topic.Name = "orders"
		if got := retention(c.topic, parts); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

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
