package postgres_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestAServerWithoutFsyncGetsNoRecords(t *testing.T) {
	t.Parallel()
	server := testserver.NewPostgres(t)
	sp := storetest.Pending(t, at(server.URL).Open(t), "spill", storetest.Orders(0, 0, 1)...)
	part := storetest.Partitions(t, sp)[0].ID
	storetest.Must(connect(t, server.URL).Exec("ALTER SYSTEM SET fsync = off"))
	server.Restart(t)
	require.ErrorContains(t, sp.Update(t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
		_, err := tx.Stage([]store.Batch{{Part: part, Records: storetest.Orders(0, 1, 2)}}, spillway.Pending)
		return err
	}), "allow-unflushed=true")
	storetest.Pending(t, at(server.URL+"&allow-unflushed=true").Open(t), "spill", storetest.Orders(0, 2, 3)...)
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 2})
}
