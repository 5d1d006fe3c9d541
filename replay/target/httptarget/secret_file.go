package httptarget

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/spillway/spillway/internal/text"
)

const maxSecretBytes = 64 << 10

// secretFile is a file that something else may write again, or replace, at any time.
type secretFile struct {
	path string

	mu sync.Mutex
	// seen is the file as it was when it was last read, or nil.
	seen   fs.FileInfo
	secret string
	err    error
}

// read returns the last secret that the file has held, and why it holds none now, as while it is being
// written. Unless forced, it reads only a file that looks changed. A pipe is read once.
func (f *secretFile) read(force bool) (string, error) {
	info, errStat := os.Stat(f.path)
	f.mu.Lock()
	defer f.mu.Unlock()
	if old := f.seen; old != nil {
		same := errStat == nil && os.SameFile(old, info) && old.ModTime().Equal(info.ModTime()) && old.Size() == info.Size()
		if !old.Mode().IsRegular() || same && !force && f.err == nil {
			return f.secret, f.err
		}
	}
	content, err := text.ReadFile(f.path, maxSecretBytes)
	switch content = strings.TrimSpace(content); {
	case err != nil:
	case content == "":
		err = fmt.Errorf("the file %s is empty: put the secret in it", text.Safe(f.path))
	case hasControl(content):
		err = fmt.Errorf("the file %s has a line break or another control character: it must be one line of text", text.Safe(f.path))
	default:
		f.secret = content
	}
	if f.err = err; errStat == nil {
		f.seen = info
	}
	return f.secret, f.err
}

// isPipe reports whether the secret came from something that cannot give another.
func (f *secretFile) isPipe() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seen != nil && !f.seen.Mode().IsRegular()
}
