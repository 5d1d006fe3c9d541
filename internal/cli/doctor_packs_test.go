package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging"
)

func TestDoctorChecksWherePacksAre(t *testing.T) {
	r, folder := rigOf(t), filepath.Join(t.TempDir(), "packs")
	r.says(r.run([]string{"doctor", "--pack-to", folder}, 0), "Packs in "+folder, "this user may create it", "Durability:")
	require.NoDirExists(t, folder)
	r.run([]string{"doctor", "--pack-to", filepath.Join(folder, "a"), "--json"}, 1, `"packs"`, `"address"`)
	r.run([]string{"doctor", "--pack-to", "gs://bucket"}, 2, "no kind that Spillway knows")
	r.run([]string{"doctor", "--pack-to", ""}, 2, "--pack-to is empty")

	packing := store.Wrap[staging.Store](storetest.Must(store.Of(r.store).Packing(t.Context(), true, folder)))
	sp := storetest.Pending(t, packing, "orders", storetest.Orders(0, 0, 3)...)
	r.says(r.run([]string{"doctor"}, 0), "Spill orders: its first pack is there")
	own := storetest.Must(sp.PackFolder(t.Context()))
	require.NoError(t, os.Remove(filepath.Join(own, storetest.Packs(t, sp.Store())[0].Object)))
	r.says(r.run([]string{"doctor"}, 1), "is missing", "verify --repair")
	require.NoError(t, os.RemoveAll(folder))
	r.says(r.run([]string{"doctor"}, 1), "is not on this machine")
}
