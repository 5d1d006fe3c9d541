package storetest

import (
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
)

// Kill makes dead letters of pending records of the spill's first partition. They
// failed an hour ago, as by a clock that is behind, so their times do not tell their order.
func Kill(t testing.TB, sp *store.Spill, message string, offsets ...int64) {
	t.Helper()
	refs := store.Refs(Partitions(t, sp)[0].ID, offsets)
	update(t, sp, func(tx *store.Tx) error {
		_, err := tx.SetAside(refs, store.NewAttempt(time.Now().Add(-time.Hour), spillway.Rejected, message))
		return err
	})
}
