package sqlite_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/sqlite"
)

func at(path string) storetest.Opener {
	return func(ctx context.Context) (*staging.Store, error) { return sqlite.Open(ctx, path) }
}

func files(dir string) string {
	var names []string
	for _, entry := range storetest.Must(os.ReadDir(dir)) {
		names = append(names, entry.Name())
	}
	return strings.Join(names, "|")
}

func TestAPathIsOnlyAPath(t *testing.T) {
	names := []string{"with space.db", "a#b.db", "100%.db", "a%20b.db", "a&mode=ro", "it's.db", "é.db"}
	if runtime.GOOS != "windows" {
		names = append(names, "a?mode=memory", ":memory:", "file:a.db", `back\slash`)
	}
	for _, name := range names {
		dir := t.TempDir()
		t.Chdir(dir)
		s := at(name).Open(t)
		storetest.Must(s.Spills(t.Context()))
		if files(dir) != "" {
			t.Fatalf("reading %q created %s", name, files(dir))
		}
		storetest.Pending(t, s, "spill", storetest.Orders(0, 0, 3)...)
		if err := s.Close(); err != nil || files(dir) != name+"|"+name+"-reserve" {
			t.Fatalf("store %q left the files %q (%v)", name, files(dir), err)
		}
		if mode := storetest.Must(os.Stat(name)).Mode().Perm(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("store %q has the mode %o", name, mode)
		}
		if n := storetest.Must(at(name).Open(t).Ledger(t.Context(), "")).Staged; n != 3 {
			t.Errorf("store %q holds %d records, want 3", name, n)
		}
	}
}

func TestWhatIsNotAStoreIsRefusedUntouched(t *testing.T) {
	dir := t.TempDir()
	notes, newer := filepath.Join(dir, "notes.txt"), filepath.Join(dir, "newer.db")
	require.NoError(t, os.WriteFile(notes, bytes.Repeat([]byte("call the inventory team\n"), 100), 0o600))
	s := at(newer).Open(t)
	storetest.Exec(t, storetest.Pending(t, s, "spill").Store(), "UPDATE spillway_store SET version = 999")
	s.Close()
	state := func() string {
		return files(dir) + string(storetest.Must(os.ReadFile(notes))) + string(storetest.Must(os.ReadFile(newer)))
	}
	before := state()
	for path, want := range map[string]string{
		notes:                              "not a SQLite file",
		newer:                              "newer Spillway",
		dir:                                "not a file",
		filepath.Join(dir, "typo", "a.db"): "folder does not exist",
	} {
		if _, err := sqlite.Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("opening %s: got %v, want its path and %q", path, err, want)
		}
		if state() != before {
			t.Fatalf("opening %s changed the folder, which holds %s", path, files(dir))
		}
	}
}

func TestCommitsAreFlushed(t *testing.T) {
	write, _ := storetest.Pending(t, storetest.SQLite(t).Open(t), "spill").Store().DB().Pools()
	var got string
	if err := write.QueryRow("SELECT journal_mode || ' ' || synchronous FROM pragma_journal_mode, pragma_synchronous").Scan(&got); err != nil || got != "wal 2" {
		t.Fatalf("the journal mode and synchronous are %q (%v), want wal and 2 (FULL)", got, err)
	}
}

// A limit on the file's pages makes SQLite fail with the code of a full disk.
func TestFullDisk(t *testing.T) {
	open := storetest.SQLite(t)
	sp := storetest.Pending(t, open.Open(t), "spill", storetest.Orders(0, 0, 10)...)
	part := storetest.Partitions(t, sp)[0].ID
	stage := func() error {
		return sp.Update(t.Context(), store.Lock{Parts: []int64{part}}, func(tx *store.Tx) error {
			_, err := tx.Stage([]store.Batch{{Part: part, Range: spillway.Range{To: 20_000}, Records: storetest.Orders(0, 0, 20_000)}}, spillway.Pending)
			return err
		})
	}
	write, _ := sp.Store().DB().Pools()
	storetest.Must(write.Exec("PRAGMA max_page_count = 1"))
	if err := stage(); err == nil || !strings.Contains(err.Error(), "make room") {
		t.Fatalf("got %v, want advice to make room", err)
	}
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 10})
	if read := storetest.Partitions(t, sp)[0].Read; len(read) > 0 {
		t.Fatalf("the checkpoint has moved to %v", read)
	}
	storetest.Must(write.Exec("PRAGMA max_page_count = 1000000"))
	require.NoError(t, stage())
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 20_000})
}
