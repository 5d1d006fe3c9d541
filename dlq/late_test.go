package dlq_test

import (
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging"
)

// At this rate each letter has a transaction of its own, and all were read before the first.
func TestAChangeLeavesWhatDiesWhileItRuns(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, s *staging.Store) {
		sp := storetest.Pending(t, s, "spill", storetest.Orders(0, 0, 5)...)
		storetest.Kill(t, sp, "old", 0, 1, 2)
		desk, began := storetest.Must(dlq.Open(t.Context(), s, "")), false
		done := storetest.Must(desk.Discard(t.Context(), dlq.Selection{All: true}, "", dlq.Rate(19), dlq.Progress(func(int64) {
			if !began {
				began = true
				storetest.Must(desk.Redrive(t.Context(), dlq.Selection{IDs: ids("orders:0:2")}))
				storetest.Kill(t, sp, "new", 2, 4)
			}
		})))
		same(t, "discarded", done.Letters, "2")
		storetest.WantLedger(t, sp, storetest.Counts{spillway.Discarded: 2, spillway.Dead: 2, spillway.Pending: 1})
	})
}
