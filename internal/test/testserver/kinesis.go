package testserver

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

//go:embed node
var nodeFiles embed.FS

// Kinesis starts kinesalite and dynalite for this test alone, and returns the one URL that serves both. They take any credentials.
func Kinesis(t testing.TB) string {
	t.Helper()
	skipIfShort(t, "Node.js and npm")
	dir, err := NodePackages(t.Context())
	must(t, err)
	port := FreePort(t)
	Program(t, "Node.js", loopback(port), func(string) *exec.Cmd {
		return exec.Command("node", filepath.Join(dir, "kinesis.js"), fmt.Sprint(port))
	})
	return "http://" + loopback(port)
}

// NodePackages returns a folder in the cache that holds the emulators written for Node.js. npm fetches them once, and runs none of their scripts.
func NodePackages(ctx context.Context) (string, error) {
	files, _ := fs.Sub(nodeFiles, "node") // They are embedded.
	lock, _ := fs.ReadFile(files, "package-lock.json")
	script, _ := fs.ReadFile(files, "kinesis.js")
	return cached(fmt.Sprintf("node-%.6x", sha256.Sum256(append(lock, script...))), func(work string) error {
		cmd := exec.CommandContext(ctx, "npm", "ci", "--ignore-scripts", "--omit=optional", "--no-audit", "--no-fund", "--no-update-notifier")
		cmd.Dir = filepath.Join(work, "out")
		if err := os.CopyFS(cmd.Dir, files); err != nil {
			return err
		}
		if _, err := run(cmd); err != nil {
			return fmt.Errorf("fetch kinesalite and dynalite (install Node.js and npm with: make setup): %w", err)
		}
		return nil
	})
}
