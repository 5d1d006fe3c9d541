package relay_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

// A relay cancels its own drains. A worker that one left behind would stand in the way of the hand-back.
func TestAJoinThatIsCancelledLeavesNoWorker(t *testing.T) {
	t.Parallel()
	sp := storetest.Pending(t, storetest.SQLite(t).Open(t), "orders", storetest.Orders(0, 0, 1)...)
	for i := range 100 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*10*time.Microsecond)
		if w, err := sp.Join(ctx, store.Drainer); err == nil {
			w.Leave()
		}
		cancel()
		snap, err := sp.Snapshot(t.Context())
		require.NoError(t, err)
		require.Empty(t, snap.Live(store.Drainer))
	}
}
