package lag

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRetentionUsedIsUnknownAndNotZero(t *testing.T) {
	idle := Partition{Topic: "orders", Lag: new(int64(0)), AgeSeconds: new(0.0)}
	unaged := Partition{Topic: "orders", Number: 1, Lag: new(int64(50)), Start: new(int64(0)), End: new(int64(100))}
	aged, sized := unaged, unaged
	aged.AgeSeconds, sized.StoredBytes = new(30.0), new(int64(800))
	for name, c := range map[string]struct {
		seconds float64
		bytes   int64
		p       Partition
		want    *float64
	}{
		"by time":                      {100, Unlimited, aged, new(0.3)},
		"by size":                      {Unlimited, 1000, sized, new(0.4)},
		"no limit":                     {Unlimited, Unlimited, unaged, new(0.0)},
		"no age beside an idle one":    {100, Unlimited, unaged, nil},
		"no size, and no other limit ": {Unlimited, 1000, aged, nil},
	} {
		r := &Report{Partitions: []Partition{idle, c.p}, Topics: []Topic{{Name: "orders", RetentionSeconds: &c.seconds, RetentionBytes: &c.bytes}}}
		r.Total()
		require.Equal(t, c.want, r.RetentionUsed(r.Topics[0]), name)
	}
}
