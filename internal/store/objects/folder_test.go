package objects_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestFolder(t *testing.T) {
	storetest.RunPlace(t, objects.OpenFolder, func(t *testing.T) string { return filepath.Join(t.TempDir(), "packs") })
}

func TestAFileIsNotOverwritten(t *testing.T) {
	p := storetest.Must(objects.OpenFolder(t.Context(), t.TempDir()))
	require.NoError(t, p.Make(t.Context(), "spill"))
	require.NoError(t, p.Put(t.Context(), "spill/a", []byte("first")))
	require.Error(t, p.Put(t.Context(), "spill/a", []byte("other")))
	require.Equal(t, "first", string(storetest.Must(p.Get(t.Context(), "spill/a", 0, 5))))
}

func examine(t *testing.T, path ...string) string {
	return fmt.Sprint(storetest.Must(objects.OpenFolder(t.Context(), filepath.Join(path...))).Examine(t.Context()))
}

func TestExaminingAFolder(t *testing.T) {
	dir := t.TempDir()
	require.Contains(t, examine(t, dir), "Rights passed this user may write")
	require.Contains(t, examine(t, dir, "new"), "Rights passed there is no such folder")
	require.Contains(t, examine(t, dir, "unmounted", "packs"), "Rights failed")
	require.Empty(t, storetest.Must(os.ReadDir(dir)))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
	require.Contains(t, examine(t, dir, "file"), "Rights failed")
}
