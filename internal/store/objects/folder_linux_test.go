package objects_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/storetest"
)

func TestExaminingAFolderInMemory(t *testing.T) {
	storetest.OnSmallDisk(t, 1<<20, func(t *testing.T, folder string) {
		got := examine(t, folder, "packs")
		require.Contains(t, got, "Durability warning the folder is in memory")
		require.Contains(t, got, "Free disk warning")
		storetest.FillDisk(t, folder)
		require.Contains(t, examine(t, folder), "Rights failed")
	})
}
