package metrics

import (
	"errors"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/watch"
)

func TestAFailedRoundShowsNoLagButStillTheMissedRecords(t *testing.T) {
	round := &watch.Round{Number: 3, Err: errors.New("away"), Groups: []watch.Group{
		{Name: "shop", Watched: true, Protection: &drain.Protection{Protected: staging.Protected{Missed: 700}}},
	}}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(func(o sink) { putRound(o, round) }))
	families, err := registry.Gather()
	require.NoError(t, err)
	got := map[string]float64{}
	for _, f := range families {
		got[strings.TrimPrefix(f.GetName(), "spillway_")] = f.Metric[0].GetGauge().GetValue() + f.Metric[0].GetCounter().GetValue()
	}
	require.Equal(t, map[string]float64{"watch_rounds_total": 3, "broker_up": 0, "missed_records": 700}, got)
}
