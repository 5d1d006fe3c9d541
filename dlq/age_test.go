package dlq_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestAgePicksLettersButCannotStandForACount(t *testing.T) {
	st := brokertest.Store(t)
	storetest.Kill(t, storetest.Pending(t, st, "orders", storetest.Orders(0, 0, 3)...), "no stock", 0, 1)
	desk := storetest.Must(dlq.Open(t.Context(), st, ""))
	old := dlq.Filter{Where: `age > "1d"`}
	counted := storetest.Must(desk.Summary(t.Context(), dlq.SummaryOptions{Filter: old}))
	require.EqualValues(t, 2, counted.Count)
	require.Empty(t, storetest.Must(desk.Discard(t.Context(), dlq.Selection{Filter: old}, "stale", dlq.DryRun())).AsOf, "it would be refused")
	_, err := desk.Discard(t.Context(), dlq.Selection{Filter: old, AsOf: counted.AsOf}, "stale")
	require.ErrorContains(t, err, "Compare with a fixed time")
	require.EqualValues(t, 2, storetest.Must(desk.Discard(t.Context(), dlq.Selection{Filter: old}, "stale")).Letters)
}
