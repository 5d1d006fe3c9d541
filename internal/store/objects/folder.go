package objects

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
)

// directory is a [Place] in the file system, by its absolute path.
type directory string

// OpenFolder is the [Opener] for a path. It expands the ~ that no shell has, as in a file of settings.
func OpenFolder(_ context.Context, path string) (Place, error) {
	if rest, found := strings.CutPrefix(path, "~"); found {
		home, err := os.UserHomeDir()
		if err != nil || rest != "" && !os.IsPathSeparator(rest[0]) {
			return nil, errkind.Usage("--pack-to %s begins with a home folder that is not known: give the whole path", text.Safe(path))
		}
		path = filepath.Join(home, rest)
	}
	path, err := filepath.Abs(path)
	return directory(path), err
}

func (d directory) Address() string        { return string(d) }
func (d directory) URL(name string) string { return text.Safe(d.path(name)) }
func (d directory) path(name string) string {
	return filepath.Join(string(d), filepath.FromSlash(name))
}

// Make creates no parent of the directory: a missing one may be a volume that is not mounted.
func (d directory) Make(_ context.Context, folder string) error {
	for _, path := range []string{string(d), d.path(folder)} {
		err := os.Mkdir(path, 0o700) // It holds production's records.
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot keep packs in %s: %s does not exist. Create or mount it, or check --pack-to", d.URL(""), text.Safe(filepath.Dir(path)))
		}
		if err == nil {
			err = syncFolder(filepath.Dir(path))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return d.explain(err)
		}
	}
	return nil
}

// Put needs no temporary name, since nothing reads an object before its row is committed.
func (d directory) Put(_ context.Context, name string, data []byte) error {
	path := d.path(name)
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		return d.absent(path)
	} else if err != nil {
		if there, errRead := os.ReadFile(path); errRead == nil && bytes.Equal(there, data) { // A Put that fails leaves no file.
			return nil
		}
		return d.explain(err)
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close(), syncFolder(filepath.Dir(path))); err != nil {
		_ = os.Remove(path) // It would take room on a disk that may be full.
	}
	return d.explain(err)
}

// syncFolder makes a folder's entries durable. Windows has no such call, and journals them.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func (d directory) Get(_ context.Context, name string, at, length int64) ([]byte, error) {
	path := d.path(name)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return nil, d.absent(path)
		}
		return nil, errkind.Errorf(ErrMissing, "%s is missing", d.URL(name))
	} else if err != nil {
		return nil, d.explain(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || at >= info.Size() {
		return nil, d.explain(err)
	}
	data := make([]byte, min(length, info.Size()-at)) // The length may be that of a damaged row.
	n, err := file.ReadAt(data, at)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], d.explain(err)
}

func (d directory) Delete(_ context.Context, names []string) error {
	for _, name := range names {
		if err := os.Remove(d.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return d.explain(err)
		}
	}
	return nil
}

// Clear fails where the whole directory is absent, since the packs are then on another machine or volume.
func (d directory) Clear(_ context.Context, folder string) (count, bytes int64, err error) {
	if _, err := os.Stat(string(d)); errors.Is(err, fs.ErrNotExist) {
		return 0, 0, fmt.Errorf("folder %s is not on this machine. Run the command where the packs are, or mount it at that path", d.URL(""))
	}
	entries, err := os.ReadDir(d.path(folder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, 0, d.explain(err)
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			count, bytes = count+1, bytes+info.Size()
		}
	}
	return count, bytes, d.explain(os.RemoveAll(d.path(folder)))
}

// absent is the error for a spill's folder that is not there. To make it anew would scatter the spill over machines.
func (d directory) absent(object string) error {
	return fmt.Errorf("folder %s, which holds the spill's packs, is not on this machine. Run the command where it is, or mount it at that path. "+
		"If it is lost, create it empty, and run: spillway verify --repair", text.Safe(filepath.Dir(object)))
}

func (d directory) explain(err error) error {
	advice := "Check the folder and its disk"
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		advice = "Its disk is full. What was committed is safe: make room, then run the same command again"
	case errors.Is(err, fs.ErrPermission):
		advice = "Run the command as a user who may read and write there, such as the one who drained"
	}
	return fmt.Errorf("packs in %s: %s. %s", d.URL(""), text.Safe(err.Error()), advice)
}
