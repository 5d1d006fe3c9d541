package store_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestANameFromTheDatabaseStaysInTheSpillsFolder(t *testing.T) {
	dir := t.TempDir()
	st := storetest.SQLite(t).Packed(dir).Open(t)
	sp := storetest.Pending(t, st, "spill", storetest.Orders(0, 0, 2048)...)
	outside := filepath.Join(dir, "outside")
	require.NoError(t, os.WriteFile(outside, []byte("another program's"), 0o600))
	storetest.Exec(t, sp.Store(), "UPDATE spillway_packs SET object = CASE first_offset WHEN 0 THEN '../outside' ELSE '..' END")
	p := storetest.Partitions(t, sp)[0]
	for _, offset := range []int64{0, 1024} {
		_, _, err := sp.Records(t.Context(), p, []int64{offset}, 1)
		require.ErrorContains(t, err, "is missing")
	}
	require.NoError(t, sp.Update(t.Context(), store.Lock{Parts: []int64{p.ID}}, func(tx *store.Tx) error {
		_, err := tx.MoveRange(tx.Partitions[0], store.All, spillway.Delivered, spillway.Pending)
		return err
	}))
	require.EqualValues(t, 2048, storetest.Must(sp.Prune(t.Context(), 0)))
	storetest.Exec(t, sp.Store(), "INSERT INTO spillway_purged_folders (uuid, address) VALUES ('x/..', ?)", dir)
	storetest.Must(sp.Store().ClearPurged(t.Context(), false))
	require.FileExists(t, outside)
}

func TestOnlyTheSpillThatWasCreatedKeepsAFolder(t *testing.T) {
	dir := t.TempDir()
	open := storetest.SQLite(t).Packed(dir)
	var creating sync.WaitGroup
	for range 4 {
		s := store.Of(open.Open(t))
		creating.Go(func() {
			_, err := s.Create(t.Context(), "spill", "", "")
			assert.NoError(t, err)
		})
	}
	creating.Wait()
	folder := storetest.Must(storetest.Pending(t, open.Open(t), "spill").PackFolder(t.Context()))
	require.Equal(t, []string{folder}, storetest.Must(filepath.Glob(filepath.Join(dir, "*"))))
}
