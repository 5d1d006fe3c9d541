package testserver

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/lockedfile"
)

// scratch is a temporary folder that does not outlive this program.
type scratch struct {
	path          string
	cancelCleaner func()
}

func newScratch(parent, kind string) (*scratch, error) {
	path, err := os.MkdirTemp(parent, "spillway-"+kind+"-")
	if err != nil {
		return nil, err
	}
	cancel, err := removeOnExit(path)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return &scratch{path, sync.OnceFunc(cancel)}, nil
}

func (s *scratch) Close() error {
	if s == nil {
		return nil
	}
	defer s.cancelCleaner()
	return os.RemoveAll(s.path)
}

// cached returns a folder in the user's cache, which all test binaries share. If it is missing, build
// must make the folder "out" in work. That is then moved into place, so it appears whole or not at all.
func cached(name string, build func(work string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "spillway", name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	// One lock covers every name: two Mavens can damage the repository they share.
	unlock, err := lockedfile.MutexAt(filepath.Join(parent, "lock")).Lock()
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	work, err := newScratch(parent, "build")
	if err != nil {
		return "", err
	}
	defer func() { _ = work.Close() }()
	if err := build(work.path); err != nil {
		return "", err
	}
	return dir, os.Rename(filepath.Join(work.path, "out"), dir)
}

// WriteFiles writes each content to its path below dir.
func WriteFiles(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(content), 0o600))
	}
}
