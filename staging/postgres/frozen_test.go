package postgres_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestWaitingForALockReplacesASilentWorker(t *testing.T) {
	open := storetest.Postgres(t)
	frozen := storetest.Pending(t, open.Open(t), "spill", storetest.Orders(0, 0, 10)...)
	other := storetest.Must(store.Of(open.Open(t)).Spill(t.Context(), ""))
	worker := storetest.Replayer(t, frozen)
	parts := store.IDs(storetest.Partitions(t, frozen))

	thawed := errors.New("thawed")
	err := frozen.Update(t.Context(), store.Lock{Parts: parts}, func(*store.Tx) error {
		// Well before the database would time the frozen transaction out.
		ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
		defer cancel()
		done := make(chan error, 1)
		go func() { done <- other.Update(ctx, store.Lock{Parts: parts}, func(*store.Tx) error { return nil }) }()
		storetest.Eventually(t, "the other process has had its turn", func() bool { // Each heartbeat is undone.
			storetest.Exec(t, other.Store(), "UPDATE spillway_workers SET seen_at = 0 WHERE id = ?", worker.ID)
			return len(done) > 0
		})
		return errors.Join(thawed, <-done)
	})
	if err == nil || err.Error() != thawed.Error() {
		t.Fatalf("the other process did not get the lock: %v", err)
	}
}
