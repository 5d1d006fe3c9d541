package cli

import (
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestAnExportKeepsAFileThatAppearsMeanwhile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dead.jsonl")
	err := writeNewFile(path, func(io.Writer) error { return os.WriteFile(path, []byte("another"), 0o600) })
	files, _ := os.ReadDir(filepath.Dir(path))
	if kept, _ := os.ReadFile(path); err == nil || string(kept) != "another" || len(files) != 1 {
		t.Errorf("error %v; the file holds %q; the folder has %v", err, kept, files)
	}
}
