package cli

import (
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestPurgeNeedsForceForTheOnlyCopy(t *testing.T) {
	r := newStoreRig(t)
	if err := r.spill.Update(t.Context(), store.Lock{Parts: store.IDs(storetest.Partitions(t, r.spill))}, func(tx *store.Tx) error {
		p := tx.Partitions[0]
		p.Truncated = new(int64(6))
		_, err := tx.MoveRange(p, store.All, spillway.Released, spillway.Pending)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	r.says(r.run([]string{"purge", "--yes"}, 3), "only copy of 4 records", "--if-truncated claim", "--force")
	r.says(r.run([]string{"purge", "--yes", "--force"}, 0), "Purged spill orders", "only copy of 4 records")
}
