package cli

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/sqlite"
)

// smallDisk has a store with the spills done, whose records are delivered, and live, whose records are pending.
type smallDisk struct {
	storeRig
	folder string
	live   *store.Spill
	staged int64
}

const (
	smallDiskBytes = 24 << 20
	diskBatch      = 1000
)

func padded(from int64) []spillway.Record {
	records := storetest.Orders(0, from, from+diskBatch)
	for i := range records {
		records[i].Value = append(records[i].Value, bytes.Repeat([]byte{' '}, 500)...)
	}
	return records
}

func onSmallDisk(t *testing.T, test func(*smallDisk)) {
	t.Parallel()
	storetest.OnSmallDisk(t, smallDiskBytes, func(t *testing.T, folder string) {
		d := &smallDisk{storeRig: storeRig{t: t, path: filepath.Join(folder, "spillway.db")}, folder: folder}
		d.open()
		var done *store.Spill
		for i := range int64(8) { // In turns, so that the purge has to move the pages of the other.
			done = storetest.Pending(t, d.store, "done", padded(i*diskBatch)...)
			d.live, d.staged = storetest.Pending(t, d.store, "live", padded(d.staged)...), d.staged+diskBatch
		}
		parts := store.IDs(storetest.Partitions(t, done))
		require.NoError(t, done.Update(t.Context(), store.Lock{Parts: parts}, func(tx *store.Tx) error {
			_, err := tx.MoveRange(tx.Partitions[0], store.All, spillway.Delivered, spillway.Pending)
			return err
		}))
		test(d)
	})
}

func (d *smallDisk) open() {
	d.store = storetest.Opener(func(ctx context.Context) (*staging.Store, error) { return sqlite.Open(ctx, d.path) }).Open(d.t)
}

func (d *smallDisk) close() { require.NoError(d.t, d.store.Close()) }

func (d *smallDisk) run(code int, line string, words ...string) {
	d.t.Helper()
	d.says(d.storeRig.run(strings.Fields(line), code), words...)
}

// wantPurge purges the settled spill, and checks that the room is back and that the other is whole.
func (d *smallDisk) wantPurge() {
	d.t.Helper()
	d.run(0, "status --spill done --json", `"delivered":8000`)
	d.run(3, "purge --spill live --yes", "Not purged")
	d.run(0, "purge --spill done --yes", "Purged spill done")
	require.NoError(d.t, os.WriteFile(filepath.Join(d.folder, "more"), make([]byte, 3<<20), 0o600))
	d.run(0, "audit --spill done", "delivered=8000")

	d.open()
	live, err := store.Of(d.store).Spill(d.t.Context(), "live")
	require.NoError(d.t, err)
	storetest.WantLedger(d.t, live, storetest.Counts{spillway.Pending: d.staged})
	_, read := live.Store().DB().Pools()
	var verdict string
	var whole int64
	require.NoError(d.t, read.QueryRow(`SELECT (SELECT group_concat(integrity_check) FROM pragma_integrity_check),
		(SELECT count(*) FROM spillway_staged WHERE CAST(record_value AS text) = printf('{"n":%d}%500s', record_offset, ''))`).Scan(&verdict, &whole))
	require.Equal(d.t, []any{"ok", d.staged}, []any{verdict, whole})
}

func TestAFullDiskLeavesStatusAndPurge(t *testing.T) {
	onSmallDisk(t, func(d *smallDisk) {
		d.close()
		storetest.FillDisk(d.t, d.folder)
		d.run(0, "status", "Spill done", "Spill live", "is full")
		for _, line := range []string{"dlq summary", "dlq list", "audit"} {
			d.run(0, line+" --spill live")
		}
		for _, line := range []string{"pause", "dlq add orders:0:1", "replay --to file:" + filepath.Join(d.t.TempDir(), "out.jsonl")} {
			d.run(1, line+" --spill live", "Its disk is full", "spillway purge")
		}
		d.wantPurge()
		require.FileExists(d.t, d.path+"-reserve")
	})
}

func TestAPurgeOnAFullDiskBesideAnotherReader(t *testing.T) {
	onSmallDisk(t, func(d *smallDisk) {
		d.close()
		d.open()
		storetest.FillDisk(d.t, d.folder)
		d.wantPurge()
	})
}

func TestAPurgeAfterStagingFilledTheDisk(t *testing.T) {
	onSmallDisk(t, func(d *smallDisk) {
		part := storetest.Partitions(d.t, d.live)[0].ID
		var err error
		for err == nil {
			err = d.live.Update(d.t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
				_, err := tx.Stage([]store.Batch{{Part: part, Records: append(padded(d.staged), padded(d.staged+diskBatch)...)}}, spillway.Pending)
				return err
			})
			if err == nil {
				d.staged += 2 * diskBatch
			}
		}
		require.ErrorContains(d.t, err, "disk is full")
		require.Greater(d.t, d.staged, int64(20_000), "staging stopped long before the disk was full")
		d.close()
		storetest.FillDisk(d.t, d.folder)
		d.wantPurge()
	})
}

func TestAPurgeWithoutAReserve(t *testing.T) {
	onSmallDisk(t, func(d *smallDisk) {
		d.close()
		require.NoError(d.t, os.Remove(d.path+"-reserve"))
		filler := storetest.FillDisk(d.t, d.folder)
		d.run(1, "purge --spill done --yes", "free 1 MiB")
		info, err := os.Stat(filler)
		require.NoError(d.t, err)
		require.NoError(d.t, os.Truncate(filler, info.Size()-1<<20))
		d.wantPurge()
	})
}
