//go:build unix

package faulttest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// patch replaces a method of package drain with one from testdata, which calls
// the original under another name. Only a test's own build has it, so no
// released binary can be told to wait or to go wrong.
type patch struct{ file, receiver, method string }

var (
	gatePatch   = patch{"gate.go", "r *run", "at"}
	mutantPatch = patch{"mutant.go", "r *logRun", "copy"}
)

// compile starts to build spillway. The result waits for that, and returns its path.
func compile(t *testing.T, patches ...patch) func() (string, error) {
	dir := t.TempDir()
	built := sync.OnceValues(func() (string, error) {
		overlay, err := writeOverlay(dir, patches)
		if err != nil {
			return "", err
		}
		out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-overlay", overlay, "-o", dir, "../../../cmd/spillway").CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("build spillway with %v: %w\n%s", patches, err, out)
		}
		return filepath.Join(dir, "spillway"), nil
	})
	var building sync.WaitGroup
	building.Go(func() { _, _ = built() }) // Whoever needs the binary gets the error.
	t.Cleanup(building.Wait)
	return built
}

func writeOverlay(dir string, patches []patch) (string, error) {
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	drain := filepath.Join(here, "..", "..", "..", "drain")
	files, err := os.ReadDir(drain)
	if err != nil {
		return "", err
	}
	replace := map[string]string{}
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".go" {
			continue
		}
		original, patched := filepath.Join(drain, file.Name()), filepath.Join(dir, file.Name())
		source, err := os.ReadFile(original)
		if err != nil {
			return "", err
		}
		for _, p := range patches {
			head := fmt.Sprintf("func (%s) %s", p.receiver, p.method)
			source = bytes.Replace(source, []byte(head+"("), []byte(head+"Original("), 1)
			replace[filepath.Join(drain, "patch_"+p.file)] = filepath.Join(here, "testdata", p.file)
		}
		replace[original] = patched
		if err := os.WriteFile(patched, source, 0o600); err != nil {
			return "", err
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, overlay, 0o600)
}
