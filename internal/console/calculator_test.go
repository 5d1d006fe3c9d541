package console

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/lag/plan"
)

func TestAMeasuredGroupThatKeepsUpIsNoDanger(t *testing.T) {
	query := url.Values{}
	for name, figure := range measuredFigures(&lag.Report{
		Lag: 900, Partitions: []lag.Partition{{Lag: new(int64(900))}}, Consumers: new(3), ProduceRate: new(1000.4), ConsumeRate: new(980.0),
	}, "redis://127.0.0.1") {
		query.Set(name, figure)
	}
	in, err := parseFigures(query)
	require.NoError(t, err)
	result, err := plan.Calculate(in)
	require.NoError(t, err)
	require.Equal(t, "redis", result.System)
	require.Equal(t, plan.Healthy, result.Risk, query)
}
