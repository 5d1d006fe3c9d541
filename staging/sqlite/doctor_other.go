//go:build !linux && !darwin

package sqlite

import "errors"

func mayWrite(string) error { return errors.ErrUnsupported }

func diskOf(string) (disk, error) {
	return disk{}, errors.New("free room and the kind of disk are read only on Linux and macOS")
}
