package filetarget

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spillway/spillway/internal/text"
)

var errNoReader = errors.New("nothing is reading the pipe; start its reader")

// output is an open file, pipe or device.
type output struct {
	file    *os.File
	regular bool
	// path is empty for standard output and standard error, which are not ours to look for.
	path string
	// readWriter reads and truncates a regular file, which a handle that appends cannot do everywhere.
	readWriter *os.File
}

// standardStream returns standard output or error, if path names it. Opened
// again it would have a position of its own, and the two would overwrite each other.
func standardStream(path string) *os.File {
	switch path {
	case "/dev/stdout", "/dev/fd/1":
		return os.Stdout
	case "/dev/stderr", "/dev/fd/2":
		return os.Stderr
	}
	return nil
}

func check(path string) error {
	if standardStream(path) != nil {
		return nil
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		folder := filepath.Dir(path)
		if _, err := os.Stat(folder); err != nil {
			return fmt.Errorf("there is no folder %s; create it, or choose another path", text.Safe(folder))
		}
		return checkWritable(folder)
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("it is a folder; name a file in it")
	case !info.Mode().IsRegular():
		return checkWritable(path) // To open and close a pipe would end its reader's input.
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0) //nolint:gosec // The user names the file.
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // Nothing was written.
	head := make([]byte, 512)
	n, err := io.ReadFull(f, head)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("whether it holds JSON Lines cannot be told (%w); choose another file", text.WithoutPath(err))
	}
	// A power cut can leave zeros in a file of ours, which then starts with a brace or a zero.
	if bytes.IndexByte(head[:n], 0) > 0 && head[0] != '{' {
		return errors.New("it holds binary or UTF-16 data, which JSON Lines would spoil; choose another file")
	}
	return nil
}

func open(path string) (_ *output, err error) {
	if err := check(path); err != nil {
		return nil, err
	}
	o := &output{}
	if stream := standardStream(path); stream != nil {
		o.file, err = duplicate(stream)
	} else {
		o.path = path
		o.file, err = openToAppend(path)
	}
	if err != nil {
		return nil, err
	}
	if err := o.prepare(); err != nil {
		_ = o.close()
		return nil, err
	}
	return o, nil
}

func (o *output) prepare() error {
	info, err := o.file.Stat()
	if err != nil {
		return err
	}
	o.regular = info.Mode().IsRegular()
	if !o.regular {
		return nil
	}
	if o.path == "" {
		// Only Linux opens a redirected stream afresh, for reading. Elsewhere it goes unrepaired.
		o.readWriter, _ = os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", o.file.Fd()), os.O_RDWR, 0)
		return nil
	}
	if o.readWriter, err = os.OpenFile(o.path, os.O_RDWR, 0); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(o.path))
}

// write appends whole lines. The lock keeps another replay's write under way
// from being taken for a torn line.
func (o *output) write(lines []byte) error {
	if o.readWriter == nil {
		_, err := o.file.Write(lines)
		return err
	}
	defer lock(o.file)()
	if err := o.repair(); err != nil {
		return err
	}
	_, err := o.file.Write(lines)
	if err != nil {
		_ = o.repair() // If this fails too, the next run repairs it.
	}
	return err
}

func (o *output) sync() error {
	if !o.regular {
		return nil
	}
	if err := o.file.Sync(); err != nil || o.path == "" {
		return err
	}
	written, err := o.file.Stat()
	if err != nil {
		return err
	}
	if named, err := os.Stat(o.path); err != nil || !os.SameFile(written, named) {
		return errors.New("the file was moved or deleted during the replay")
	}
	return nil
}

func (o *output) close() error {
	if o.readWriter != nil {
		_ = o.readWriter.Close() // The sync of the other handle covers what this one changed.
	}
	return o.file.Close()
}
