package cli

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/storetest"
)

func TestAnExportKeepsAFileThatAppearsMeanwhile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dead.jsonl")
	err := writeNewFile(path, func(io.Writer) error { return os.WriteFile(path, []byte("another"), 0o600) })
	files, _ := os.ReadDir(filepath.Dir(path))
	if kept, _ := os.ReadFile(path); err == nil || string(kept) != "another" || len(files) != 1 {
		t.Errorf("error %v; the file holds %q; the folder has %v", err, kept, files)
	}
}

func TestDLQExportAndImport(t *testing.T) {
	r := newDeskRig(t)
	file := filepath.Join(t.TempDir(), "dead.jsonl")
	r.dlq([]string{"export", "--json"}, 2, "--out")
	r.dlq([]string{"export", "--out", r.path}, 2, "exists")
	r.dlq([]string{"discard", "--cause", "", "--since", "1h"}, 2, "--cause is empty")
	r.dlq([]string{"list", "--since", "1h", "--until", "2h"}, 2, "earlier")
	r.dlq([]string{"list", "--since", "2020-01-01 03:00", "--key", "k3"}, 0, "This page shows 1", "redrive --key k3 --since 20")
	r.dlq([]string{"export", "--out", file}, 0, "Exported 2 dead letters", "2 later records")
	exported := r.dlq([]string{"export"}, 0)
	r.dlq([]string{"import", r.path}, 1, "binary", "Nothing was imported")
	r.dlq([]string{"import", file}, 0, "Imported 2 new dead letters")
	r.dlq([]string{"import", file}, 0, "Imported 0 new dead letters; the spill had 2 already")
	if again := r.dlq([]string{"export", "--spill", "imported"}, 0); again != exported || strings.Count(again, "\n") != 2 {
		t.Fatalf("exported %s, and then %s", exported, again)
	}
	// More dead letters than the default budget must not keep one from dying again.
	var many strings.Builder
	for i := range 1100 {
		fmt.Fprintf(&many, `{"topic":"t","partition":0,"offset":%d,"timestamp":"2026-12-25T03:00:00Z","value":"v"}`+"\n", i)
	}
	require.NoError(t, os.WriteFile(file, []byte(many.String()), 0o644))
	r.dlq([]string{"import", file, "--spill", "many"}, 0, "gives an error for 1,100")
	r.answer(http.StatusGone)
	r.dlq([]string{"redrive", "t:0:5", "--spill", "many", "--to", r.url, "--json"}, 3, `"died":1`, `"dead":1100`)
	storetest.WantLedger(t, r.spill, deskAtFirst)
}
