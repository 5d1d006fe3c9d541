package filetarget

import (
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// openToAppend also asks to read, without which a handle cannot be locked.
func openToAppend(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
}

// duplicate returns a second handle on a standard stream, which can be closed.
func duplicate(f *os.File) (*os.File, error) {
	var handle windows.Handle
	self := windows.CurrentProcess()
	if err := windows.DuplicateHandle(self, windows.Handle(f.Fd()), self, &handle, 0, false, windows.DUPLICATE_SAME_ACCESS); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(handle), f.Name()), nil
}

// checkWritable cannot tell without creating a file. The first delivery does.
func checkWritable(string) error { return nil }

// lock keeps other replays out of f. It locks a byte far past the end, because
// a lock on the content would also keep out readers.
func lock(f *os.File) (unlock func()) {
	handle, at := windows.Handle(f.Fd()), &windows.Overlapped{OffsetHigh: math.MaxInt32}
	_ = windows.LockFileEx(handle, windows.LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, at)
	return func() { _ = windows.UnlockFileEx(handle, 0, 1, 0, at) }
}

// syncFolder has nothing to do: a file's sync covers its name.
func syncFolder(string) error { return nil }
