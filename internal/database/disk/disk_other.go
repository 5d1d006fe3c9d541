//go:build !linux && !darwin

package disk

import "errors"

// MayWrite asks whether this user may write a file or folder, without writing.
func MayWrite(string) error { return errors.ErrUnsupported }

// Of returns the file system that a folder is on.
func Of(string) (Disk, error) {
	return Disk{}, errors.New("free room and the kind of disk are read only on Linux and macOS")
}
