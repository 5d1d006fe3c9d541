package lag_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/lag"
)

func TestRetentionUsedIsUnknownAndNotZero(t *testing.T) {
	idle := lag.Partition{Topic: "orders", Lag: new(int64(0)), AgeSeconds: new(0.0)}
	unaged := lag.Partition{Topic: "orders", Number: 1, Lag: new(int64(50)), Start: new(int64(0)), End: new(int64(100))}
	aged, sized := unaged, unaged
	both := unaged
	both.AgeSeconds, both.StoredBytes = new(60.0), new(int64(800))
	aged.AgeSeconds, sized.StoredBytes = new(30.0), new(int64(800))
	for name, c := range map[string]struct {
		seconds float64
		bytes   int64
		p       lag.Partition
		want    *float64
	}{
		"by time":                     {100, lag.Unlimited, aged, new(0.3)},
		"by size":                     {lag.Unlimited, 1000, sized, new(0.4)},
		"the larger of both":          {100, 1000, both, new(0.6)},
		"no limit":                    {lag.Unlimited, lag.Unlimited, unaged, new(0.0)},
		"no age beside an idle one":   {100, lag.Unlimited, unaged, nil},
		"no size, and no other limit": {lag.Unlimited, 1000, aged, nil},
	} {
		r := &lag.Report{Partitions: []lag.Partition{idle, c.p, {Topic: "other", AgeSeconds: new(1e6)}}, Topics: []lag.Topic{{Name: "orders", RetentionSeconds: &c.seconds, RetentionBytes: &c.bytes}}}
		r.Total()
		require.Nil(t, r.RetentionUsed(lag.Topic{Name: "orders", Lag: 50}), "limits that are not known")
		require.Equal(t, c.want, r.RetentionUsed(r.Topics[0]), name)
	}
}
