//go:build unix

package faulttest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/spillway/spillway/internal/test/testserver"
)

// patch changes the one place in a package that matches a pattern, and may add a file from testdata. Only a
// test's own build has it, so no released binary can be told to wait or to go wrong.
type patch struct{ dir, pattern, replacement, file string }

// entering puts code at the top of a method, which is named as type.method.
func entering(dir, method, code string) patch {
	receiver, name, _ := strings.Cut(method, ".")
	return patch{dir: dir, pattern: `(?m)^func \(\w+ \*?` + receiver + `\) ` + name + `\(.*\{$`, replacement: "$0 " + code + ";"}
}

// before puts code ahead of the statement whose line holds some text.
func before(dir, text, code string) patch {
	return patch{dir: dir, pattern: `(?m)^\t.*` + regexp.QuoteMeta(text), replacement: code + ";$0"}
}

func waitAt(step string) string { return fmt.Sprintf("gate.At(%q)", step) }

// The mistakes that [world.mutant] can name.
const hasty, unfenced, credulous, impatient, wasteful = "hasty", "unfenced", "credulous", "impatient", "wasteful"

// gatePatches do nothing unless the environment says so.
var gatePatches = []patch{
	entering("drain", "run.at", "gate.At(string(s))"),
	entering("relay", "recovery.begin", waitAt(planned)),
	before("relay", "t.Shape, false)", waitAt(noted)),
	before("relay", "r.cluster.Partitions(ctx, p.names())", waitAt(created)),
	before("relay", "r.cluster.Commit(", waitAt(beforeStarts)),
	entering("relay", "recovery.commitStarts", "defer "+waitAt(afterStarts)),
	entering("drain", "run.stage", waitAt(copying)),
	before("internal/cli", "shellCommand(ctx, command)", `gate.At("before " + flag)`),
	before("replay", "f.worker.Confirm(", waitAt(confirming)),
	entering("relay", "run.awaitCommits", waitAt(fixedEnd)),
	entering("drain", "inspection.recount", waitAt(verifying)),
	entering("internal/store", "Spill.putObject", waitAt(storing)+"; defer "+waitAt(stored)),
	entering("internal/store", "Spill.getObject", waitAt(fetching)),
	entering("internal/store", "packs.deleteUnused", waitAt(pruning)),
	// A row is committed while its object is still on its way.
	before("internal/store", "return l.putObject(", fmt.Sprintf("if gate.Mutant(%q) { go l.putObject(ctx, name, slices.Concat(pieces...)); return nil }", impatient)),
	// Pruning deletes an object before the commit that deletes its row.
	before("internal/store", "tx.freed = append(", fmt.Sprintf(
		"if gate.Mutant(%q) { place, _ := l.store.OpenPlace(tx.ctx, l.Layout.PackTo); place.Delete(tx.ctx, []string{l.objectPath(row.Object)}) }", wasteful)),
	// Each process writes as a producer of its own, so that none fences another.
	entering("replay/target/kafkatarget", "Group.Writer", fmt.Sprintf("if gate.Mutant(%q) { id += int64(epoch) << 32 }", unfenced)),
	// All that is written counts as committed.
	entering("replay", "forwarder.noteCommit", fmt.Sprintf("if gate.Mutant(%q) { offset = extent.Written }", credulous)),
	// The file's method takes the place of this one, and claims before it copies if the mistake is hasty.
	{"drain", `func \(r \*logRun\) copy\(`, "func (r *logRun) copyOriginal(", "mutant.go"},
}

// compile starts to build spillway with the gates. The result waits for that, and returns its path.
func compile(t *testing.T) func() (string, error) {
	dir := t.TempDir()
	built := sync.OnceValues(func() (string, error) {
		overlay, err := writeOverlay(dir, gatePatches)
		if err != nil {
			return "", err
		}
		out, err := testserver.GoBuild("../../..", "-overlay", overlay, "-o", dir, "./cmd/spillway").CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("build spillway with its patches: %w\n%s", err, out)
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
	root := filepath.Join(here, "..", "..", "..")
	replace := map[string]string{filepath.Join(root, "internal", "gate", "gate.go"): filepath.Join(here, "testdata", "gate.go")}
	patched := map[string][]byte{}
	for _, p := range patches {
		if err := p.apply(root, patched); err != nil {
			return "", err
		}
		if p.file != "" {
			replace[filepath.Join(root, p.dir, "patch_"+p.file)] = filepath.Join(here, "testdata", p.file)
		}
	}
	for original, source := range patched {
		if bytes.Contains(source, []byte("gate.At(")) || bytes.Contains(source, []byte("gate.Mutant(")) {
			source = regexp.MustCompile(`(?m)^package \w+`).ReplaceAll(source, []byte(`$0; import "github.com/spillway/spillway/internal/gate"`))
		}
		replace[original] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		if err := os.WriteFile(replace[original], source, 0o600); err != nil {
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

// apply adds its change to the patched files, which are kept by the paths of their originals.
func (p patch) apply(root string, patched map[string][]byte) error {
	files, err := filepath.Glob(filepath.Join(root, p.dir, "*.go"))
	if err != nil {
		return err
	}
	pattern, places := regexp.MustCompile(p.pattern), 0
	for _, file := range files {
		source := patched[file]
		if source == nil {
			if source, err = os.ReadFile(file); err != nil {
				return err
			}
		}
		if found := pattern.FindAll(source, -1); found != nil && !strings.HasSuffix(file, "_test.go") {
			places += len(found)
			patched[file] = pattern.ReplaceAll(source, []byte(p.replacement))
		}
	}
	if places != 1 {
		return fmt.Errorf("%s matches %d places in %s, and must match one. If the code has moved, change its patch in build_test.go", p.pattern, places, p.dir)
	}
	return nil
}

// The fault test needs servers, so this tells sooner of code that has moved from under a patch.
func TestEachPatchHasItsPlace(t *testing.T) {
	_, err := writeOverlay(t.TempDir(), gatePatches)
	must(t, err)
}
