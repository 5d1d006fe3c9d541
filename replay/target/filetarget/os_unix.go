//go:build unix

package filetarget

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// openToAppend does not wait for a named pipe's reader, since nothing could interrupt that.
func openToAppend(path string) (*os.File, error) {
	const flags = os.O_WRONLY | os.O_APPEND | os.O_CREATE
	info, err := os.Stat(path)
	if err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return os.OpenFile(path, flags, 0o600) //nolint:gosec // The user names the file.
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENXIO) {
		return nil, errNoReader
	} else if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, false); err != nil { // Go cannot poll a named pipe on macOS.
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// duplicate returns a second handle on a standard stream. On that, a broken
// pipe is an error; on the first, Go would end the process without a word.
func duplicate(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.Name()), nil
}

func checkWritable(path string) error {
	if err := unix.Access(path, unix.W_OK); err != nil {
		return fmt.Errorf("%w; choose another path", err)
	}
	return nil
}

// lock keeps other replays out of f, on the file systems that have locks.
func lock(f *os.File) (unlock func()) {
	fd := int(f.Fd())
	for errors.Is(unix.Flock(fd, unix.LOCK_EX), unix.EINTR) {
		continue
	}
	return func() { _ = unix.Flock(fd, unix.LOCK_UN) }
}

// syncFolder makes a new file's name outlast a power cut, where that can be done.
func syncFolder(path string) error {
	folder, err := os.Open(path) //nolint:gosec // The user names the file.
	if err == nil {
		defer folder.Close() //nolint:errcheck // Only read.
		err = folder.Sync()
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
