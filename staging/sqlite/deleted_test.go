//go:build unix

package sqlite_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

// stageThen stages a record, and calls last before the commit.
func stageThen(t *testing.T, sp *store.Spill, part int64, last func() error) error {
	return sp.Update(t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
		_, err := tx.Stage([]store.Batch{{Part: part, Records: storetest.Orders(0, 100, 101)}}, spillway.Pending)
		return errors.Join(err, last())
	})
}

func TestAFileThatIsDeletedAndMadeAgain(t *testing.T) {
	for _, suffixes := range []string{"", " -wal -shm -reserve"} {
		path := filepath.Join(t.TempDir(), "spillway.db")
		s := at(path).Open(t)
		old := storetest.Pending(t, s, "spill", storetest.Orders(0, 0, 3)...)
		part := storetest.Partitions(t, old)[0].ID
		err := stageThen(t, old, part, func() (err error) {
			for suffix := range strings.SplitSeq(suffixes, " ") {
				err = errors.Join(err, os.Remove(path+suffix))
			}
			return err
		})
		require.ErrorContains(t, err, "has been deleted", "a commit into a deleted file must not lead to a claim")

		other := at(path).Open(t)
		fresh := storetest.Pending(t, other, "spill", storetest.Orders(0, 0, 5)...)
		require.ErrorContains(t, stageThen(t, old, part, func() error { return nil }), "made again")
		require.EqualValues(t, 5, storetest.Must(s.Ledger(t.Context(), "spill")).Staged)
		require.NoError(t, s.Close())
		storetest.Pending(t, other, "spill", storetest.Orders(0, 5, 6)...)
		storetest.WantLedger(t, storetest.Must(store.Of(at(path).Open(t)).Spill(t.Context(), fresh.Name)), storetest.Counts{spillway.Pending: 6})
	}
}

func TestALogThatIsDeleted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "spillway.db")
	sp := storetest.Pending(t, at(path).Open(t), "spill", storetest.Orders(0, 0, 3)...)
	part := storetest.Partitions(t, sp)[0].ID
	require.ErrorContains(t, stageThen(t, sp, part, func() error { return os.Remove(path + "-wal") }), "-wal file")
	require.ErrorContains(t, stageThen(t, sp, part, func() error { return nil }), "-wal file")
}
